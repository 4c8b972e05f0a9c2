"""A claim that one process holds at a time, and that a killed process loses."""

import asyncio
import logging
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from noemata.coordination.coordinator import CoordinationError, Coordinator, Entry
from noemata.coordination.liveness import Pulse

log = logging.getLogger(__name__)

RENEW_SECONDS = 1.0
DEAD_SECONDS = 10.0
_FREE = b""
_POLL_SECONDS = 0.25
_Result = TypeVar("_Result")


async def with_claim(coordinator: Coordinator, key: str, work: Callable[[], Awaitable[_Result]]) -> _Result:
    """Wait for the claim, and do the work while renewing it. The work is cancelled if the claim is lost."""
    holder = uuid.uuid4().hex.encode()
    await _acquire(coordinator, key, holder)
    working = asyncio.ensure_future(work())
    try:
        while not (await asyncio.wait([working], timeout=RENEW_SECONDS))[0]:
            if not await _rewrite(coordinator, key, holder, holder + uuid.uuid4().hex.encode()):
                raise CoordinationError(f"another process took over the claim {key!r}; run this again")
        return working.result()
    finally:
        working.cancel()
        # An unreleased claim only makes the next process wait.
        with suppress(CoordinationError):
            await _rewrite(coordinator, key, holder, _FREE)


async def _acquire(coordinator: Coordinator, key: str, holder: bytes) -> None:
    pulse, announced = Pulse(), False
    while True:
        entry = await coordinator.get(key)
        free = entry is None or entry.value == _FREE or pulse.stopped(entry, DEAD_SECONDS)
        if free and await coordinator.swap(key, entry, holder):
            return
        if not announced:
            log.info("claim.waiting", extra={"claim": key})
            announced = True
        await asyncio.sleep(_POLL_SECONDS)


async def _rewrite(coordinator: Coordinator, key: str, holder: bytes, value: bytes) -> Entry | None:
    entry = await coordinator.get(key)
    return await coordinator.swap(key, entry, value) if entry and entry.value.startswith(holder) else None
