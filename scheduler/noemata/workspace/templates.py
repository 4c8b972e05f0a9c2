"""Expands a definition's `use` into the template's workflow."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from noemata.detectors.fields import Argument
from noemata.support.copies import TooLargeError, count_bytes, count_copy, counting_copies
from noemata.support.jsonfile import Location, did_you_mean, field_path
from noemata.workspace.definition_model import Template
from noemata.workspace.documents import Document
from noemata.workspace.names import TEMPLATES, canonical
from noemata.workspace.problems import InvalidError, Problem, invalid, parse_model
from noemata.workspace.routes import meanings, rooted

PARAM = "@param"
# What a place in an object or a list counts as. A template's own text is shared by its users, and is not counted.
_BYTES_OF_A_VALUE = 16


@dataclass(frozen=True, slots=True)
class Expansion:
    ref: str
    definition: dict[str, Any]
    arguments: dict[str, Any]
    local: bool

    @property
    def stem(self) -> str:
        return canonical(self.ref.partition("#")[0]).removesuffix(TEMPLATES)


class Templates:
    def __init__(self, documents: Mapping[str, Document], home: str = "") -> None:
        self._home = home
        self._documents = {path: document for path, document in documents.items() if path.endswith(TEMPLATES)}
        self._templates: dict[str, Template | InvalidError] = {}
        self._sizes: dict[str, int] = {}
        self.problems: list[Problem] = []
        for path, document in self._documents.items():
            self.problems += document.problems
            for key, written in document.content.items():
                try:
                    self._templates[f"{path}#{key}"] = _parse(written, document.source_of(key), key)
                    self._sizes[f"{path}#{key}"] = _BYTES_OF_A_VALUE * _values_in(written)
                except InvalidError as error:
                    self._templates[f"{path}#{key}"] = document.located(error)
                    self.problems += error.problems

    @counting_copies()
    def expand(self, written: Mapping[str, Any], path: str, key: str, folder: str) -> Expansion:
        use, given = written["use"], written.get("with", {})
        if not isinstance(use, str) or "#" not in use:
            raise invalid(path, f"{key}.use", 'write a template\'s ref, such as "@frames/common.templates.yaml#errors"')
        if not isinstance(given, dict):
            raise invalid(path, f"{key}.with", "write an object, in { }")
        if "execute" in written:
            raise invalid(path, key, 'give either "execute" or "use"')
        name, _, template_key = use.partition("#")
        file = self._file(name, folder)
        ref, document = f"{file}#{template_key}", self._documents.get(file)
        template = InvalidError(document.problems) if document and document.problems else self._templates.get(ref)
        if document is None or template is None:
            known = (f"{each.path}#{name}" for each in self._documents.values() for name in each.content)
            meant = f"{rooted(name, folder)}#{template_key}"
            raise invalid(path, f"{key}.use", f"there is no template {meant}{did_you_mean(meant, known)}")
        if isinstance(template, InvalidError):
            raise invalid(path, f"{key}.use", f"the template is invalid: {template.problems[0]}")
        defaults = {
            name: param.default for name, param in template.params.items() if "default" in param.model_fields_set
        }
        arguments = defaults | given
        problems = [
            Problem(path, f"{key}.with.{name}", f"the template has no such param{did_you_mean(name, template.params)}")
            for name in sorted(given.keys() - template.params.keys())
        ]
        missing = sorted(template.params.keys() - arguments.keys())
        problems += (Problem(path, f"{key}.with.{name}", "the template needs this argument") for name in missing)
        if problems:
            raise InvalidError(problems)
        try:
            count_bytes(self._sizes[ref])
            expanded = _filled(template.workflow, arguments)
        except TooLargeError as error:
            raise invalid(path, f"{key}.with", str(error)) from None
        own = {name: value for name, value in written.items() if name not in ("use", "with")}
        return Expansion(
            f"{document.path}#{template_key}", expanded | own, arguments, template_key in document.overrides
        )

    def steps_of(self, written: Any, folder: str) -> tuple[Any, Mapping[str, Any]]:
        """A definition's `execute`, unchecked and with its params still in it, and the arguments that can be found."""
        own = _object(written)
        if "execute" in own or not isinstance(own.get("use"), str):
            return own.get("execute"), {}
        name, _, key = own["use"].partition("#")
        document = self._documents.get(self._file(name, folder))
        template = _object(document and document.content.get(key))
        defaults = {name: _object(param).get("default") for name, param in _object(template.get("params")).items()}
        return _object(template.get("workflow")).get("execute"), defaults | _object(own.get("with"))

    def _file(self, name: str, folder: str) -> str:
        paths = [canonical(path) for path in meanings(name, folder, self._home)]
        return next((path for path in paths if path in self._documents), paths[-1])


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _values_in(value: Any) -> int:
    return 1 + sum(
        map(_values_in, value.values() if isinstance(value, dict) else value if isinstance(value, list) else ())
    )


def _filled(value: Any, arguments: Mapping[str, Any]) -> Any:
    if isinstance(value, dict) and PARAM in value:
        count_copy(argument := arguments[value[PARAM]])
        return _marked(argument)
    if isinstance(value, dict):
        return {key: _filled(item, arguments) for key, item in value.items()}
    return [_filled(item, arguments) for item in value] if isinstance(value, list) else value


def _marked(argument: Any) -> Any:
    """The field that marked text lands in keeps it from being code."""
    if isinstance(argument, dict | list):
        count_bytes(_BYTES_OF_A_VALUE * len(argument))
    if isinstance(argument, dict):
        return {key: _marked(item) for key, item in argument.items()}
    if isinstance(argument, list):
        return [_marked(item) for item in argument]
    return Argument(argument) if isinstance(argument, str) else argument


def _parse(written: Any, path: str, key: str) -> Template:
    template = parse_model(Template, written, path, (key,))
    problems = _unknown_params(template.workflow, template, path, (key, "workflow"))
    if "use" in template.workflow or PARAM in template.workflow:
        problems.append(Problem(path, f"{key}.workflow", "a template has its own steps, and cannot use another"))
    if problems:
        raise InvalidError(problems)
    return template


def _unknown_params(value: Any, template: Template, path: str, at: Location) -> list[Problem]:
    if isinstance(value, dict) and PARAM in value:
        name = value[PARAM]
        if len(value) > 1 or not isinstance(name, str):
            return [Problem(path, field_path(at), f'write {{"{PARAM}": "name"}}, with nothing beside it')]
        if name not in template.params:
            return [Problem(path, field_path(at), f'there is no param "{name}"{did_you_mean(name, template.params)}')]
        return []
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [problem for key, item in items for problem in _unknown_params(item, template, path, (*at, key))]
