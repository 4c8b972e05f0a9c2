"""Resolutions that Alertmanager is sent again, in case a slow request, or an earlier owner, reopens their alerts.

They stay in the outbox meanwhile, as if for one more destination, so a new owner goes on repeating them.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence

from noemata.alerts.events import Event

# No destination's name has a slash first.
REPEATS = "/repeats"


class Resolutions:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        # By workflow: the last number that was seen, and the resolutions that are being repeated.
        self._last: dict[str, int] = {}
        self.by_ref: dict[str, dict[int, Event]] = {}

    def __iter__(self) -> Iterator[Event]:
        return (event for events in self.by_ref.values() for event in events.values())

    def follow(self, ref: str, outbox: Sequence[tuple[int, Event]], done: int, progress: Callable[[], None]) -> None:
        done, self._last[ref] = max(done, self._last.get(ref, 0)), outbox[-1][0]
        held = self.by_ref.setdefault(ref, {})
        new = {number: event for number, event in outbox if number > done and event.kind == "resolved"}
        held |= new

        def expire() -> None:
            for number in new:
                del held[number]
            progress()

        if new:
            asyncio.get_running_loop().call_later(self._seconds, expire)

    def release(self, ref: str) -> None:
        self._last.pop(ref, None)
        self.by_ref.pop(ref, None)

    def acknowledged(self, ref: str) -> int:
        return next(iter(self.by_ref[ref]), self._last[ref] + 1) - 1

    def awaits(self, ref: str, number: int) -> bool:
        return number in self.by_ref.get(ref, ())
