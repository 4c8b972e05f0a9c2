"""One configured destination, as the outbox sees it."""

from collections.abc import Sequence

from noemata.alerts.events import Event
from noemata.delivery.send_queue import SendQueue


class Channel:
    def start(self) -> None:
        raise NotImplementedError

    def emit(self, events: Sequence[Event]) -> None:
        raise NotImplementedError

    def hold_open(self, ref: str, alerts: Sequence[Event]) -> None:
        """Only a destination that forgets its alerts needs this."""

    def release(self, ref: str) -> None:
        """Only a destination that forgets its alerts needs this."""

    async def close(self, seconds: float) -> None:
        raise NotImplementedError


class TransitionChannel(Channel):
    """Sends each event once, and nothing else."""

    def __init__(self, lane: SendQueue[Event]) -> None:
        self._lane = lane

    def start(self) -> None:
        self._lane.start()

    def emit(self, events: Sequence[Event]) -> None:
        self._lane.put(events)

    async def close(self, seconds: float) -> None:
        await self._lane.close(seconds)
