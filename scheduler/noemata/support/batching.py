"""Lets concurrent callers share one round trip."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """Sends one batch at a time. What is submitted meanwhile forms the next, so batches grow with the load.

    `send` returns a result or an error for each item, in order; what it raises goes to them all. A batch holds items
    up to `limit`, by `size`, and starts at least `spacing` seconds after the one before, unless that one was full.
    """

    def __init__(
        self,
        send: Callable[[list[Item]], Awaitable[Sequence[Result | Exception]]],
        *,
        limit: int,
        size: Callable[[Item], int] = lambda _: 1,
        spacing: float = 0.0,
    ) -> None:
        self._send = send
        self._limit = limit
        self._size = size
        self._spacing = spacing
        self._waiting: deque[tuple[Item, asyncio.Future[Result]]] = deque()
        self._sender: asyncio.Task[None] | None = None
        self._not_before = 0.0

    async def submit(self, item: Item) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._drain())
        return await future

    async def _drain(self) -> None:
        clock = asyncio.get_running_loop().time
        while self._waiting:
            await asyncio.sleep(self._not_before - clock())
            batch = self._take()
            self._not_before = clock() + (0 if self._waiting else self._spacing)
            if batch:
                await self._settle(batch)

    def _take(self) -> list[tuple[Item, asyncio.Future[Result]]]:
        batch: list[tuple[Item, asyncio.Future[Result]]] = []
        room = self._limit
        while self._waiting:
            item, future = self._waiting[0]
            if not future.cancelled():
                room -= self._size(item)
                if batch and room < 0:
                    break
                batch.append((item, future))
            self._waiting.popleft()
        return batch

    async def _settle(self, batch: list[tuple[Item, asyncio.Future[Result]]]) -> None:
        results: Sequence[Result | Exception]
        try:
            results = await self._send([item for item, _ in batch])
        except Exception as error:
            results = [error] * len(batch)
        for (_, future), result in zip(batch, results, strict=True):
            if future.cancelled():
                continue
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)


async def halving(items: Sequence[Item], attempt: Callable[[Sequence[Item]], Awaitable[bool]]) -> None:
    """Attempt the items, and each half of them if that gives False, until the one at fault stands alone."""
    if items and not await attempt(items) and len(items) > 1:
        await halving(items[: len(items) // 2], attempt)
        await halving(items[len(items) // 2 :], attempt)
