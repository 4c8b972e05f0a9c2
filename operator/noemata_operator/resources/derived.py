"""Gives a resource's models the fields of the scheduler's config, so that a plain field is written only there.

A field is plain unless it holds a secret or a path, which a resource takes from a Secret instead. The scheduler's own
validators are left behind: the operator runs them on the config that it renders.
"""

from collections.abc import Callable, Collection
from functools import reduce
from operator import or_
from pathlib import Path
from types import GenericAlias, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import pydantic
from annotated_types import BaseMetadata
from pydantic import Field, SecretStr, create_model
from pydantic.fields import FieldInfo

from noemata.config import fields as config
from noemata.support import times
from noemata_operator.resources.fields import ByteSize, Duration, Model, PlainName, Url

Derived = TypeVar("Derived", bound=Model)
Fields = dict[str, tuple[Any, Any]]

# The API server cannot run a validator, so these types are said again in its terms.
_RESTATED = ((times.Duration, Duration), (config.HttpUrl, Url), (config.PlainName, PlainName))
_FROM_A_SECRET = (SecretStr, Path, config.SecretSource)
_models: dict[type[config.Section], type[Model]] = {}


def derived_from(
    section: type[config.Section], without: Collection[str] = ()
) -> Callable[[type[Derived]], type[Derived]]:
    """The class itself declares only the fields that differ, or that the operator reads."""

    def derive(model: type[Derived]) -> type[Derived]:
        _models[section] = derived = with_fields(plain_fields(section, [*without, *model.model_fields]))(model)
        return derived

    return derive


def with_fields(fields: Fields) -> Callable[[type[Derived]], type[Derived]]:
    """Adds those that the class does not declare."""

    def extend(model: type[Derived]) -> type[Derived]:
        added: dict[str, Any] = {key: field for key, field in fields.items() if key not in model.model_fields}
        return create_model(model.__name__, __base__=model, __module__=model.__module__, **added)

    return extend


def plain_fields(section: type[config.Section], without: Collection[str] = ()) -> Fields:
    """By their keys in `noemata.json`."""
    fields: Fields = {}
    for name, field in section.model_fields.items():
        key = field.alias or name
        if key in without or _needs_a_secret(field.annotation):
            continue
        kind, default, about = _restated(field.rebuild_annotation()), field.get_default(), field.description
        if field.default_factory:
            default = field.get_default(call_default_factory=True, validated_data={})
        if isinstance(default, config.Section):
            default, about = _model_of(type(default))(), about or type(default).__doc__
        fields[key] = kind, Field(default=default, description=about)
    return fields


def _model_of(section: type[config.Section]) -> type[Model]:
    return _models.get(section) or derived_from(section)(create_model(section.__name__, __base__=Model))


def _needs_a_secret(kind: Any) -> bool:
    return kind in _FROM_A_SECRET or any(map(_needs_a_secret, get_args(kind)))


def _restated(kind: Any) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        base, *marks = parts
        for written, restated in _RESTATED:
            if all(mark in marks for mark in get_args(written)[1:]):
                return restated
        bounds = [mark for mark in marks if isinstance(mark, BaseMetadata | FieldInfo)]
        return Annotated[_restated(base), *bounds] if bounds and base is not pydantic.ByteSize else _restated(base)
    if origin in (Union, UnionType):
        return reduce(or_, map(_restated, parts))
    if origin in (list, dict):
        return GenericAlias(origin, tuple(map(_restated, parts)))
    if isinstance(kind, type) and issubclass(kind, config.Section):
        return _model_of(kind)
    return ByteSize if kind is pydantic.ByteSize else kind
