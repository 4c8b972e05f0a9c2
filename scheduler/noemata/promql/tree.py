"""A PromQL expression, parsed. Instants and durations are milliseconds, and label names are translated."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from noemata.promql import patterns
from noemata.support.times import Millis

NAME = "__name__"
SET_OPERATORS = frozenset({"and", "or", "unless"})


@dataclass(frozen=True, slots=True)
class Number:
    value: float


@dataclass(frozen=True, slots=True)
class String:
    value: str


@dataclass(frozen=True, slots=True)
class Matcher:
    label: str
    value: str
    regex: bool = False
    negated: bool = False

    @property
    def is_equality(self) -> bool:
        return not (self.regex or self.negated)

    def accepts(self, text: str) -> bool:
        return (patterns.matches(self.value, text) if self.regex else self.value == text) != self.negated


@dataclass(frozen=True, slots=True)
class Shift:
    offset: Millis = 0
    # "query" stands for start() and end(), which are the same instant in a rule.
    at: Millis | Literal["query"] | None = None


@dataclass(frozen=True, slots=True)
class Selector:
    matchers: tuple[Matcher, ...]
    shift: Shift = Shift()
    # If set, the series of other instances do not matter, and may be left out.
    instances: frozenset[str] | None = None

    @property
    def name(self) -> str | None:
        return next((each.value for each in self.matchers if each.label == NAME and each.is_equality), None)

    def accepts(self, label: str, text: str) -> bool:
        return all(each.accepts(text) for each in self.matchers if each.label == label)


@dataclass(frozen=True, slots=True)
class Range:
    selector: Selector
    range: Millis


@dataclass(frozen=True, slots=True)
class Subquery:
    inner: "Expr"
    range: Millis
    step: Millis
    shift: Shift


@dataclass(frozen=True, slots=True)
class Grouping:
    """`by` and `on` keep their labels. `without` and `ignoring` keep the others, apart from the name."""

    labels: tuple[str, ...] = ()
    keeps: bool = False


@dataclass(frozen=True, slots=True)
class Call:
    function: str
    arguments: tuple["Expr", ...]


@dataclass(frozen=True, slots=True)
class Aggregation:
    operator: str
    inner: "Expr"
    parameter: "Expr | None"
    grouping: Grouping


@dataclass(frozen=True, slots=True)
class Binary:
    operator: str
    left: "Expr"
    right: "Expr"
    gives_bool: bool = False
    matching: Grouping = Grouping()
    # The side that `group_left` or `group_right` names, and the labels that it takes from the other.
    many: Literal["left", "right"] | None = None
    included: tuple[str, ...] = ()


Expr = Number | String | Selector | Range | Subquery | Call | Aggregation | Binary


def is_scalar(expr: Expr) -> bool:
    if isinstance(expr, Binary):
        return is_scalar(expr.left) and is_scalar(expr.right)
    return isinstance(expr, Number) or (isinstance(expr, Call) and expr.function in ("pi", "scalar", "time"))


def order_of(expr: Expr) -> int:
    """1 if it asks for its series by rising value, -1 if by falling value, and otherwise 0."""
    name = expr.function if isinstance(expr, Call) else expr.operator if isinstance(expr, Aggregation) else ""
    return {"sort": 1, "bottomk": 1, "sort_desc": -1, "topk": -1}.get(name, 0)


def parts_of(expr: Expr | None) -> Iterator[Expr]:
    """It, and every expression inside it."""
    if expr is None:
        return
    yield expr
    match expr:
        case Range():
            yield expr.selector
        case Subquery():
            yield from parts_of(expr.inner)
        case Aggregation():
            yield from parts_of(expr.inner)
            yield from parts_of(expr.parameter)
        case Call():
            for argument in expr.arguments:
                yield from parts_of(argument)
        case Binary():
            yield from parts_of(expr.left)
            yield from parts_of(expr.right)


def selectors_in(expr: Expr | None) -> Iterator[Selector]:
    return (each for each in parts_of(expr) if isinstance(each, Selector))
