"""Gathers the reads of runs that started together into shared queries, and keeps a bad member from harming the rest."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from math import frexp, inf
from typing import Protocol, TypeVar
from weakref import WeakKeyDictionary

from noemata.clickhouse.database import ExternalTable, NotFreshError, UnreachableError
from noemata.queries.executor import OutOfTimeError
from noemata.queries.ports import Caller, Rows, SharingQueries
from noemata.queries.shared_read import batches, keep_apart, share_key
from noemata.sql.scan import Groups, Read, Scan
from noemata.support.batching import halving
from noemata.support.errors import NoemataError

log = logging.getLogger(__name__)
Result = TypeVar("Result")

# A scan that fails or is slow reads alone until it has done this well so often in a row. A count and not a time, so
# that a fault which fails every member costs the same few unshared runs on any schedule.
CLEAN_READS = 3
# The part of its most hurried member's remaining budget that a shared query may take. The rest is for going alone.
SHARED_BUDGET = 0.4
# Halving a batch of this size leaves a member alone.
SMALLEST_BATCH = 3


class Send(Protocol):
    async def __call__(self, callers: Sequence[Caller], query: Callable[[], Awaitable[Result]]) -> Result:
        """Run the query when it has a slot."""


@dataclass(slots=True)
class Probation:
    # The seconds that a read may take alone and still count as clean.
    allowance: float
    clean_reads: int = 0


# Only scans that still exist are remembered: an edit that mends a workflow makes a new one.
KeptOut = WeakKeyDictionary[Scan, Probation]


@dataclass(slots=True, eq=False)
class _Member:
    read: Read
    caller: Caller
    # None sends it off to read alone.
    result: "asyncio.Future[Groups | None]"
    waiting_since: float
    # Set when a query that it shared ran out of time, to the seconds that it may take alone and stay in sharing.
    allowance: float = inf


class SharedScans:
    """The `Queries` of `runs` runs, each of which calls `leave` at its end.

    Reads are gathered until every run is waiting for a query or has left.
    """

    def __init__(self, queries: SharingQueries, send: Send, kept_out: KeptOut, runs: int) -> None:
        self._queries, self._send, self._kept_out = queries, send, kept_out
        self._shares = runs > 1
        self._working = runs
        self._gathered: defaultdict[Hashable, list[_Member]] = defaultdict(list)
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop = asyncio.get_running_loop()

    async def read(self, read: Read, caller: Caller, tables: Sequence[ExternalTable] = ()) -> Groups:
        key = share_key(read) if self._shares and not tables else None
        if key is None:
            return await self._apart(caller, lambda: self._queries.read(read, caller, tables))
        if self._kept_out and (probation := self._kept_out.get(read.scan)):
            return await self._alone(read, caller, probation.allowance)
        member = _Member(read, caller, self._loop.create_future(), self._loop.time())
        # A member with little time would cut the query short for those with much more.
        haste = frexp(max(caller.deadline - member.waiting_since, 0.001))[1]
        self._gathered[key, caller.team, caller.limits, caller.freshness.share_key, haste].append(member)
        self.leave()
        groups = await member.result
        return await self._alone(read, caller, member.allowance) if groups is None else groups

    async def select(self, sql: str, caller: Caller, tables: Sequence[ExternalTable] = ()) -> Rows:
        return await self._apart(caller, lambda: self._queries.select(sql, caller, tables))

    def leave(self) -> None:
        self._working -= 1
        if self._working > 0:
            return
        gathered, self._gathered = self._gathered, defaultdict(list)
        for members in gathered.values():
            for positions in batches([member.read for member in members]):
                task = asyncio.create_task(halving([members[position] for position in positions], self._share))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _apart(self, caller: Caller, query: Callable[[], Awaitable[Result]]) -> Result:
        self.leave()
        try:
            return await self._send([caller], query)
        finally:
            self._working += 1

    async def _alone(self, read: Read, caller: Caller, allowance: float) -> Groups:
        seconds, at_fault = caller.usage.query_seconds, False
        try:
            return await self._apart(caller, lambda: self._queries.read(read, caller))
        except NoemataError as error:
            at_fault = not isinstance(error, UnreachableError | NotFreshError)
            raise
        finally:
            if at_fault or caller.usage.query_seconds - seconds > allowance:
                log.debug("scan.kept_out", extra={"workflow": caller.ref})
                self._kept_out[read.scan] = Probation(allowance)
            elif not read.empty and (probation := self._kept_out.get(read.scan)):
                probation.clean_reads += 1
                if probation.clean_reads >= CLEAN_READS:
                    del self._kept_out[read.scan]

    async def _share(self, members: Sequence[_Member]) -> bool:
        """False when the query failed, and a half of its members may do better."""
        callers, clock = [member.caller for member in members], self._loop.time
        for member in members:
            member.caller.waited(clock() - member.waiting_since)
        allowed = inf

        async def query() -> Sequence[Groups | None]:
            nonlocal allowed
            allowed = (min(caller.deadline for caller in callers) - clock()) * SHARED_BUDGET
            return await self._queries.read_together([member.read for member in members], callers, clock() + allowed)

        results: Sequence[Groups | Exception | None] = [None] * len(members)
        try:
            results = await self._send(callers, query) if len(members) > 1 else results
        except (UnreachableError, NotFreshError) as error:
            results = [type(error)(str(error)) for _ in members]
        except OutOfTimeError:
            keep_apart(member.read for member in members)
            # Halving would cost a wait like this one at each level.
            for member in members:
                member.allowance = allowed / 2
        except NoemataError:
            if len(members) <= SMALLEST_BATCH:
                # A value may throw on the rows of another's filter or window, and on none of its own.
                keep_apart(member.read for member in members)
            for member in members:
                member.waiting_since = clock()
            return False
        except Exception:
            log.exception("scan.failed")
        for member, result in zip(members, results, strict=True):
            self._settle(member, result)
        return True

    def _settle(self, member: _Member, result: Groups | Exception | None) -> None:
        if member.result.cancelled():
            return
        self._working += 1
        if isinstance(result, Exception):
            member.result.set_exception(result)
        else:
            member.caller.usage.rows += len(result.keys) if result else 0
            member.result.set_result(result)
