"""Runs one pass at a time for each deployment, whenever something changes and again after a while."""

import asyncio
import logging
import random
from collections import Counter
from collections.abc import Awaitable, Callable
from http import HTTPStatus

from noemata.support.errors import NoemataError, describe
from noemata_operator.children.naming import Key
from noemata_operator.cluster.api import ApiError
from noemata_operator.metrics import OperatorMetrics

log = logging.getLogger(__name__)

# Enough that a few unreachable ClickHouse servers do not hold up the other deployments.
WORKERS = 16
MAX_BACKOFF_SECONDS = 20
# Every request of a pass has a timeout, and together they are well below this.
STUCK_SECONDS = 600
# One change comes as a burst of events: from the Job, its pod and our own status.
SETTLE_SECONDS = 0.25


class WorkQueue:
    """`reconcile` returns the seconds until the next pass, or None when there is nothing left to look at."""

    def __init__(self, reconcile: Callable[[Key], Awaitable[float | None]], metrics: OperatorMetrics) -> None:
        self._reconcile = reconcile
        self._metrics = metrics
        self._due: asyncio.Queue[Key] = asyncio.Queue()
        self._wanted: set[Key] = set()
        self._started: dict[Key, float] = {}
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: Counter[Key] = Counter()
        metrics.queue_depth.set_function(lambda: len(self._wanted))

    def add(self, key: Key) -> None:
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._started:
                self._queue_soon(key)

    def _queue_soon(self, key: Key) -> None:
        asyncio.get_running_loop().call_later(SETTLE_SECONDS, self._due.put_nowait, key)

    def healthy(self) -> bool:
        now = asyncio.get_running_loop().time()
        return all(now - started < STUCK_SECONDS for started in self._started.values())

    async def run(self) -> None:
        async with asyncio.TaskGroup() as workers:
            for _ in range(WORKERS):
                workers.create_task(self._work())

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            key = await self._due.get()
            self._wanted.discard(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            self._started[key] = loop.time()
            delay = await self._attempt(key)
            self._metrics.duration.observe(loop.time() - self._started.pop(key))
            if key in self._wanted:
                self._queue_soon(key)
            elif delay is not None:
                # Jitter keeps deployments that were made together from being looked at together for ever.
                self._timers[key] = loop.call_later(delay * random.uniform(0.9, 1), self.add, key)

    async def _attempt(self, key: Key) -> float | None:
        try:
            delay = await self._reconcile(key)
        except Exception as error:
            self._failures[key] += 1
            raced = isinstance(error, ApiError) and error.status == HTTPStatus.CONFLICT
            self._metrics.passes.labels("raced" if raced else "failed").inc()
            log.log(
                logging.DEBUG if raced else logging.ERROR,
                "reconcile.failed",
                extra={"deployment": str(key), "error": describe(error)},
                exc_info=not isinstance(error, NoemataError),
            )
            return min(MAX_BACKOFF_SECONDS, 0.1 * (1 << min(self._failures[key], 10)))
        del self._failures[key]
        self._metrics.passes.labels("succeeded").inc()
        return delay
