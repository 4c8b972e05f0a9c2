"""Where a deployment sends events and telemetry."""

from typing import Literal

from pydantic import ConfigDict, Field

from noemata_operator.resources.fields import CaRef, Count, Duration, Model, PlainName, SecretKeyRef, Url, rules


def _only_for(field: str, *types: str) -> tuple[str, str]:
    return f"!has(self.{field}) || self.type in {list(types)}", f"{field} belongs only to type {' or '.join(types)}"


def _needs(kind: str, field: str) -> tuple[str, str]:
    return f"self.type != '{kind}' || has(self.{field})", f"a destination of type {kind} needs {field}"


_HTTP = ("alertmanager", "webhook", "otlp")


class HttpOptions(Model):
    headers: dict[str, str] = Field(default={})
    """Headers for every request. A secret one goes in `headerSecretRefs`."""
    header_secret_refs: dict[str, SecretKeyRef] = Field(default={})
    """Headers whose values are in Secrets, by header name."""
    bearer_token_secret_ref: SecretKeyRef | None = None
    """Sent as `Authorization: Bearer`."""
    ca_secret_ref: CaRef | None = None
    """A private certificate authority to trust."""
    timeout: Duration | None = None
    """How long one request may take. The default is 10s."""


class Destination(HttpOptions):
    model_config = ConfigDict(
        json_schema_extra=rules(
            _needs("alertmanager", "urls"),
            _needs("otlp", "endpoint"),
            _needs("clickhouse", "table"),
            (
                "self.type != 'webhook' || has(self.url) != has(self.urlSecretRef)",
                "a destination of type webhook needs either url or urlSecretRef",
            ),
            *(_only_for(field, "alertmanager") for field in ("urls", "resendInterval", "holdFor")),
            _only_for("endpoint", "otlp"),
            _only_for("table", "clickhouse"),
            *(_only_for(field, "webhook") for field in ("url", "urlSecretRef", "signingSecretRef")),
            *(_only_for(field.alias or "", *_HTTP) for field in HttpOptions.model_fields.values()),
        )
    )

    type: Literal["stdout", "alertmanager", "webhook", "otlp", "clickhouse"]
    """The kind of destination."""
    name: PlainName | None = None
    """Its `destination` label in metrics. The default is its type, numbered from the second of a type."""
    urls: list[Url] | None = Field(default=None, min_length=1, max_length=10)
    """For `alertmanager`: every peer of the cluster."""
    resend_interval: Duration | None = None
    """For `alertmanager`: how often open alerts are sent again. The default is 30s."""
    hold_for: Duration | None = None
    """For `alertmanager`: how long it keeps an alert open when no scheduler resends it. The default is 30m."""
    url: Url | None = None
    """For `webhook`: gets one event a request."""
    url_secret_ref: SecretKeyRef | None = None
    """For `webhook`: a URL that is itself a secret."""
    signing_secret_ref: SecretKeyRef | None = None
    """For `webhook`: signs each request, as Standard Webhooks describes."""
    endpoint: Url | None = None
    """For `otlp`: an OTLP/HTTP base URL."""
    table: str | None = Field(default=None, min_length=1)
    """For `clickhouse`: `name` or `database.name`, in the OpenTelemetry exporter's log layout."""


class Delivery(Model):
    capacity: Count = 10_000
    """How many events may wait for each destination."""
    overflow: Literal["drop_oldest", "drop_newest"] = "drop_oldest"
    """What a full queue drops."""
    retry_for: Duration = "1h"
    """How long an event is retried before it counts as failed."""
    destinations: list[Destination] = Field(default=[Destination(type="stdout")], min_length=1, max_length=16)
    """Each gets every event."""
    external_labels: dict[str, str] = Field(default={})
    """Labels for every alert, which tell this deployment's from another's. A workflow's own label wins."""


class Telemetry(HttpOptions):
    otlp_endpoint: Url | None = None
    """An OTLP/HTTP base URL for run records and spans."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe log lines to write."""
    log_format: Literal["auto", "json", "text"] = "auto"
    """`auto` is JSON lines in a pod."""
