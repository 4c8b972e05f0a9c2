"""The latest word on each alert of the workflows that this process owns. Resends are made from it as they are sent."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from noemata.alerts.events import Event
from noemata.alerts.identity import labels_of
from noemata.support.times import Millis

# A workflow's ref, and the alert's labels, which are its identity in Alertmanager.
Key = tuple[str, bytes]


@dataclass(slots=True)
class _Entry:
    event: Event
    # When it was resolved; or, while it is open, when committed state was first seen without it.
    left_at: float | None = None
    # When it was emitted, for as long as no committed state has held it.
    unconfirmed_at: float | None = None

    @property
    def is_open(self) -> bool:
        return self.event.kind == "firing"


class Ledger:
    """`at` is monotonic time in seconds."""

    def __init__(self) -> None:
        self._workflows: dict[str, dict[bytes, _Entry]] = {}

    def note(self, event: Event, at: float) -> None:
        """A transition counts at once, although its state is not committed yet, and may never be."""
        entries = self._workflows.get(event.workflow)
        if entries is None or event.kind not in ("firing", "resolved"):
            return
        identity = _identity(event)
        known = entries.get(identity)
        if event.kind == "resolved":
            entries[identity] = _Entry(event, left_at=at)
        elif known is None or known.left_at is not None or known.unconfirmed_at is not None:
            entries[identity] = _Entry(event, unconfirmed_at=at)

    def hold(self, ref: str, alerts: Sequence[Event], at: float) -> list[Key]:
        """Take committed state as the truth, and return the alerts that it opens."""
        entries = self._workflows.setdefault(ref, {})
        if not entries and not alerts:
            return []
        absent = {entry.event.id: entry for entry in entries.values() if entry.is_open}
        opened = []
        for event in alerts:
            # This runs after every run, so the usual case must not work out labels.
            if entry := absent.pop(event.id, None):
                entry.event, entry.left_at, entry.unconfirmed_at = event, None, None
            else:
                identity = _identity(event)
                entries[identity] = _Entry(event)
                opened.append((ref, identity))
        for entry in absent.values():
            if entry.left_at is None:
                entry.left_at = at
        return opened

    def release(self, ref: str) -> None:
        self._workflows.pop(ref, None)

    def latest(self, key: Key) -> Event | None:
        entry = self._workflows.get(key[0], {}).get(key[1])
        return entry.event if entry else None

    def is_open(self, event: Event) -> bool:
        latest = self.latest((event.workflow, _identity(event)))
        return latest is not None and latest.kind == "firing"

    def keys(self, *, resolved_after: float) -> list[Key]:
        return [
            (ref, identity)
            for ref, entries in self._workflows.items()
            for identity, entry in entries.items()
            if entry.is_open or (entry.left_at is not None and entry.left_at > resolved_after)
        ]

    def sweep(self, at: float, now: Millis, *, left_before: float, emitted_before: float, forget_before: float) -> None:
        """Resolve the alerts that committed state has long been without, and forget old resolutions."""
        for entries in self._workflows.values():
            for identity, entry in list(entries.items()):
                if not entry.is_open:
                    if _is_before(entry.left_at, forget_before):
                        del entries[identity]
                elif _is_before(entry.left_at, left_before) or _is_before(entry.unconfirmed_at, emitted_before):
                    ended = msgspec.structs.replace(entry.event, kind="resolved", reason="removed", time=now)
                    entries[identity] = _Entry(ended, left_at=at)


def _is_before(moment: float | None, limit: float) -> bool:
    return moment is not None and moment < limit


def _identity(event: Event) -> bytes:
    return msgspec.json.encode(labels_of(event), order="sorted")
