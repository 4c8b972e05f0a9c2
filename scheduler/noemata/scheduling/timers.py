"""Wakes groups on the manager's tick, after it has listed the definitions."""

import asyncio
import heapq

from noemata.support.times import SECOND, Millis


class Timers:
    def __init__(self) -> None:
        self._times: list[Millis] = []
        self._sleepers: dict[Millis, dict[asyncio.Event, None]] = {}

    async def sleep(self, wake: asyncio.Event, until: Millis) -> None:
        """Until the first tick at or after the time, or until someone else sets the event."""
        until += -until % SECOND
        if until not in self._sleepers:
            self._sleepers[until] = {}
            heapq.heappush(self._times, until)
        sleepers = self._sleepers[until]
        sleepers[wake] = None
        try:
            await wake.wait()
        finally:
            del sleepers[wake]

    def ring(self, now: Millis) -> None:
        while self._times and self._times[0] <= now:
            for wake in self._sleepers.pop(heapq.heappop(self._times)):
                wake.set()
