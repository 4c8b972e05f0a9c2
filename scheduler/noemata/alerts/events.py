"""What a workflow found. Events are also stored inside state payloads, so their fields are a stored format."""

from typing import Any, Literal

import msgspec

from noemata.config.severity import Severity as Severity
from noemata.sql.scan import fingerprint
from noemata.support.times import Millis, format_time

Kind = Literal["firing", "resolved", "appeared", "changed", "record"]
Reason = Literal["recovered", "no_data", "forgotten", "removed", "escalated"]


class Event(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    workflow: str
    # The `alertname`. A resolved event repeats the name, severity, group and labels that its alert fired with.
    name: str
    title: str
    kind: Kind
    time: Millis
    severity: str
    group: dict[str, Any]
    since: Millis | None = None
    value: Any = None
    previous: Any = None
    reason: Reason | None = None
    summary: str | None = None
    labels: dict[str, str] = {}
    attributes: dict[str, str] = {}
    # A few of the rows behind it, as they were when it was raised.
    samples: list[dict[str, Any]] = []
    # A Prometheus rule raised it, and so it has no label but Prometheus's. It is not in the public form.
    from_rule: bool = False
    # The platform's labels. In the public form they are among `labels`, where they win.
    enforced: dict[str, str] = {}

    @property
    def all_labels(self) -> dict[str, str]:
        return self.labels | self.enforced if self.enforced else self.labels

    def document(self) -> dict[str, Any]:
        """The public form, as stdout and webhooks carry it."""
        since = None if self.since is None else format_time(self.since)
        document = {**msgspec.structs.asdict(self), "time": format_time(self.time), "since": since}
        document["labels"] = self.all_labels
        del document["from_rule"], document["enforced"]
        if not self.samples:
            del document["samples"]
        return document

    def json(self) -> bytes:
        return msgspec.json.encode(self.document())


def as_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def sample_line(sample: dict[str, Any]) -> str:
    """Values are in JSON, so that one cannot pass for another line or column."""
    return " ".join(f"{name}={msgspec.json.encode(value).decode()}" for name, value in sample.items())


def resolution(alert: Event, reason: Reason, *, state_id: str, at: Millis) -> Event:
    """It repeats what the alert fired with, by which Alertmanager knows it."""
    event_id = fingerprint(alert.id, "resolved", state_id)
    return msgspec.structs.replace(alert, id=event_id, kind="resolved", time=at, reason=reason, value=None)
