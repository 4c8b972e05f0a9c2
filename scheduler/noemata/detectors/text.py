"""Summaries, labels and attributes: Jinja templates, cut down so that none can run long or reach anything."""

import json
import re
from collections.abc import Callable, Mapping, Sized
from contextvars import ContextVar
from functools import lru_cache, wraps
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

MAX_TEMPLATE_CHARACTERS = 16 * 1024
MAX_OUTPUT_CHARACTERS = 16 * 1024
# In one rendering. Larger than the output, so that a long log line can still be tidied and cut.
MAX_FILTERED_LENGTH = 1024 * 1024
MAX_LOOP_ITEMS = 1000

_FILTERS = (
    "abs capitalize d default dictsort e escape filesizeformat first float format int items join last length list "
    "lower max min replace reverse round sort string sum title tojson trim truncate unique upper urlencode"
)
_METHODS = frozenset({"endswith", "get", "items", "keys", "lower", "split", "startswith", "strip", "upper", "values"})
_STATEMENTS = (nodes.Output, nodes.If, nodes.For)
_WIDE_FIELD = re.compile(r"%[^a-zA-Z%]*(\d{4}|\*)|%\(")
_work: ContextVar[int] = ContextVar("work")


class TextError(ValueError):
    """A template that cannot be parsed or rendered."""


def _spend(size: int) -> None:
    _work.set(_work.get() + size + 1)
    if _work.get() > MAX_FILTERED_LENGTH:
        raise TextError(f"its filters handle more than the limit of {MAX_FILTERED_LENGTH:,} characters and items")


def _check_format(text: object) -> None:
    if _WIDE_FIELD.search(str(text)):
        raise TextError("a % format may have no names, and no width or precision over 999")


def _check_filter(name: str, arguments: list[Any]) -> None:
    """Refuses, before it is built, a result that would be many times the size of its input."""
    subject, *rest = (
        item for item in arguments if not isinstance(item, nodes.EvalContext | jinja2.Environment | Context)
    )
    if name == "format":
        _check_format(subject)
    elif name == "replace":
        texts = [str(item) for item in rest if isinstance(item, str)] or [""]
        _spend(max(map(str(subject).count, texts[:2])) * max(map(len, texts)))
    elif name == "join" and isinstance(subject, Sized):
        _spend(len(subject) * sum(len(str(item)) for item in rest))
    elif name in ("round", "tojson") and any(isinstance(item, int) and abs(item) > 100 for item in rest):
        raise TextError(f"{name} takes no number over 100")


def _bounded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def checked(*arguments: Any, **named: Any) -> Any:
        _check_filter(name, [*arguments, *named.values()])
        result = function(*arguments, **named)
        _spend(len(result) if isinstance(result, Sized) else 0)
        return result

    return checked


def _few(items: Any) -> list[Any]:
    listed = list(items)
    if len(listed) > MAX_LOOP_ITEMS:
        raise TextError(f"it loops over more than the limit of {MAX_LOOP_ITEMS:,} items")
    return listed


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "%"})

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%" and isinstance(left, str):
            _check_format(left)
        elif not all(isinstance(side, int | float | jinja2.Undefined) for side in (left, right)):
            raise TextError(f"{operator} needs two numbers, but got {left!r:.40} and {right!r:.40}")
        elif operator == "**":
            left = float(left)
        return super().call_binop(context, operator, left, right)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        return super().is_safe_attribute(obj, attr, value) and (attr in _METHODS or not callable(value))

    def wrap_str_format(self, value: Any) -> None:
        """Leaves `str.format` unsafe: its widths have no bound."""


_SANDBOX = _Sandbox(
    undefined=jinja2.StrictUndefined, optimized=False, finalize=lambda item: "" if item is None else item
)
_SANDBOX.globals.clear()
_SANDBOX.filters = {name: _bounded(name, _SANDBOX.filters[name]) for name in _FILTERS.split()} | {"_few": _few}


def plain(text: str) -> str:
    """A template that gives exactly this text."""
    return f"{{{{ {json.dumps(text, ensure_ascii=False)} }}}}" if "{" in text else text


@lru_cache(maxsize=4096)
def check(source: str) -> str:
    """Parsing is quick. Compiling is not, so it waits for the first event."""
    if len(source) > MAX_TEMPLATE_CHARACTERS:
        raise TextError(f"the template is longer than the limit of {MAX_TEMPLATE_CHARACTERS:,} characters")
    if "{" in source:
        _parse(source)
    return source


def names_in(source: str) -> set[str]:
    return meta.find_undeclared_variables(_parse(source))


def render(source: str, context: Mapping[str, Any]) -> str:
    if "{" not in source:
        return source
    parts, size = [], 0
    _work.set(0)
    try:
        for part in _compiled(source).generate(context):
            parts.append(part)
            size += len(part)
            if size > MAX_OUTPUT_CHARACTERS:
                raise TextError(f"its output is longer than the limit of {MAX_OUTPUT_CHARACTERS:,} characters")
        # Half a surrogate pair could not be stored or delivered.
        return "".join(parts).encode(errors="replace").decode()
    except Exception as error:  # An expression can raise anything, and must not stop its event.
        raise TextError(str(error) or type(error).__name__) from None


@lru_cache(maxsize=2048)
def _compiled(source: str) -> jinja2.Template:
    tree = _parse(source)
    for loop in tree.find_all(nodes.For):
        loop.iter = nodes.Filter(loop.iter, "_few", [], [], None, None, lineno=loop.lineno, environment=_SANDBOX)
    return _SANDBOX.from_string(tree)


def _parse(source: str) -> nodes.Template:
    try:
        tree = _SANDBOX.parse(source)
        for node in tree.find_all(nodes.Node):
            _check_node(node)
    except jinja2.TemplateSyntaxError as error:
        raise TextError(f"not a valid template: {error.message}") from None
    except RecursionError:
        raise TextError("the template is nested too deeply") from None
    return tree


def _check_node(node: nodes.Node) -> None:
    if isinstance(node, nodes.Stmt) and not isinstance(node, _STATEMENTS):
        raise TextError("a template may hold only {{ expressions }}, {% if %} and {% for %}")
    if isinstance(node, nodes.For) and (node.recursive or node.find(nodes.For)):
        raise TextError("a loop may not hold another loop")
    if isinstance(node, nodes.Filter) and node.name not in _SANDBOX.filters:
        raise TextError(f'there is no filter "{node.name}"; there are: {_FILTERS.replace(" ", ", ")}')
