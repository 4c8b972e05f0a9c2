"""One destination's queue and the task that sends from it. Queueing never waits, and what is lost is counted."""

import asyncio
import logging
import random
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Generic, TypeVar

from noemata.config.delivery import QueueConfig
from noemata.delivery.backlog import Backlog, Entry, Source
from noemata.support.batching import halving
from noemata.support.errors import NoemataError, describe
from noemata.support.tasks import wait_for_event
from noemata.support.times import SECOND

log = logging.getLogger(__name__)
Item = TypeVar("Item")

FIRST_BACKOFF_SECONDS = 0.25
# A page waits at most this long after its destination comes back.
MAX_BACKOFF_SECONDS = 10.0
# A destination that asks for a longer pause is asked again after this.
MAX_RETRY_AFTER_SECONDS = 300.0
# How long others may go before items that seem to break the receiver.
DEFER_SECONDS = 10.0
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
    # Why the latest attempt failed.
    error: str = ""
    # When and why a workflow's event was last lost, on the event loop's clock.
    last_loss: tuple[float, str] | None = None


class Sink(Generic[Item]):
    batch_size = 500
    # How long to let a batch fill.
    linger_seconds = 0.0

    async def send(self, batch: Sequence[Item]) -> int:
        """Return how many items the receiver rejected for good, or raise UnavailableError or RefusedError."""
        raise NotImplementedError


