"""An event as an OpenTelemetry log record, which OTLP and the ClickHouse table both carry."""

from noemata.alerts.events import Event, as_text
from noemata.config.severity import Ranking
from noemata.support.times import format_time

EVENT_NAME = "noemata.workflow.event"
SCOPE = "noemata"
SERVICE = "noemata"
_LEVELS = {"info": (9, "INFO"), "warning": (13, "WARN"), "critical": (17, "ERROR")}


def level_of(event: Event, ranking: Ranking) -> tuple[int, str]:
    """Its severity number and text. The word itself is among the attributes."""
    return _LEVELS[ranking.known(event.severity)]


def body_of(event: Event) -> str:
    return event.summary or event.title


def attributes_of(event: Event) -> dict[str, str]:
    own = {
        "id": event.id,
        "name": event.name,
        "title": event.title,
        "kind": event.kind,
        "severity": event.severity,
        "since": None if event.since is None else format_time(event.since),
        "value": event.value,
        "previous": event.previous,
        "reason": event.reason,
        "samples": event.samples or None,
    }
    return {
        **event.attributes,
        "noemata.workflow.ref": event.workflow,
        **{f"noemata.event.{name}": as_text(value) for name, value in own.items() if value is not None},
        **{f"noemata.group.{name}": as_text(value) for name, value in event.group.items() if value is not None},
        **{f"noemata.label.{name}": value for name, value in event.all_labels.items()},
    }
