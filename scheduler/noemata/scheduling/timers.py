"""Wakes workflows on the scheduler's tick, after it has listed the definitions, and all that are due at once."""

import asyncio
import heapq

from noemata.support.times import Millis


class Alarms:
    def __init__(self) -> None:
        self._rung_at: Millis = 0
        self._times: list[Millis] = []
        self._sleepers: dict[Millis, dict[asyncio.Event, None]] = {}

    async def sleep(self, wake: asyncio.Event, until: Millis | None) -> None:
        """Until the first tick at or after the time, or until someone else sets the event."""
        if until is None:
            await wake.wait()
            return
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
        # When the clock is set back, a sleeper may be waiting for a time that it got from the wrong clock.
        set_back, self._rung_at = now < self._rung_at, now
        while self._times and (set_back or self._times[0] <= now):
            for wake in self._sleepers.pop(heapq.heappop(self._times)):
                wake.set()
