"""Field types that several config sections share."""

import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator

from noemata.support.errors import UsageError

NAME_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9_-]{0,62}$"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True, use_attribute_docstrings=True)


def _http_url(text: str) -> str:
    try:
        parts = urlsplit(text)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        # Its own message quotes a part of the URL, which may be a password.
        usable = False
    if not usable:
        raise ValueError("write a URL that starts with http:// or https:// and names a host and, if needed, a port")
    if parts.username is not None:
        raise ValueError("a URL is logged, so it may not hold credentials; give them in their own fields")
    return text


def _plain_name(text: str) -> str:
    if not re.fullmatch(NAME_PATTERN, text):
        raise ValueError("use 1 to 63 letters, digits, _ or -")
    return text


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("workspace", Path())
    return folder / path.expanduser()


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("write a whole number")
    return value


def _spelt_out(value: object) -> object:
    return json.dumps(value) if isinstance(value, int | float) else value


def duration_field(default: str) -> Any:
    """A positive duration, whose default is written as users write it."""
    return Field(default=default, gt=0)


HttpUrl = Annotated[str, AfterValidator(_http_url)]
# These become table names, Keeper paths and folder names.
PlainName = Annotated[str, AfterValidator(_plain_name)]
LocalPath = Annotated[Path, AfterValidator(_beside_config)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_not_boolean)]
# Text, for which a number, true or false may be written without quotes.
AS_TEXT = BeforeValidator(_spelt_out, json_schema_input_type=str | float | bool)
Words = Annotated[str, AS_TEXT]


class TlsOptions(Section):
    ca_file: LocalPath | None = None
    """A private certificate authority to trust, in PEM."""
    cert_file: LocalPath | None = None
    """A client certificate, in PEM."""
    key_file: LocalPath | None = None
    """The client certificate's key, in PEM, unless `cert_file` holds it too."""

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("key_file is set, so cert_file must be too")
        return self


class SecretSource(Section):
    """Where a secret is, for places in lists, which the environment cannot override."""

    env: str | None = None
    """The name of an environment variable."""
    file: LocalPath | None = None
    """A file, which is read again at each use so that it can be rotated."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.env is None) == (self.file is None):
            raise ValueError('give either "env" or "file"')
        return self

    def read(self) -> str:
        try:
            text = self.file.read_text("utf-8-sig") if self.file else os.environ[str(self.env)]
        except KeyError:
            raise UsageError(f"the environment variable {self.env} is not set") from None
        except (OSError, UnicodeDecodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
            raise UsageError(f"cannot read the secret in {self.file}: {cause}") from None
        return text.strip()


def revealed(value: str | SecretSource) -> str:
    return value if isinstance(value, str) else value.read()
