"""Resolutions that Alertmanager is sent again, in case a slow request, or an earlier owner, reopens their alerts.

They stay in the outbox meanwhile, as if for one more destination, so a new owner goes on repeating them.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from noemata.alerts.events import Event

# No destination's name has a slash first.
REPEATS = "/repeats"


class Resolutions:
    """Each is repeated for `seconds`, and then until one more repeat arrives, for at most `limit_seconds` more."""

    def __init__(self, seconds: float, limit_seconds: float) -> None:
        self._seconds, self._limit_seconds = seconds, limit_seconds
        # By event id: what ends the repeats of a resolution that needs only one more.
        self._endings: dict[str, Callable[[], None]] = {}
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
        loop = asyncio.get_running_loop()

        def end(number: int) -> None:
            held.pop(number, None)
            progress()

        def await_last_repeat() -> None:
            if self.by_ref.get(ref) is held:
                self._endings |= {event.id: partial(end, number) for number, event in new.items()}
                loop.call_later(self._limit_seconds, self.end, [event.id for event in new.values()])

        if new:
            loop.call_later(self._seconds, await_last_repeat)

    def needing_one_more(self, events: Sequence[Event]) -> list[str]:
        return [event.id for event in events if event.id in self._endings]

    def end(self, ids: Sequence[str]) -> None:
        for event_id in ids:
            if ending := self._endings.pop(event_id, None):
                ending()

    def release(self, ref: str) -> None:
        self._last.pop(ref, None)
        for event in self.by_ref.pop(ref, {}).values():
            self._endings.pop(event.id, None)

    def acknowledged(self, ref: str) -> int:
        return next(iter(self.by_ref[ref]), self._last[ref] + 1) - 1

    def awaits(self, ref: str, number: int) -> bool:
        return number in self.by_ref.get(ref, ())
