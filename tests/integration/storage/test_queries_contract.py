"""The simulation's `Queries` must answer as ClickHouse does."""

import json

import pytest

from noemata.clickhouse.connect import data_database
from noemata.evaluation.evaluation import Evaluation
from noemata.queries.runner import QueryRunner
from noemata.workspace.catalog import build_catalog
from tests.harness.cluster import START
from tests.harness.levels import FILE, ref
from tests.harness.source import FRAME, MemoryQueries, appears, threshold


def levels(time):
    second = (time - START) // 1000
    return {"a": 9 if 3 <= second < 6 else 1} | ({"b": 1} if second >= 4 else {})


@pytest.fixture(params=["clickhouse", "memory"])
async def queries(request, clickhouse, database, workspace):
    if request.param == "memory":
        yield MemoryQueries(levels, lambda _: 0)
        return
    times = range(START - 60_000, START + 20_000, 1000)
    rows = ", ".join(f"({time // 1000}, '{name}', {level})" for time in times for name, level in levels(time).items())
    clickhouse.sql("CREATE TABLE levels (Timestamp DateTime, Name String, Level Int64) ENGINE = Memory", database)
    clickhouse.sql(f"INSERT INTO levels VALUES {rows}", database)
    config = workspace.configure(clickhouse=clickhouse.config(database)).config
    connection = data_database(config)
    yield QueryRunner(connection, config.workflows)
    await connection.close()


@pytest.mark.parametrize(
    ("definition", "expected"),
    [(threshold(), [(4, "firing", "a"), (7, "resolved", "a")]), (appears(), [(5, "appeared", "b")])],
)
async def test_the_same_rows_give_the_same_events(queries, definition, expected):
    files = {"@frames/index.frame.json": FRAME, FILE: {"w": definition}}
    workflow = build_catalog({path: json.dumps(content).encode() for path, content in files.items()}).workflows[
        ref("w")
    ]
    state, found = None, []
    for second in range(10):
        evaluation = Evaluation(workflow, time_end=START + second * 1000, state=state)
        while not (result := await evaluation.advance(queries, state_id=str(second), timeout=60)).done:
            pass
        state = result.state
        found += [(second, event.kind, event.group["Name"]) for event in result.events]
    assert found == expected
