"""Whether ClickHouse, the file store and the coordinator answer."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable

from noemata.coordination.coordinator import CoordinationError
from noemata.coordination.outages import Outages, merge_outages
from noemata.scheduling.ports import Observer
from noemata.state.store import Storage
from noemata.support.batching import Batcher
from noemata.support.errors import NoemataError, SchemaOutdatedError, describe

log = logging.getLogger(__name__)

# One failure is common under load, and moving every workflow for it would cost more than it saves.
FAILURES_UNTIL_DOWN = 3
PING_PATIENCE_SECONDS = 5.0
# Every replica has seen the end of an outage by then.
STEADY_SECONDS = 15.0


class Dependency:
    """Logs changes, not each failure."""

    def __init__(self, name: str, observer: Observer) -> None:
        self.name, self._observer = name, observer
        self._failures = 0
        self.failed_at = -math.inf
        self.error = ""

    @property
    def up(self) -> bool:
        return self._failures < FAILURES_UNTIL_DOWN

    @property
    def steady(self) -> bool:
        return not self._failures and asyncio.get_running_loop().time() - self.failed_at > STEADY_SECONDS

    async def attempt(self, call: Awaitable[object], patience: float | None = None) -> bool:
        try:
            async with asyncio.timeout(patience):
                await call
        except SchemaOutdatedError:
            raise
        except (NoemataError, TimeoutError) as error:
            self._failures, self.failed_at = self._failures + 1, asyncio.get_running_loop().time()
            self.error = "it did not answer in time" if isinstance(error, TimeoutError) else describe(error)
            if self._failures == FAILURES_UNTIL_DOWN:
                log.error("dependency.down", extra={"dependency": self.name, "error": self.error})
        else:
            if not self.up:
                log.info("dependency.up", extra={"dependency": self.name})
            self._failures = 0
        self._observer.dependency_checked(self.name, self.up)
        return not self._failures


class ClickHouseHealth(Dependency):
    """`ping` raises while ClickHouse is down or refuses every query."""

    def __init__(self, ping: Callable[[], Awaitable[object]], storage: Storage, observer: Observer) -> None:
        super().__init__("clickhouse", observer)
        self._ping, self._storage = ping, storage
        # Clear from one failed check until the next that succeeds. Nothing is admitted meanwhile.
        self.answering = asyncio.Event()
        self._answered_at = storage.clock()
        self._outages: Outages = {}
        self._shared: tuple[Outages, bool] | None = None
        self._checks = Batcher(self._check_for_all, limit=1 << 30, spacing=0.1)

    @property
    def outages(self) -> list[tuple[int, int]]:
        return [(start, end) for start, end in self._outages.items() if end is not None]

    async def check(self) -> bool:
        return await self._checks.submit(None)

    async def share_outages(self) -> bool:
        """Reads at the start, and writes when an outage begins or ends. False when the coordinator did not answer."""
        answering, known = self.answering.is_set(), dict(self._outages)
        if self._shared != (known, answering):
            try:
                ended = self._storage.clock() if answering else None
                merged = await merge_outages(self._storage.coordinator, known, ended)
            except NoemataError as error:
                return not isinstance(error, CoordinationError)
            if known == self._outages:
                self._outages, self._shared = merged, (dict(merged), answering)
        return True

    async def _check_for_all(self, callers: list[None]) -> list[bool]:
        answered = await self.attempt(self._ping(), PING_PATIENCE_SECONDS)
        if answered:
            self._answered_at = self._storage.clock()
            if not self.answering.is_set():
                self._outages = {start: end or self._answered_at for start, end in self._outages.items()}
            self.answering.set()
        else:
            self._outages.setdefault(self._answered_at, None)
            self.answering.clear()
        return [answered] * len(callers)
