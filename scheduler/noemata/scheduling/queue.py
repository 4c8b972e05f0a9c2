"""The one limit on queries: who gets the next free slot."""

import asyncio
from collections import Counter, OrderedDict, deque

# In place of its own source, for a workflow whose last query ran out of time.
TIMED_OUT = "\0timed out"


class Queue:
    """Sources take turns, and the one that holds the fewest slots goes first."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        # With several sources, the last quarter of the slots is for those that hold none: the others may be stuck.
        self.several_sources = False
        self._held: Counter[str] = Counter()
        self._waiting: OrderedDict[str, deque[asyncio.Future[None]]] = OrderedDict()

    async def take(self, source: str, *, first: bool = False) -> None:
        """`give_back` must follow. `first` is for a run that has been admitted, so that few are under way at once."""
        granted = asyncio.get_running_loop().create_future()
        waiting = self._waiting.setdefault(source, deque())
        (waiting.appendleft if first else waiting.append)(granted)
        self._dispatch()
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():
                self.give_back(source)
            raise

    def give_back(self, source: str) -> None:
        self._held -= Counter([source])
        self._dispatch()

    def _dispatch(self) -> None:
        while self._held.total() < self._slots and (source := self._next_source()) is not None:
            waiting = self._waiting.pop(source)
            granted = waiting.popleft()
            if waiting:
                self._waiting[source] = waiting
            if not granted.cancelled():
                self._held[source] += 1
                granted.set_result(None)

    def _next_source(self) -> str | None:
        # Few sources hold slots, so this search is short however many wait.
        idle = next((source for source in self._waiting if not self._held[source]), None)
        if idle is not None:
            return idle
        if self.several_sources and self._held.total() >= self._slots - max(1, self._slots // 4):
            return None
        allowed = (source for source in self._waiting if source != TIMED_OUT or self._held[source] < self._slots // 2)
        return min(allowed, key=self._held.__getitem__, default=None)
