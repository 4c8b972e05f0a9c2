"""Decides when a slice may start. Its budget starts then, so only what can get a worker slot soon is let in."""

import asyncio
import math
from collections import deque
from collections.abc import Hashable

from noemata.queries.sharing import MAX_VALUES

# A query this long counts as a whole worker slot. Quicker ones count as a part, down to the lightest weight, so that
# several wait just ahead of each slot and can share their storage calls.
SLOT_SECONDS = 0.25
LIGHTEST = 1 / 8
COHORT_SIZE = 4 * MAX_VALUES
# How long a cohort waits for a member that is slow to load its state.
ALIGN_SECONDS = 1.0


class _Cohort:
    """Slices that may share a query. They are let in together."""

    def __init__(self, key: Hashable) -> None:
        loop = asyncio.get_running_loop()
        self.key = key
        # What its members' queries took last time. A shared query's time is divided among them.
        self.query_seconds = 0.0
        self.present = 0
        self.preparing = 0
        self.let_in = False
        self.taken = 0.0
        self.started = asyncio.Event()
        self.aligned = asyncio.Event()
        self.loop = loop
        self.timer: asyncio.TimerHandle | None = None

    def weight(self, slots: int) -> float:
        """At most a slot for each query that it may send. Whole steps keep the running total exact."""
        wanted = min(slots, math.ceil(self.present / MAX_VALUES), self.query_seconds / SLOT_SECONDS)
        return LIGHTEST * max(1, math.ceil(wanted / LIGHTEST))

    def one_prepared(self) -> None:
        self.preparing -= 1
        if self.let_in and not self.preparing:
            self.aligned.set()
            if self.timer:
                self.timer.cancel()


class Turn:
    """One slice's place. Leaving it frees the place, and may be repeated."""

    def __init__(self, admission: "Admission", cohort: _Cohort) -> None:
        self._admission = admission
        self._cohort = cohort
        self._preparing = True
        self._present = True
        cohort.present += 1
        cohort.preparing += 1

    async def wait(self) -> None:
        await self._cohort.started.wait()

    async def align(self) -> None:
        """Returns for the whole cohort in one turn of the event loop, which is what lets their queries merge."""
        cohort = self._cohort
        self._prepared()
        if cohort.preparing and cohort.timer is None:
            cohort.timer = cohort.loop.call_later(ALIGN_SECONDS, cohort.aligned.set)
        # The last to arrive would otherwise run a turn ahead of the rest.
        await (asyncio.sleep(0) if cohort.aligned.is_set() else cohort.aligned.wait())

    def leave(self) -> None:
        self._prepared()
        if self._present:
            self._present = False
            self._cohort.present -= 1
            if not self._cohort.present:
                self._admission.vacate(self._cohort)

    def _prepared(self) -> None:
        if self._preparing:
            self._preparing = False
            self._cohort.one_prepared()

    def __enter__(self) -> "Turn":
        return self

    def __exit__(self, *_: object) -> None:
        self.leave()


class Admission:
    """First come, first served. Each slice queues anew, so a long seeding or catch-up takes turns with the rest."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._taken = 0.0
        self._queue: deque[_Cohort] = deque()
        self._open: dict[Hashable, _Cohort] = {}
        self._dispatch_planned = False

    def queue(self, share_key: Hashable | None, last_query_seconds: float | None) -> Turn:
        cohort = None if share_key is None else self._open.get(share_key)
        if cohort is None or cohort.present >= COHORT_SIZE:
            cohort = _Cohort(share_key)
            self._queue.append(cohort)
            if share_key is not None:
                self._open[share_key] = cohort
        cohort.query_seconds += SLOT_SECONDS if last_query_seconds is None else last_query_seconds
        self._plan_dispatch()
        return Turn(self, cohort)

    def vacate(self, cohort: _Cohort) -> None:
        self._taken -= cohort.taken
        self._plan_dispatch()

    def _plan_dispatch(self) -> None:
        """Later in this turn of the loop, so that workflows which wake together find their cohort still open."""
        if not self._dispatch_planned:
            self._dispatch_planned = True
            asyncio.get_running_loop().call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._dispatch_planned = False
        while self._queue and (
            not self._queue[0].present or self._taken + self._queue[0].weight(self._slots) <= self._slots
        ):
            cohort = self._queue.popleft()
            if self._open.get(cohort.key) is cohort:
                del self._open[cohort.key]
            if cohort.present:
                cohort.taken = cohort.weight(self._slots)
                self._taken += cohort.taken
                cohort.let_in = True
                cohort.started.set()
