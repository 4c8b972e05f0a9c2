"""Where events and telemetry go."""

from typing import Annotated, Literal

from pydantic import Field

from noemata.config.fields import Count, HttpUrl, LocalPath, PlainName, SecretSource, Section, duration_field
from noemata.times import Duration


class BaseDestination(Section):
    name: PlainName | None = None
    """Its `destination` label in metrics. The default is its type, numbered from the second of a type."""


class HttpOptions(Section):
    headers: dict[str, str | SecretSource] = Field(default_factory=dict)
    """Headers for every request."""
    bearer_token: SecretSource | None = None
    """Sent as `Authorization: Bearer`."""
    ca_file: LocalPath | None = None
    """A private certificate authority to trust, in PEM."""
    timeout: Duration = duration_field("10s")
    """How long one request may take."""


class StdoutDestination(BaseDestination):
    type: Literal["stdout"]


class AlertmanagerDestination(BaseDestination, HttpOptions):
    type: Literal["alertmanager"]
    urls: list[HttpUrl] = Field(min_length=1)
    """Every peer of the Alertmanager cluster."""


class WebhookDestination(BaseDestination, HttpOptions):
    type: Literal["webhook"]
    url: HttpUrl | SecretSource
    """Gets one event a request."""
    signing_secret: SecretSource | None = None
    """Signs each request, as Standard Webhooks describes."""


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


class DeliveryConfig(Section):
    capacity: Count = 10_000
    """How many events may wait for each destination."""
    overflow: Literal["drop_oldest", "drop_newest"] = "drop_oldest"
    """What a full queue drops."""
    destinations: list[Destination] = Field(default=[StdoutDestination(type="stdout")], min_length=1)


class TelemetryConfig(HttpOptions):
    otlp_endpoint: HttpUrl | None = None
    """An OTLP/HTTP base URL for run records and spans."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "json", "text"] = "auto"
    """`auto` is text on a terminal and JSON lines elsewhere."""
