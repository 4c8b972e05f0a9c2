"""Merges the config file with the environment, and words what is wrong with them."""

import os
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from noemata.config.model import Config
from noemata.support.errors import UsageError
from noemata.support.jsonfile import JsonFileError, did_you_mean, field_path, parse_json

CONFIG_NAME = "noemata.json"
ENV_PREFIX = "NOEMATA_"
MAX_ERRORS = 100


class _Environment(BaseSettings, Config):
    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_nested_delimiter="__")


def load_config(path: Path) -> Config:
    try:
        written = parse_json(path.read_bytes())
    except FileNotFoundError:
        raise UsageError(f"{path} does not exist; run `noemata init`, or name the file with --config") from None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except JsonFileError as error:
        raise UsageError(": ".join(filter(None, (str(path), error.field, str(error))))) from None
    if not isinstance(written, dict):
        raise UsageError(f"{path}: the file must hold a JSON object")
    return config_from(written, path)


def config_from(written: dict[str, Any], path: Path) -> Config:
    """The config that this content would give, if it were saved at the path."""
    try:
        overrides = EnvSettingsSource(_Environment)()
    except SettingsError as error:
        raise UsageError(f"the {ENV_PREFIX}* environment: {error}; a list or a section is written as JSON") from None
    try:
        return Config.model_validate(_merged(written, overrides), context={"workspace": path.absolute().parent})
    except ValidationError as error:
        # Pydantic's own text quotes the input, which may be a password.
        lines = [_word(detail, path) for detail in error.errors()[:MAX_ERRORS]]
        more = error.error_count() - len(lines)
        raise UsageError("\n".join([*lines, f"and {more:,} more"] if more else lines)) from None


def _merged(base: Any, overrides: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    return base | {key: _merged(base.get(key), value) for key, value in overrides.items()}


def _word(detail: ErrorDetails, path: Path) -> str:
    location = detail["loc"]
    message = detail["msg"].removeprefix("Value error, ")
    if detail["type"] == "extra_forbidden":
        message = "unknown key" + did_you_mean(str(location[-1]), _keys_at(Config, location[:-1]))
    elif detail["type"] == "model_type":
        message = f"write an object, with any of the keys {', '.join(_keys_at(Config, location))}"
    variable = ENV_PREFIX + "__".join(map(str, location)).upper()
    source = variable if variable in os.environ else str(path)
    return ": ".join(filter(None, (source, field_path(location), message)))


def _keys_at(annotation: Any, location: tuple[str | int, ...]) -> list[str]:
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return [key for inner in get_args(annotation) for key in _keys_at(inner, location)]
    tag = annotation.model_fields.get("type")
    if tag and location[-1:] != get_args(tag.annotation):
        return []
    for index, part in enumerate(location):
        if part in annotation.model_fields:
            return _keys_at(annotation.model_fields[str(part)].annotation, location[index + 1 :])
    return [field.alias or name for name, field in annotation.model_fields.items()]
