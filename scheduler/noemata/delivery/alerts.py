"""An event as an Alertmanager alert."""

from functools import lru_cache
from typing import Any
from urllib.parse import quote

from noemata.delivery.log_records import as_text
from noemata.events import Event
from noemata.labels import label_name
from noemata.times import SECOND, Millis, format_time

# Alertmanager drops an empty label, and a NULL group is not the same instance as an empty one.
NULL_LABEL = "<null>"
# Alertmanager ignores an end that its own clock has not reached yet, when it holds a later one.
CLOCK_MARGIN = 5 * SECOND
# An incident can bring 100,000 alerts at once, with the same few names.
_label_name = lru_cache(maxsize=4096)(label_name)


def page_of(ref: str) -> str:
    """The path of the workflow's page. Alerts that were sent long ago link to it."""
    return f"/workflow?ref={quote(ref, safe='@/')}"


def labels_of(event: Event) -> dict[str, str]:
    labels = {"alertname": event.name, "severity": event.severity, "workflow": event.workflow}
    for name, value in (*sorted(event.group.items()), *sorted(event.labels.items())):
        name = _label_name(name)
        # Validation refuses the clashes that it can see. Any other must not merge two instances.
        while name in labels:
            name = f"exported_{name}"
        labels[name] = NULL_LABEL if value is None else as_text(value)
    return {name: value for name, value in labels.items() if value}


def alert_of(event: Event, *, now: Millis, lasts: Millis, public_url: str | None) -> dict[str, Any]:
    """`lasts` is how long Alertmanager keeps it open unless it hears more."""
    ends = min(event.time, now - CLOCK_MARGIN) if event.kind == "resolved" else now + lasts
    starts = min(event.time if event.since is None else event.since, ends, now)
    own = {
        "title": event.title,
        "summary": event.summary,
        "value": event.value,
        "previous": event.previous,
        "reason": event.reason,
    }
    annotations = {name: as_text(value) for name, value in own.items() if value is not None}
    annotations |= {_label_name(name): value for name, value in event.attributes.items()}
    return {
        "labels": labels_of(event),
        "annotations": annotations | {"noemata_event_id": event.id},
        "startsAt": format_time(starts),
        "endsAt": format_time(ends),
        **({"generatorURL": public_url.rstrip("/") + page_of(event.workflow)} if public_url else {}),
    }
