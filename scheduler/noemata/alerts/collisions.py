"""Keeps one step's alerts from being taken for another's, where Alertmanager would see the same labels."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from noemata.alerts.events import Event, Severity
from noemata.alerts.identity import identity_of


@dataclass(frozen=True, slots=True)
class LabelPattern:
    """What is known of a step's labels before it runs."""

    severities: frozenset[Severity]
    # For each label, how its value starts, and whether that is all of it.
    labels: Mapping[str, tuple[str, bool]]

    def may_equal(self, other: "LabelPattern") -> bool:
        return (
            not self.severities.isdisjoint(other.severities)
            and self.labels.keys() == other.labels.keys()
            and all(_may_equal(value, other.labels[name]) for name, value in self.labels.items())
        )


def _may_equal(one: tuple[str, bool], other: tuple[str, bool]) -> bool:
    (short, whole), (long, _) = sorted((one, other), key=lambda value: len(value[0]))
    return short == long or (not whole and long.startswith(short))


def in_safe_order(events: Sequence[Event], open_alerts: Sequence[Event], older: Collection[str]) -> list[Event]:
    """A resolution must not close another open alert with the same labels. `older` are ids from before these events.

    It goes ahead of such an alert that is new, and is left to an older one, which resolves for both.
    """
    if not open_alerts or not any(event.kind == "resolved" for event in events):
        return list(events)
    is_older: dict[bytes, bool] = {}
    for alert in open_alerts:
        identity = identity_of(alert)
        is_older[identity] = is_older.get(identity, False) or alert.id in older
    first, rest = [], []
    for event in events:
        shared = is_older.get(identity_of(event)) if event.kind == "resolved" else None
        if shared is None:
            rest.append(event)
        elif not shared:
            first.append(event)
    return first + rest
