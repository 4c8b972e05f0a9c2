"""Field types that the resources share. A docstring under a field becomes its description in the CRD."""

import hashlib
import json
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema
from pydantic.alias_generators import to_camel

from noemata.config.fields import NAME_PATTERN
from noemata.support.times import DURATION_PATTERN

GROUP = "noemata.io"
VERSION = "v1alpha1"
Json = dict[str, Any]


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
    )

    def document(self) -> Json:
        """Without defaults, so that a later release's new fields change no digest and so restart nothing."""
        return self.model_dump(mode="json", exclude_defaults=True)


def digest(*parts: object) -> str:
    text = json.dumps(parts, sort_keys=True, default=lambda model: model.document())
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def rules(*pairs: tuple[str, str]) -> Json:
    """CEL rules that the API server checks, each with its message."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in pairs]}


# Passed on to Kubernetes, which checks it when the pod is made.
Opaque = Annotated[Json, WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})]
ObjectName = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)]
NamespaceName = Annotated[str, Field(pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", max_length=63)]
SecretKey = Annotated[str, Field(pattern=r"^[-._a-zA-Z0-9]+$", max_length=253)]
PlainName = Annotated[str, Field(pattern=NAME_PATTERN, max_length=63)]
Count = Annotated[int, Field(ge=1)]
Duration = Annotated[
    str,
    Field(
        max_length=40,
        json_schema_extra=rules(
            (
                f"self.matches('{DURATION_PATTERN}') && self.matches('[1-9]')",
                'write a duration above zero, such as "500ms", "90s" or "1h30m"',
            )
        ),
    ),
]
Url = Annotated[
    str,
    Field(
        max_length=2048,
        json_schema_extra=rules(
            (
                "self.matches('^https?://[^/@ ]+(/.*)?$')",
                "write a URL that starts with http:// or https://, and keep credentials in a Secret",
            )
        ),
    ),
]
Quantity = Annotated[
    int | str,
    WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": r"^[0-9]*\.?[0-9]+([KMGTPE]i|[mkMGTPE])?$"}),
]
ByteSize = Annotated[
    int | str,
    WithJsonSchema({"x-kubernetes-int-or-string": True, "pattern": r"^[0-9]*\.?[0-9]+ ?([KMGTP]i?B|B)?$"}),
]


class NameRef(Model):
    name: ObjectName
    """Its name, in this namespace."""


class SecretKeyRef(Model):
    name: ObjectName
    """A Secret in this namespace."""
    key: SecretKey
    """The key that holds the value."""


class CaRef(Model):
    name: ObjectName
    """A Secret in this namespace."""
    key: SecretKey = "ca.crt"
    """The key that holds the certificates, in PEM."""


class CaConfigMapRef(Model):
    name: ObjectName
    """A ConfigMap in this namespace."""
    key: SecretKey = "ca.crt"
    """The key that holds the certificates, in PEM."""


ONE_AUTHORITY = (
    "!has(self.caConfigMapRef) || !has(self.caSecretRef)",
    "give caSecretRef or caConfigMapRef, and not both",
)


class TlsRefs(Model):
    model_config = ConfigDict(json_schema_extra=rules(ONE_AUTHORITY))

    ca_secret_ref: CaRef | None = None
    """A private certificate authority to trust."""
    ca_config_map_ref: CaConfigMapRef | None = None
    """The same, from a ConfigMap."""
    cert_secret_ref: NameRef | None = None
    """A Secret with a client certificate, under `tls.crt` and `tls.key`."""


class LoginRef(Model):
    name: ObjectName
    """A Secret in this namespace."""
    username_key: SecretKey = "username"
    """The key that holds the user's name."""
    password_key: SecretKey = "password"
    """The key that holds the password."""