class SendQueue(Generic[Item]):
    """`order` gives an item's rank, and a key: items of one source with equal keys never overtake each other."""

    def __init__(
        self,
        name: str,
        sink: Sink[Item],
        config: QueueConfig,
        stats: DeliveryStats,
        order: Callable[[Item], tuple[int, Hashable]] = lambda _: (0, None),
    ) -> None:
        self.name, self.stats = name, stats
        self._sink, self._config, self._order = sink, config, order
        self._backlog: Backlog[Item] = Backlog()
        # What only this process knows of. It waits for as long as there is room.
        self.volatile: Source[Item] = Source()
        self.sources: dict[str, Source[Item]] = {}
        # Called when a source's acknowledged number may have risen.
        self._progress: dict[Source[Item], Callable[[], None]] = {}
        self._backoff = FIRST_BACKOFF_SECONDS
        self._resume_at, self._batch_size = 0.0, sink.batch_size
        self._has_work, self.is_idle, self._closing = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.is_idle.set()
        self._complained: dict[str, float] = {}

    def start(self) -> None:
        self._clock = asyncio.get_running_loop().time
        self._task = asyncio.create_task(self._run(), name=f"send queue {self.name}")

    def put(self, items: Sequence[Item]) -> None:
        self._add(self.volatile, list(enumerate(items, self.volatile.last + 1)))

    def clear(self) -> int:
        """Forget what was `put`, and say how much that was."""
        return self._discard(self.volatile.waiting.values())

    def follow(
        self, ref: str, outbox: Sequence[tuple[int, Item]], acknowledged: int, progress: Callable[[], None]
    ) -> None:
        """Queue what is new in a workflow's outbox, and drop what another replica has sent from it."""
        source = self.sources.setdefault(ref, Source())
        self._progress[source] = progress
        self._discard(takewhile(lambda entry: entry.number <= acknowledged, source.waiting.values()))
        source.last = max(source.last, acknowledged)
        self._add(source, [numbered for numbered in outbox if numbered[0] > source.last])

    def release(self, ref: str) -> None:
        if source := self.sources.pop(ref, None):
            del self._progress[source]
            self._discard(source.waiting.values())

    def hurry(self) -> None:
        """The process is stopping, so neither linger nor back off for long."""
        self._closing.set()

    async def close(self, seconds: float) -> None:
        """Send what can be sent in this time. Of the rest, what no outbox holds counts as dropped."""
        self.hurry()
        await wait_for_event(self.is_idle, seconds)
        self._task.cancel()
        await asyncio.wait([self._task])
        if left := self.clear():
            log.error("delivery.abandoned", extra={"destination": self.name, "count": left})
            self.stats.dropped += left

    def _add(self, source: Source[Item], items: Sequence[tuple[int, Item]]) -> None:
        if not items:
            return
        at = self._clock()
        source.largest_run = max(len(items), source.largest_run if source.waiting else 0)
        for source.last, item in items:
            self._backlog.add(source, source.last, item, *self._order(item), at)
        if (excess := len(source.waiting) - source.largest_run - self._config.capacity) > 0:
            entries = source.waiting.values()
            lost = list(islice(entries if self._config.overflow == "drop_oldest" else reversed(entries), excess))
            self.stats.dropped += self._finish(lost, "a workflow's backlog overflowed")
            self._complain(logging.ERROR, "delivery.overflowed", total=self.stats.dropped)
        self.stats.waiting = self._backlog.size
        self.is_idle.clear()
        self._has_work.set()

    async def _run(self) -> None:
        sink, backlog = self._sink, self._backlog
        while True:
            await self._has_work.wait()
            if sink.linger_seconds and backlog.size < sink.batch_size:
                await wait_for_event(self._closing, sink.linger_seconds)
            if not backlog.first(1):
                backlog.resume(suspects=False)
            if self._clock() >= self._resume_at or not backlog.first(1):
                backlog.resume()
            try:
                await halving(backlog.first(self._batch_size), self._send)
            except UnavailableError as error:
                await self._back_off(error)
                self._resume_at = self._clock() + DEFER_SECONDS
            # A sink need not wait for anything, and runs must go on.
            await asyncio.sleep(0)
            if not backlog.size:
                self._has_work.clear()
                self.is_idle.set()

    async def _send(self, batch: Sequence[Entry[Item]]) -> bool:
        """False when a part of the batch may get through."""
        try:
            rejected = min(await self._sink.send([entry.item for entry in batch]), len(batch))
        except UnavailableError as error:
            if error.suspect:
                self._backlog.defer(batch)
                self._batch_size = max(1, len(batch) // 2)
            raise
        except Exception as error:
            # An unexpected error is most likely one item's doing, so it is narrowed down in the same way.
            if len(batch) > 1 and (not isinstance(error, RefusedError) or error.divisible):
                return False
            self._fail(batch, describe(error))
            return True
        if not self.stats.up:
            log.info("delivery.recovered", extra={"destination": self.name})
        self.stats.up, self._backoff = True, FIRST_BACKOFF_SECONDS
        self._batch_size = min(2 * self._batch_size, self._sink.batch_size)
        self._fail(batch[:rejected], "the receiver rejected part of a batch")
        self.stats.delivered += self._finish(batch[rejected:])
        return True

    async def _back_off(self, error: UnavailableError) -> None:
        self.stats.up, self.stats.error = False, str(error)
        self.stats.failed_attempts += 1
        self._complain(logging.WARNING, "delivery.retrying", error=str(error), waiting=self._backlog.size)
        oldest = self._clock() - self._config.retry_for / SECOND
        expired = (takewhile(lambda entry: entry.queued_at < oldest, each.waiting.values()) for each in self._progress)
        self._fail([entry for entries in expired for entry in entries], f"gave up retrying: {error}")
        pause = max(self._backoff * random.uniform(0.5, 1), min(error.retry_after, MAX_RETRY_AFTER_SECONDS))
        self._backoff = min(self._backoff * 2, MAX_BACKOFF_SECONDS)
        if self._closing.is_set():
            await asyncio.sleep(max(FIRST_BACKOFF_SECONDS, error.retry_after))
        else:
            await wait_for_event(self._closing, pause)

    def _fail(self, entries: Sequence[Entry[Item]], cause: str) -> None:
        if entries:
            self.stats.failed += self._finish(entries, cause)
            self._complain(logging.ERROR, "delivery.failed", error=cause, total=self.stats.failed)

    def _finish(self, entries: Sequence[Entry[Item]], loss: str | None = None) -> int:
        count = self._discard(entries)
        for source in {entry.sequence.source: None for entry in entries}:
            if progress := self._progress.get(source):
                self.stats.last_loss = (self._clock(), loss) if loss else self.stats.last_loss
                progress()
        return count

    def _discard(self, entries: Iterable[Entry[Item]]) -> int:
        count = sum(map(self._backlog.remove, list(entries)))
        self.stats.waiting = self._backlog.size
        return count

    def _complain(self, level: int, key: str, **fields: object) -> None:
        at = self._clock()
        if key not in self._complained or at - self._complained[key] >= COMPLAINT_SECONDS:
            self._complained[key] = at
            log.log(level, key, extra={"destination": self.name, **fields})
