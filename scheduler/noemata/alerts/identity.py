"""The one identity of an alert: its labels, as Alertmanager gets them."""

from functools import lru_cache

import msgspec

from noemata.alerts.events import Event, as_text
from noemata.alerts.labels import label_name

# Alertmanager drops an empty label, and a NULL group is not the same alert as an empty one.
NULL_LABEL = "<null>"

Identity = bytes

# An incident can bring 100,000 alerts at once, with the same few names.
_label_name = lru_cache(maxsize=4096)(label_name)


def labels_of(event: Event) -> dict[str, str]:
    labels = _own_labels(event)
    for name, enforced in event.enforced.items():
        own, exported = labels.get(name, enforced), name
        labels[name] = enforced
        # Dropping the author's value could merge two alerts.
        if own != enforced:
            while exported in labels or exported in event.enforced:
                exported = f"exported_{exported}"
            labels[exported] = own
    return labels


def _own_labels(event: Event) -> dict[str, str]:
    if event.from_rule:
        return {_label_name(name): text for name, text in (event.group | event.labels).items() if text} | {
            "alertname": event.name
        }
    labels = {"alertname": event.name, "severity": event.severity, "workflow": event.workflow}
    for name, value in (*sorted(event.group.items()), *sorted(event.labels.items())):
        name = _label_name(name)
        # Validation refuses the clashes that it can see. Any other must not merge two alerts.
        while name in labels:
            name = f"exported_{name}"
        labels[name] = NULL_LABEL if value is None else as_text(value)
    return {name: value for name, value in labels.items() if value}


def identity_of(event: Event) -> Identity:
    return msgspec.json.encode(labels_of(event), order="sorted")
