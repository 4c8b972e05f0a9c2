"""Summaries, labels and attributes: Jinja templates, cut down so that none can run long or reach anything."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sized
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache, wraps
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

MAX_TEMPLATE_CHARACTERS = 16 * 1024
MAX_OUTPUT_CHARACTERS = 16 * 1024
# In one rendering. Larger than the output, so that a long log line can still be tidied and cut.
MAX_FILTERED_LENGTH = 1024 * 1024
# In one rendering, counting a value each time that it is used. It bounds what operators and methods can build.
MAX_USED_LENGTH = 16 * 1024 * 1024
MAX_LOOP_ITEMS = 1000

_FILTERS = (
    "abs capitalize d default dictsort e escape filesizeformat first float format int items join last length list "
    "lower max min replace reverse round sort string sum title tojson trim truncate unique upper urlencode"
)
_METHODS = frozenset({"endswith", "get", "items", "keys", "lower", "split", "startswith", "strip", "upper", "values"})
_STATEMENTS = (nodes.Output, nodes.If, nodes.For)
_WIDE_FIELD = re.compile(r"%[^a-zA-Z%]*(\d{4}|\*)|%\(")
# These take no longer for a long text, or hardly.
_QUICK_FILTERS = frozenset({"d", "default", "first", "last", "length", "replace", "trim", "truncate"})


class TextError(ValueError):
    """A template that cannot be parsed or rendered."""


@dataclass(slots=True)
class _Work:
    """Of one rendering."""

    is_late: Callable[[], bool]
    filtered: int = 0
    used: int = 0


_work: ContextVar[_Work] = ContextVar("work")


def _use(value: Any) -> Any:
    work = _work.get()
    if work.is_late():
        raise TextError('the run had no time left to render it; make the template lighter, or raise "timeout"')
    work.used += _length(value)
    if work.used > MAX_USED_LENGTH:
        raise TextError(f"it handles more than the limit of {MAX_USED_LENGTH:,} characters")
    return value


def _length(value: object) -> int:
    return len(value) if isinstance(value, str) else len(str(value)) if isinstance(value, list | tuple | dict) else 1


def _spend(size: int) -> None:
    work = _work.get()
    work.filtered += size + 1
    if work.filtered > MAX_FILTERED_LENGTH:
        raise TextError(f"its filters handle more than the limit of {MAX_FILTERED_LENGTH:,} characters and items")


def _check_format(text: object) -> None:
    if _WIDE_FIELD.search(str(text)):
        raise TextError("a % format may have no names, and no width or precision over 999")


def _check_filter(name: str, arguments: list[Any]) -> None:
    """Refuses, before it is built, a result that would be many times the size of its input."""
    subject, *rest = (
        item for item in arguments if not isinstance(item, nodes.EvalContext | jinja2.Environment | Context)
    )
    if name not in _QUICK_FILTERS and isinstance(subject, Sized) and len(subject) > MAX_FILTERED_LENGTH:
        _spend(len(subject))
    if name == "sum" and any(isinstance(item, list | tuple) for item in rest):
        raise TextError("sum adds only numbers")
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


def _few(items: Any) -> Iterator[Any]:
    listed = list(items)
    if len(listed) > MAX_LOOP_ITEMS:
        raise TextError(f"it loops over more than the limit of {MAX_LOOP_ITEMS:,} items")
    return map(_use, listed)


class _Metering(NodeTransformer):
    """Passes each loop through `_few`, and each value that is looked up through `_use`."""

    def visit(self, node: nodes.Node, *arguments: Any, **named: Any) -> nodes.Node:
        self.generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = _filtered(node.iter, "_few")
        # Of `a.b`, only what it finds is used.
        if isinstance(node, nodes.Getattr | nodes.Getitem | nodes.Call):
            inner = node.node
            if isinstance(inner, nodes.Filter) and inner.name == "_use" and inner.node and not _reads_all(node):
                node.node = inner.node
            return _filtered(node, "_use")
        return _filtered(node, "_use") if isinstance(node, nodes.Name) and node.ctx == "load" else node


def _reads_all(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Getattr) and node.attr in ("lower", "split", "strip", "upper")


def _filtered(node: nodes.Node, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno, environment=_SANDBOX)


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
_SANDBOX.filters = {name: _bounded(name, _SANDBOX.filters[name]) for name in _FILTERS.split()}
_SANDBOX.filters |= {"_few": _few, "_use": _use}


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


@lru_cache(maxsize=4096)
def names_in(source: str) -> frozenset[str]:
    return frozenset(meta.find_undeclared_variables(_parse(source)) if "{" in source else ())


def render(source: str, context: Mapping[str, Any], is_late: Callable[[], bool] = lambda: False) -> str:
    """It gives up soon after `is_late` turns true."""
    if "{" not in source:
        return source
    parts, size = [], 0
    _work.set(_Work(is_late))
    _use(None)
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
    _Metering().generic_visit(tree)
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
