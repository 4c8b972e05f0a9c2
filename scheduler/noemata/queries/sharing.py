"""Serves the reads that are asked for together from as few queries as give exactly the same results."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from math import frexp, inf
from typing import TypeVar
from weakref import WeakKeyDictionary

from noemata.clickhouse.database import NO_SETTINGS, UnreachableError
from noemata.queries import settings
from noemata.queries.executor import Executor, OutOfTimeError
from noemata.queries.ports import Caller
from noemata.queries.results import COLUMNS_FORMAT, decode_groups
from noemata.sql.equality import Choice
from noemata.sql.render import MAX_RESULT_ROWS, shared_sql
from noemata.sql.scan import Groups, Read, Scan
from noemata.support.errors import NoemataError

log = logging.getLogger(__name__)
Item = TypeVar("Item")

# Every value is computed for every choice's rows, and ClickHouse's planning grows faster than a query's length.
MAX_VALUES = 100
MAX_CHOICES = 200
# A scan that fails or is slow reads alone until it has done this well so often in a row. A count and not a time, so
# that an outage which fails every member costs the same few unshared runs on any schedule.
CLEAN_READS = 3
# The part of its most hurried member's remaining budget that a shared query may take. The rest is for going alone.
SHARED_BUDGET = 0.4


@dataclass(slots=True, eq=False)
class _Member:
    read: Read
    caller: Caller
    # None sends it off to read alone.
    result: "asyncio.Future[Groups | None]"
    choice: Choice
    # Set when a query that it shared ran out of time, to the seconds that it may take alone and stay in sharing.
    allowance: float = inf


@dataclass(slots=True)
class _Probation:
    # The seconds that a read may take alone and still count as clean.
    allowance: float
    clean_reads: int = 0


class SharedScans:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._waiting: dict[Hashable, list[_Member]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        # Only scans that still exist are remembered: an edit that mends a workflow makes a new one.
        self._kept_out: WeakKeyDictionary[Scan, _Probation] = WeakKeyDictionary()

    async def read(self, read: Read, caller: Caller) -> Groups:
        if read.scan.share_key is None or read.bucket:
            return await self._executor.read(read, caller)
        if self._kept_out and (probation := self._kept_out.get(read.scan)):
            return await self._alone(read, caller, probation.allowance)
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._dispatch)
        member = _Member(read, caller, loop.create_future(), () if read.empty else read.scan.equalities)
        # A member with little time would cut the query short for those with much more.
        haste = frexp(max(caller.deadline - loop.time(), 0.001))[1]
        key = read.scan.share_key, read.start, read.end, read.empty, caller.limits, haste
        self._waiting.setdefault(key, []).append(member)
        groups = await member.result
        return await self._alone(read, caller, member.allowance) if groups is None else groups

    async def _alone(self, read: Read, caller: Caller, allowance: float) -> Groups:
        queries, seconds = caller.usage.queries, caller.usage.query_seconds
        failed = False
        try:
            return await self._executor.read(read, caller)
        except NoemataError as error:
            failed = not isinstance(error, UnreachableError)
            raise
        finally:
            # One that never got a slot has shown nothing about itself.
            if caller.usage.queries > queries:
                self._judge(read, caller, allowance, failed or caller.usage.query_seconds - seconds > allowance)

    def _judge(self, read: Read, caller: Caller, allowance: float, at_fault: bool) -> None:
        if at_fault:
            log.debug("scan.kept_out", extra={"workflow": caller.ref})
            self._kept_out[read.scan] = _Probation(allowance)
        elif not read.empty and (probation := self._kept_out.get(read.scan)):
            probation.clean_reads += 1
            if probation.clean_reads >= CLEAN_READS:
                del self._kept_out[read.scan]

    def _dispatch(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for members in waiting.values():
            for batch in _batches(members):
                self._start(batch)

    def _start(self, members: list[_Member]) -> None:
        if len(members) == 1:
            _settle(members, None)
            return
        task = asyncio.create_task(self._serve(members))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        waiting = len(members)

        def leave(result: "asyncio.Future[Groups | None]") -> None:
            nonlocal waiting
            waiting -= 1
            if not waiting:
                task.cancel()

        for member in members:
            member.result.add_done_callback(leave)

    async def _serve(self, members: list[_Member]) -> None:
        try:
            async with self._executor.slots:
                members = [member for member in members if not member.result.done()]
                if members:
                    await self._share(members)
        except UnreachableError as error:
            for member in members:
                if not member.result.done():
                    member.result.set_exception(UnreachableError(str(error)))
        except OutOfTimeError:
            # Halving would cost a wait like this one at each level.
            _settle(members, None)
        except NoemataError:
            middle = len(members) // 2
            for half in filter(None, (members[:middle], members[middle:])):
                self._start(half)
        except Exception:
            log.exception("scan.failed")
            _settle(members, None)

    async def _share(self, members: list[_Member]) -> None:
        read = members[0].read
        values = _positions([value.text for member in members for value in member.read.scan.values])
        choices = _positions([member.choice for member in members])
        limit = min(max(member.read.scan.max_groups for member in members) * len(choices), MAX_RESULT_ROWS)
        sql = shared_sql(read, [member.read.scan for member in members], list(values), list(choices), limit)
        now = asyncio.get_running_loop().time()
        allowed = (min(member.caller.deadline for member in members) - now) * SHARED_BUDGET
        extra = settings.OVER_NO_ROWS if read.empty else NO_SETTINGS
        callers = [member.caller for member in members]
        try:
            output = await self._executor.send(sql, COLUMNS_FORMAT, callers, now + allowed, extra)
        except OutOfTimeError:
            for member in members:
                member.allowance = allowed / 2
            raise
        whole = decode_groups(output, len(values) + (len(choices) > 1 or read.empty))
        if len(whole.keys) > limit:
            raise NoemataError("a shared query gave too many rows")
        parts = _split(whole, len(choices))
        for member in members:
            part, scan = parts[choices[member.choice]], member.read.scan
            if part is None or len(part.keys) > scan.max_groups:
                _settle([member], None)
            else:
                member.caller.usage.rows += len(part.keys)
                _settle([member], Groups(part.keys, [part.columns[values[value.text]] for value in scan.values]))


def _positions(items: list[Item]) -> dict[Item, int]:
    return {item: position for position, item in enumerate(dict.fromkeys(items))}


def _settle(members: Sequence[_Member], groups: Groups | None) -> None:
    for member in members:
        if not member.result.done():
            member.result.set_result(groups)


def _batches(members: list[_Member]) -> Iterator[list[_Member]]:
    """Members with the same choice go together, so that each query reads few rows."""
    batch: list[_Member] = []
    values: set[str] = set()
    choices: set[Choice] = set()
    for member in sorted(members, key=lambda member: member.choice):
        own = {value.text for value in member.read.scan.values}
        too_wide = len(values) + len(own - values) > MAX_VALUES
        if batch and (too_wide or (len(choices) >= MAX_CHOICES and member.choice not in choices)):
            yield batch
            batch, values, choices = [], set(), set()
        batch.append(member)
        values |= own
        choices.add(member.choice)
    yield batch


def _split(whole: Groups, choices: int) -> list[Groups | None]:
    """Each choice's rows, or None where its constant equals two values, such as 0 and -0, which were kept apart."""
    if choices == 1:
        return [whole]
    rows: defaultdict[int, list[int]] = defaultdict(list)
    for row, met in enumerate(whole.columns[-1]):
        for choice in met:
            rows[choice].append(row)
    parts = (whole.part(rows[choice]) for choice in range(choices))
    return [part if len(set(part.keys)) == len(part.keys) else None for part in parts]
