"""The one limit on queries: who gets the next free slot."""

import asyncio
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass, field

# In place of its own source, for a workflow whose last query ran out of time.
TIMED_OUT = "\0timed out"


@dataclass(slots=True)
class _Team:
    """Both are by source."""

    held: Counter[str] = field(default_factory=Counter)
    waiting: OrderedDict[str, deque[asyncio.Future[None]]] = field(default_factory=OrderedDict)


class Queue:
    """Teams take turns, and so do a team's sources. The one that holds the fewest slots goes first.

    Among several, the last quarter of the slots is for those that hold none: the others may be stuck.
    """

    def __init__(self, slots: int) -> None:
        self._slots, self._taken = slots, 0
        self.several_teams = self.several_sources = False
        # None is the platform.
        self._teams: OrderedDict[str | None, _Team] = OrderedDict()

    async def take(self, source: str, team: str | None = None, *, first: bool = False) -> None:
        """`give_back` must follow. `first` is for a run that has been admitted, so that few are under way at once."""
        granted = asyncio.get_running_loop().create_future()
        if team not in self._teams:
            self._teams[team] = _Team()
        waiting = self._teams[team].waiting.setdefault(source, deque())
        (waiting.appendleft if first else waiting.append)(granted)
        self._dispatch()
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():
                self.give_back(source, team)
            raise

    def give_back(self, source: str, team: str | None = None) -> None:
        self._teams[team].held -= Counter([source])
        self._taken -= 1
        self._dispatch()

    def _dispatch(self) -> None:
        while self._taken < self._slots and (turn := self._next()):
            name, source = turn
            self._teams.move_to_end(name)
            team = self._teams[name]
            waiting = team.waiting.pop(source)
            granted = waiting.popleft()
            if waiting:
                team.waiting[source] = waiting
            if not granted.cancelled():
                team.held[source] += 1
                self._taken += 1
                granted.set_result(None)

    def _next(self) -> tuple[str | None, str] | None:
        share = _but_a_quarter(self._slots) if self.several_teams else self._slots
        wanting = [(name, team) for name, team in self._teams.items() if team.waiting]
        for name, team in sorted(wanting, key=lambda each: each[1].held.total()):
            if team.held and self._taken >= share:
                break
            if (source := self._next_source(team, share)) is not None:
                return name, source
        return None

    def _next_source(self, team: _Team, slots: int) -> str | None:
        # Few sources hold slots, so this search is short however many wait.
        idle = next((source for source in team.waiting if not team.held[source]), None)
        if idle is not None:
            return idle
        if self.several_sources and team.held.total() >= _but_a_quarter(slots):
            return None
        allowed = (source for source in team.waiting if source != TIMED_OUT or team.held[source] < slots // 2)
        return min(allowed, key=team.held.__getitem__, default=None)


def _but_a_quarter(slots: int) -> int:
    return slots - max(1, slots // 4)
