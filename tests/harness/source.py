"""Workflows over one table of levels, and a `Queries` that answers them from a function, for virtual time."""

import asyncio

from noemata.clickhouse.database import UnreachableError
from noemata.queries.executor import OutOfTimeError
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

    def __init__(self, levels, seconds=lambda ref: 0.01, is_down=lambda: False):
        self.levels, self.seconds, self.is_down = levels, seconds, is_down
        self.reads = []
        self.error = None

    async def read(self, read, caller, tables=()):
        [groups] = await self.read_together([read], [caller], caller.deadline)
        caller.usage.rows += len(groups.keys)
        return groups

    async def read_together(self, reads, callers, deadline):
        self.reads += [(caller.ref, read.start, read.end) for read, caller in zip(reads, callers, strict=True)]
        wanted = max(self.seconds(caller.ref) for caller in callers)
        seconds = min(wanted, deadline - asyncio.get_running_loop().time())
        await asyncio.sleep(seconds)
        for caller in callers:
            caller.usage.queries += 1
            caller.usage.query_seconds += seconds / len(callers)
        if self.is_down():
            raise UnreachableError("injected")
        if seconds < wanted:
            raise OutOfTimeError
        if self.error:
            raise NoemataError(self.error)
        return list(map(self._groups, reads))

    def _groups(self, read):
        rows = {}
        for time in range(-(-read.start // 1000) * 1000, read.end, 1000):
            for name, level in self.levels(time).items():
                rows.setdefault(f'["{name}"]', []).append((time, level))
        if len(read.scan.values) == 1:
            return Groups(list(rows), [[max(level for _, level in group) for group in rows.values()]])
        return Groups(list(rows), [[group[edge][0] for group in rows.values()] for edge in (0, -1)])
