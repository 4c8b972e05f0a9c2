"""Which schedulers are alive, and which of them should be given workflows."""

import asyncio
import logging
from collections.abc import Callable
from typing import Protocol

import msgspec

from noemata.coordination.coordinator import CoordinationError, Coordinator, Entry
from noemata.coordination.liveness import Pulse

log = logging.getLogger(__name__)

ROSTER_KEY = "members"
# Each conflict means that another member got through, so a few tries are enough for many members.
_ATTEMPTS = 10


class Members(Protocol):
    me: str
    # Grows each time this process finds that it had been given up for dead.
    rejoins: int

    @property
    def takers(self) -> frozenset[str]:
        """The members that workflows are spread over."""

    async def is_alive(self, member: str) -> bool: ...

    async def renew(self, *, reaches_clickhouse: bool, leaving: bool) -> None: ...

    async def leave(self) -> None: ...


class Alone:
    """For a process that a file lock has shown to be the only one."""

    def __init__(self, me: str) -> None:
        self.me = me
        self.rejoins = 0

    @property
    def takers(self) -> frozenset[str]:
        return frozenset([self.me])

    async def is_alive(self, member: str) -> bool:
        return member == self.me

    async def renew(self, *, reaches_clickhouse: bool, leaving: bool) -> None:
        """Nobody is watching."""

    async def leave(self) -> None:
        """Nobody is waiting."""


class _Member(msgspec.Struct, frozen=True):
    beat: int
    reaches_clickhouse: bool
    # It finishes its runs, so its leases hold, but it takes no more.
    leaving: bool


_Rows = dict[str, _Member]


class Roster:
    """All members share one value. Listing a row for each would list every workflow's record too, each second."""

    def __init__(self, coordinator: Coordinator, me: str) -> None:
        self.me = me
        self.rejoins = 0
        self._coordinator = coordinator
        self._rows: _Rows = {}
        self._pulses: dict[str, Pulse] = {}
        self._beat = 0
        self._writing = asyncio.Lock()

    @property
    def takers(self) -> frozenset[str]:
        staying = [member for member, row in self._rows.items() if not row.leaving]
        # When none reaches ClickHouse, runs must go on and fail, because that is what raises the alarm.
        return frozenset([member for member in staying if self._rows[member].reaches_clickhouse] or staying)

    async def is_alive(self, member: str) -> bool:
        # It may have joined since we last looked.
        return member in self._rows or member in _decode(await self._coordinator.get(ROSTER_KEY))

    async def renew(self, *, reaches_clickhouse: bool, leaving: bool) -> None:
        def renewed(rows: _Rows) -> _Rows:
            if self.me in self._rows and self.me not in rows:
                self.rejoins += 1
            self._beat += 1
            self._pulses = {member: self._pulses.get(member) or Pulse() for member in rows}
            alive = {member: row for member, row in rows.items() if not self._pulses[member].stopped(row.beat)}
            return alive | {self.me: _Member(self._beat, reaches_clickhouse, leaving)}

        await self._change(renewed)

    async def leave(self) -> None:
        await self._change(lambda rows: {member: row for member, row in rows.items() if member != self.me})

    async def _change(self, changed: Callable[[_Rows], _Rows]) -> None:
        async with self._writing:
            for _ in range(_ATTEMPTS):
                entry = await self._coordinator.get(ROSTER_KEY)
                rows = changed(_decode(entry))
                if await self._coordinator.swap(ROSTER_KEY, entry, msgspec.json.encode(rows)):
                    if rows.keys() != self._rows.keys():
                        log.info("members.changed", extra={"members": sorted(rows)})
                    self._rows = rows
                    return
        raise CoordinationError("other members kept changing the roster")


def _decode(entry: Entry | None) -> _Rows:
    return msgspec.json.decode(entry.value, type=_Rows) if entry else {}
