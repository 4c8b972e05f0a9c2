"""Where events and telemetry go."""

import re
from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from noemata.config.fields import Count, HttpUrl, PlainName, SecretSource, Section, TlsOptions, Words, duration_field
from noemata.support.times import Duration

LABEL_PATTERN = r"^[a-zA-Z_][a-zA-Z0-9_]*$"
# Every alert has these.
RESERVED_LABELS = ("alertname", "severity", "workflow")


def usable_label(name: str) -> str:
    if not re.fullmatch(LABEL_PATTERN, name):
        raise ValueError(f"{name!r} is not a label's name; use letters, digits and _, with no digit first")
    if name in RESERVED_LABELS:
        raise ValueError(f'every alert has its own "{name}"; use another name')
    return name


def _usable_labels(labels: dict[str, str]) -> dict[str, str]:
    for name, value in labels.items():
        usable_label(name)
        if not value:
            raise ValueError(f'"{name}" is empty, and Alertmanager drops an empty label')
    return labels


AlertLabels = Annotated[dict[str, Words], AfterValidator(_usable_labels)]


class BaseDestination(Section):
    name: PlainName | None = None
    """Its `destination` label in metrics. The default is its type, numbered from the second of a type."""


class HttpOptions(TlsOptions):
    headers: dict[str, str | SecretSource] = Field(default_factory=dict)
    """Headers for every request."""
    bearer_token: SecretSource | None = None
    """Sent as `Authorization: Bearer`."""
    timeout: Duration = duration_field("10s")
    """How long one request may take."""

    @field_validator("headers")
    @classmethod
    def _names_are_tokens(cls, headers: dict[str, str | SecretSource]) -> dict[str, str | SecretSource]:
        if not all(re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name) for name in headers):
            raise ValueError("a header's name is one word, such as X-Scope-OrgID, with no colon or space")
        return headers


class StdoutDestination(BaseDestination):
    type: Literal["stdout"]


class AlertmanagerDestination(BaseDestination, HttpOptions):
    type: Literal["alertmanager"]
    urls: list[HttpUrl] = Field(min_length=1)
    """Every peer of the Alertmanager cluster."""
    resend_interval: Duration = duration_field("30s")
    """How often open alerts are sent again."""
    hold_for: Duration = duration_field("30m")
    """How long Alertmanager keeps an alert open when no scheduler resends it."""

    @field_validator("urls")
    @classmethod
    def _peers_differ(cls, urls: list[str]) -> list[str]:
        if len({url.partition("://")[2].rstrip("/") for url in urls}) < len(urls):
            raise ValueError("a peer is listed twice")
        return urls

    @model_validator(mode="after")
    def _alerts_outlast_a_lost_resend(self) -> Self:
        if self.hold_for < 3 * self.resend_interval:
            raise ValueError("hold_for must be at least 3 times resend_interval, or open alerts would end and reopen")
        return self


class WebhookDestination(BaseDestination, HttpOptions):
    type: Literal["webhook"]
    url: HttpUrl | SecretSource
    """Gets one event a request."""
    signing_secret: SecretSource | None = None
    """Signs each request, as Standard Webhooks describes."""
    body: dict[str, Any] | None = None
    """The JSON to post in place of the event. Each text in it is a template over the event."""
    body_secrets: dict[str, SecretSource] = Field(default_factory=dict)
    """More top-level fields of `body`, whose values are secrets, such as PagerDuty's routing_key."""
    escape: Literal["none", "html"] = "none"
    """`html` escapes &, < and > in what templates put into `body`, which keeps Slack from reading it as markup."""

    @field_validator("body", mode="before")
    @classmethod
    def _body_is_not_text(cls, body: object) -> object:
        if isinstance(body, str):
            raise ValueError('write it as an object, such as {"text": "{{ summary }}"}, and not as text')
        return body

    @model_validator(mode="after")
    def _has_a_body_to_fill(self) -> Self:
        if self.body is None and (self.body_secrets or self.escape != "none"):
            raise ValueError('"body_secrets" and "escape" go only with "body"')
        for name in sorted(self.body_secrets.keys() & (self.body or {}).keys()):
            raise ValueError(f'"{name}" is in both "body" and "body_secrets"')
        return self


class OtlpDestination(BaseDestination, HttpOptions):
    type: Literal["otlp"]
    endpoint: HttpUrl
    """An OTLP/HTTP base URL, such as http://collector:4318."""


class ClickHouseDestination(BaseDestination):
    type: Literal["clickhouse"]
    table: str = Field(min_length=1)
    """`name` or `database.name`, in the OpenTelemetry exporter's log layout."""


Destination = Annotated[
    StdoutDestination | AlertmanagerDestination | WebhookDestination | OtlpDestination | ClickHouseDestination,
    Field(discriminator="type"),
]


class QueueConfig(Section):
    capacity: Count = 10_000
    """How many events of one workflow may wait for each destination, beside those of its largest run."""
    overflow: Literal["drop_oldest", "drop_newest"] = "drop_oldest"
    """What a workflow's full backlog drops."""
    retry_for: Duration = duration_field("1h")
    """How long an event is retried before it counts as failed."""


class DeliveryConfig(QueueConfig):
    destinations: list[Destination] = Field(default=[StdoutDestination(type="stdout")], min_length=1)
    external_labels: AlertLabels = Field(default_factory=dict)
    """Labels for every alert, which tell this deployment's from another's. A workflow's own label wins."""

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len(self.by_name()) < len(self.destinations):
            raise ValueError("two destinations have the same name")
        return self

    def by_name(self) -> dict[str, Destination]:
        seen: Counter[str] = Counter()
        named = {}
        for destination in self.destinations:
            seen[destination.type] += 1
            number = f"-{seen[destination.type]}" if seen[destination.type] > 1 else ""
            named[destination.name or destination.type + number] = destination
        return named


WorkflowMetrics = Literal["auto", "all", "unhealthy", "none"]


class TelemetryConfig(HttpOptions):
    otlp_endpoint: HttpUrl | None = None
    """An OTLP/HTTP base URL for run records and spans."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "json", "text"] = "auto"
    """`auto` is text on a terminal and JSON lines elsewhere."""
    workflow_metrics: WorkflowMetrics = "auto"
    """Which workflows have series of their own. `auto` is `all`, and `unhealthy` above 20,000 on one replica."""
