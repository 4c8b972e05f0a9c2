"""Workflows over one table of levels, and a `Queries` that answers them from a function, for virtual time."""

import asyncio
import json

from noemata.sql.scan import Groups
from noemata.support.errors import NoemataError

FRAME = {"view": {"tables": [{"from": {"table": "levels"}, "timestamp": "Timestamp"}]}}


def threshold(every="1s", detector=None, **fields):
    spec = {"value": "max(Level)", "above": 5, "group_by": "Name", "window": "1s"} | (detector or {})
    return {"schedule": {"every": every, "delay": "0s"}, "execute": {"@detector/threshold": spec}} | fields


def appears(every="1s", lookback="1m", batch="10s", **fields):
    spec = {"group_by": "Name", "lookback": lookback, "reread": "0s", "initialization": {"max_source_range": batch}}
    return {"schedule": {"every": every, "delay": "0s"}, "execute": {"@detector/appears": spec}} | fields


class MemoryQueries:
    """The table has a row on each whole second for each name in `levels(time)`. `seconds(ref)` is a query's length."""

    def __init__(self, levels, seconds=lambda ref: 0.01, slots=8):
        self.levels = levels
        self.seconds = seconds
        self.slots = asyncio.Semaphore(slots)
        self.reads = []
        self.error = None

    async def read(self, read, caller, tables=()):
        self.reads.append((caller.ref, read.start, read.end))
        async with self.slots:
            seconds = self.seconds(caller.ref)
            await asyncio.sleep(seconds)
        if self.error:
            raise NoemataError(self.error)
        rows = {}
        for time in range(-(-read.start // 1000) * 1000, read.end, 1000):
            for name, level in self.levels(time).items():
                rows.setdefault(json.dumps([name]), []).append((time, level))
        caller.usage.queries += 1
        caller.usage.query_seconds += seconds
        caller.usage.rows += len(rows)
        if len(read.scan.values) == 1:
            return Groups(list(rows), [[max(level for _, level in group) for group in rows.values()]])
        return Groups(list(rows), [[group[edge][0] for group in rows.values()] for edge in (0, -1)])
