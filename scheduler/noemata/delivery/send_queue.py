"""A bounded queue with its own sender: putting never waits, and whatever does not arrive is counted."""

import asyncio
import logging
import random
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from noemata.config.delivery import QueueConfig
from noemata.support.errors import NoemataError, describe
from noemata.support.times import SECOND

log = logging.getLogger(__name__)
Item = TypeVar("Item")

FIRST_BACKOFF_SECONDS = 0.25
# A page waits at most this long after its destination comes back.
MAX_BACKOFF_SECONDS = 10.0
# A destination that asks for a longer pause is asked again after this.
MAX_RETRY_AFTER_SECONDS = 300.0
# The counters are exact, so the log need not repeat itself.
COMPLAINT_SECONDS = 10.0


class UnavailableError(NoemataError):
    """The same batch may get through later."""

    def __init__(self, message: str, *, retry_after: float = 0.0, suspect: bool = False) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        # The batch itself may be the cause, so others should go first.
        self.suspect = suspect


class RefusedError(NoemataError):
    """The same batch would be refused again."""

    def __init__(self, message: str, *, divisible: bool = True) -> None:
        super().__init__(message)
        # A part of the batch may get through.
        self.divisible = divisible


@dataclass(slots=True)
class DeliveryStats:
    delivered: int = 0
    failed: int = 0
    dropped: int = 0
    failed_attempts: int = 0
    waiting: int = 0
    up: bool = True


class Sink(Generic[Item]):
    batch_size = 500
    # How long to let a batch fill.
    linger_seconds = 0.0

    async def send(self, batch: Sequence[Item]) -> int:
        """Return how many items the receiver rejected for good, or raise UnavailableError or RefusedError."""
        raise NotImplementedError

    def sequence_of(self, item: Item) -> Hashable:
        """Items with equal results never overtake each other."""
        return None


class SendQueue(Generic[Item]):
    def __init__(self, name: str, sink: Sink[Item], config: QueueConfig, tally: DeliveryStats) -> None:
        self.name = name
        self._sink = sink
        self._config = config
        self._tally = tally
        # Each item with the loop's time when it came.
        self._waiting: deque[tuple[float, Item]] = deque()
        self._sending: list[tuple[float, Item]] = []
        self._batch_size = sink.batch_size
        self._backoff = FIRST_BACKOFF_SECONDS
        self._has_work = asyncio.Event()
        self._is_idle = asyncio.Event()
        self._is_idle.set()
        self._closing = asyncio.Event()
        self._complained: dict[str, float] = {}

    def start(self) -> None:
        self._clock = asyncio.get_running_loop().time
        self._task = asyncio.create_task(self._run(), name=f"lane {self.name}")

    def put(self, items: Sequence[Item]) -> None:
        if not items:
            return
        at = self._clock()
        self._waiting.extend([(at, item) for item in items])
        self._trim()
        self._is_idle.clear()
        self._has_work.set()

    async def drained(self) -> None:
        await self._is_idle.wait()

    async def close(self, seconds: float) -> None:
        """Send what can be sent in this time, and count the rest as dropped."""
        self._closing.set()
        await wait_for_event(self._is_idle, seconds)
        self._task.cancel()
        await asyncio.wait([self._task])
        if left := len(self._waiting) + len(self._sending):
            log.error("delivery.abandoned", extra={"destination": self.name, "count": left})
            self._tally.dropped += left
            self._tally.waiting = 0

    async def _run(self) -> None:
        while True:
            await self._has_work.wait()
            if self._sink.linger_seconds:
                await wait_for_event(self._closing, self._sink.linger_seconds)
            while self._waiting:
                await self._send_next()
                self._trim()
                # A sink need not wait for anything, and runs must go on.
                await asyncio.sleep(0)
                if self._sink.linger_seconds and len(self._waiting) < self._batch_size:
                    break
            if not self._waiting:
                self._has_work.clear()
                self._is_idle.set()

    async def _send_next(self) -> None:
        batch = self._sending = [self._waiting.popleft() for _ in range(min(self._batch_size, len(self._waiting)))]
        try:
            rejected = await self._sink.send([item for _, item in batch])
        except UnavailableError as error:
            self._put_back()
            await self._back_off(error)
        except Exception as error:
            # An unexpected error is most likely one item's doing, so it is narrowed down in the same way.
            if len(batch) > 1 and (not isinstance(error, RefusedError) or error.divisible):
                self._batch_size = len(batch) // 2
                self._put_back()
            else:
                self._fail(len(batch), describe(error))
        else:
            self._succeed(len(batch), min(rejected, len(batch)))
        self._sending = []

    def _succeed(self, sent: int, rejected: int) -> None:
        if not self._tally.up:
            log.info("delivery.recovered", extra={"destination": self.name})
        self._tally.up = True
        self._tally.delivered += sent - rejected
        self._backoff = FIRST_BACKOFF_SECONDS
        self._batch_size = min(self._batch_size * 2, self._sink.batch_size)
        if rejected:
            self._fail(rejected, "the receiver rejected part of a batch")

    def _fail(self, count: int, cause: str) -> None:
        self._tally.failed += count
        self._complain(logging.ERROR, "delivery.failed", error=cause, total=self._tally.failed)

    def _put_back(self) -> None:
        self._waiting.extendleft(reversed(self._sending))
        self._sending = []
        self._trim()

    async def _back_off(self, error: UnavailableError) -> None:
        self._tally.up = False
        self._tally.failed_attempts += 1
        self._complain(logging.WARNING, "delivery.retrying", error=str(error), waiting=len(self._waiting))
        first = self._sink.sequence_of(self._waiting[0][1])
        self._expire(error)
        pause = max(self._backoff * random.uniform(0.5, 1), min(error.retry_after, MAX_RETRY_AFTER_SECONDS))
        self._backoff = min(self._backoff * 2, MAX_BACKOFF_SECONDS)
        if self._closing.is_set():
            await asyncio.sleep(max(FIRST_BACKOFF_SECONDS, error.retry_after))
        else:
            await wait_for_event(self._closing, pause)
        if error.suspect:
            self._waiting = deque(sorted(self._waiting, key=lambda entry: self._sink.sequence_of(entry[1]) == first))

    def _expire(self, error: UnavailableError) -> None:
        oldest = self._clock() - self._config.retry_for / SECOND
        expired = 0
        while self._waiting and self._waiting[0][0] < oldest:
            self._waiting.popleft()
            expired += 1
        if expired:
            self._fail(expired, f"gave up retrying: {error}")
            self._trim()

    def _trim(self) -> None:
        excess = len(self._waiting) - self._config.capacity
        if excess > 0:
            drop = self._waiting.popleft if self._config.overflow == "drop_oldest" else self._waiting.pop
            for _ in range(excess):
                drop()
            self._tally.dropped += excess
            self._complain(logging.ERROR, "delivery.overflowed", total=self._tally.dropped)
        self._tally.waiting = len(self._waiting) + len(self._sending)

    def _complain(self, level: int, key: str, **fields: object) -> None:
        at = self._clock()
        if key not in self._complained or at - self._complained[key] >= COMPLAINT_SECONDS:
            self._complained[key] = at
            log.log(level, key, extra={"destination": self.name, **fields})


async def wait_for_event(event: asyncio.Event, seconds: float) -> None:
    try:
        async with asyncio.timeout(seconds):
            await event.wait()
    except TimeoutError:
        pass
