"""What the outside world has been told about one workflow's alerts."""

from collections.abc import Callable, Sequence

import msgspec

from noemata.alerts.events import Event, resolution
from noemata.scheduling.ports import Outbox
from noemata.sql.scan import fingerprint
from noemata.support.times import Millis


class OpenAlerts:
    """Only a workflow's owner resends. A restart or a handover forgets what went unpublished."""

    __slots__ = ("_outbox", "_ref", "_resends", "_unpublished", "_unpublished_from", "held", "state_id")

    def __init__(self, ref: str, outbox: Outbox, *, resends: bool) -> None:
        self._ref = ref
        self._outbox = outbox
        self._resends = resends
        # The committed state that was last read or written, and its alerts.
        self.state_id: str | None = None
        self.held: Sequence[Event] = ()
        self._unpublished: dict[bytes, Event] = {}
        self._unpublished_from = ""

    def committed(self, state_id: str, alerts: Callable[[], Sequence[Event]]) -> None:
        if state_id != self.state_id:
            self.held, self.state_id = alerts(), state_id
            if self._resends:
                self._outbox.hold_open(self._ref, self.held)

    def release(self) -> None:
        self._outbox.release(self._ref)
        self.state_id, self.held = None, ()

    def unpublished(self, started_from: str, events: Sequence[Event]) -> None:
        """These went out, and then their run failed."""
        if started_from != self._unpublished_from:
            self._unpublished, self._unpublished_from = {}, started_from
        self._unpublished |= {_instance(event): event for event in events if event.kind in ("firing", "resolved")}

    def correct(self, started_from: str, events: Sequence[Event], at: Millis) -> None:
        """After a run has published: take back each unpublished transition that it did not find again."""
        told, self._unpublished = self._unpublished, {}
        if not told or started_from != self._unpublished_from:
            return
        repeated = {event.id for event in events} | {_instance(event) for event in events}
        firing = {_instance(alert): alert for alert in self.held}
        corrections = []
        for instance, event in told.items():
            if event.id in repeated or instance in repeated:
                continue
            if event.kind == "firing" and instance not in firing:
                corrections.append(resolution(event, "recovered", state_id=started_from, at=at))
            elif event.kind == "resolved" and instance in firing:
                corrections.append(
                    msgspec.structs.replace(firing[instance], id=fingerprint(event.id, "again"), time=at)
                )
        self._outbox.emit(corrections)


def _instance(event: Event) -> bytes:
    return msgspec.json.encode([event.group, event.severity, event.labels], order="sorted")
