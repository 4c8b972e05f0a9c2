"""Tells a dead process from a live one without comparing two machines' clocks."""

import asyncio

# When we could not look for a while, the other side probably could not write either.
_LONGEST_COUNTED_GAP = 1.5


class Pulse:
    """Watches a value that its owner keeps changing."""

    def __init__(self) -> None:
        self._value: object = None
        self._seen_at = asyncio.get_running_loop().time()
        self._silence = 0.0

    def stopped(self, value: object, dead_seconds: float) -> bool:
        """Note what the value is now, and say whether we have watched it stand still for too long."""
        now = asyncio.get_running_loop().time()
        self._silence = self._silence + min(now - self._seen_at, _LONGEST_COUNTED_GAP) if value == self._value else 0
        self._value, self._seen_at = value, now
        return self._silence >= dead_seconds
