"""Where a deployment sends events and telemetry."""

from collections.abc import Iterator
from typing import Literal, get_args

from pydantic import ConfigDict, Field
from pydantic.alias_generators import to_camel

from noemata.config import delivery as config
from noemata_operator.resources.derived import Fields, derived_from, plain_fields, with_fields
from noemata_operator.resources.fields import ONE_AUTHORITY, Duration, Model, Opaque, SecretKeyRef, TlsRefs, Url, rules

# A CRD has no unions, so one model has every type's fields, and rules say which belong together.
_TYPES = {get_args(each.model_fields["type"].annotation)[0]: each for each in get_args(get_args(config.Destination)[0])}
_HTTP = [name for name, section in _TYPES.items() if issubclass(section, config.HttpOptions)]
_OWN_FIELDS = {
    name: plain_fields(
        section, without=["type", *config.BaseDestination.model_fields, *config.HttpOptions.model_fields]
    )
    for name, section in _TYPES.items()
}


def _all_optional() -> Fields:
    """The API server would put a default on destinations of every type, so a default is only described."""
    fields = plain_fields(config.BaseDestination)
    for own in _OWN_FIELDS.values():
        for key, (kind, field) in own.items():
            default = "" if field.is_required() or field.default is None else f" The default is {field.default}."
            about = f"For `{'` and `'.join(_types_with(key))}`. {field.description}{default}"
            fields[key] = kind | None, Field(default=None, description=about)
    return fields


def _types_with(key: str) -> list[str]:
    return [name for name, own in _OWN_FIELDS.items() if key in own]


def _only_for(field: str, *types: str) -> tuple[str, str]:
    return f"!has(self.{field}) || self.type in {list(types)}", f"{field} belongs only to type {' or '.join(types)}"


def _rules_of_types() -> Iterator[tuple[str, str]]:
    for name, own in _OWN_FIELDS.items():
        for field in (to_camel(key) for key, (_, info) in own.items() if info.is_required()):
            yield f"self.type != '{name}' || has(self.{field})", f"a destination of type {name} needs {field}"
    for key in dict.fromkeys(key for own in _OWN_FIELDS.values() for key in own):
        yield _only_for(to_camel(key), *_types_with(key))


@derived_from(config.HttpOptions)
class HttpOptions(TlsRefs):
    headers: dict[str, str] = Field(default={})
    """Headers for every request. A secret one goes in `headerSecretRefs`."""
    header_secret_refs: dict[str, SecretKeyRef] = Field(default={})
    """Headers whose values are in Secrets, by header name."""
    bearer_token_secret_ref: SecretKeyRef | None = None
    """Sent as `Authorization: Bearer`."""
    timeout: Duration | None = None
    """How long one request may take. The default is 10s."""


@with_fields(_all_optional())
class Destination(HttpOptions):
    model_config = ConfigDict(
        json_schema_extra=rules(
            *_rules_of_types(),
            ONE_AUTHORITY,
            (
                "self.type != 'webhook' || has(self.url) != has(self.urlSecretRef)",
                "a destination of type webhook needs either url or urlSecretRef",
            ),
            *(_only_for(field, "webhook") for field in ("url", "urlSecretRef", "signingSecretRef", "bodySecretRefs")),
            *(_only_for(field.alias or "", *_HTTP) for field in HttpOptions.model_fields.values()),
        )
    )

    type: Literal["stdout", "alertmanager", "webhook", "otlp", "clickhouse"]
    """The kind of destination."""
    urls: list[Url] | None = Field(default=None, min_length=1, max_length=10)
    """For `alertmanager`. Every peer of the cluster."""
    url: Url | None = None
    """For `webhook`. Gets one event a request."""
    url_secret_ref: SecretKeyRef | None = None
    """For `webhook`. A URL that is itself a secret."""
    signing_secret_ref: SecretKeyRef | None = None
    """For `webhook`. Signs each request, as Standard Webhooks describes."""
    body: Opaque | None = None
    """For `webhook`. The JSON to post in place of the event. Each text in it is a template over the event."""
    body_secret_refs: dict[str, SecretKeyRef] | None = None
    """For `webhook`. More top-level fields of `body`, whose values are in Secrets, such as PagerDuty's routing_key."""


@derived_from(config.DeliveryConfig)
class Delivery(Model):
    destinations: list[Destination] = Field(default=[Destination(type="stdout")], min_length=1, max_length=16)
    """Each gets every event."""


@derived_from(config.TelemetryConfig)
class Telemetry(HttpOptions):
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe log lines to write."""
    log_format: Literal["auto", "json", "text"] = "auto"
    """`auto` is JSON lines in a pod."""
