"""A workspace whose workflows fire while a level, which the test sets, is above 5."""

import itertools

FILE = "@frames/checks.workflows.json"
FRAME = {"view": {"tables": [{"from": {"table": "levels"}}], "with": {"Now": "argMax(Level, Step)"}}}


def check(**changes):
    detector = {"value": "Now", "above": 5, "group_by": "Name"}
    return {"schedule": {"every": "1s", "delay": "0s"}, "execute": {"@detector/threshold": detector}} | changes


def ref(workflow_id):
    return f"{FILE}#{workflow_id}"


class Levels:
    def __init__(self, clickhouse, database):
        self.clickhouse, self.database = clickhouse, database
        self.steps = itertools.count()
        self.create()

    def create(self):
        self.sql("CREATE TABLE levels (Step UInt64, Name String, Level Int64) ENGINE = MergeTree ORDER BY Step")

    def set(self, level):
        self.sql(f"INSERT INTO levels SETTINGS async_insert = 0 VALUES ({next(self.steps)}, 'a', {level})")

    def sql(self, statement):
        return self.clickhouse.sql(statement, self.database)
