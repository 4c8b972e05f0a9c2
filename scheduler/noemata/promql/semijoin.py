"""In `left and f(metric[6h])`, only the instances that the left side has can matter.

An alert's left side usually has few, so finding them first saves most of the work on the range. The right side is one
function of one metric, because an operator's fault, such as duplicate series, would stay hidden until the alert is due.
An instance that joins the left side between the two queries waits for the next run, as if its sample had come later.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from noemata.promql import windows
from noemata.promql.tree import Aggregation, Binary, Call, Expr, Grouping, Range, Subquery, is_scalar, parts_of
from noemata.support.times import HOUR

MAX_INSTANCES = 1000
# A shorter range costs less than one more query.
LONG_RANGE = 2 * HOUR


@dataclass(frozen=True, slots=True)
class Semijoin:
    # Gives a series for each instance of the left side.
    instances: Expr
    long: Range

    def restricted(self, expr: Expr, instances: frozenset[str]) -> Expr:
        """The whole expression, with its long range read only for these."""
        # Bytes that are not UTF-8 arrive as escapes, which would not match what is stored.
        if any("\\x" in each for each in instances):
            return expr
        selector = replace(self.long.selector, instances=instances)
        return _replaced(expr, self.long, replace(self.long, selector=selector))


def candidates(expr: Expr) -> Iterator[Semijoin]:
    if not isinstance(expr, Binary):
        return
    yield from candidates(expr.left)
    yield from candidates(expr.right)
    if expr.operator != "and" or ("instance" in expr.matching.labels) != expr.matching.keeps:
        return
    if (long := _long_range(expr.right)) and not any(map(_is_costly, parts_of(expr.left))):
        yield Semijoin(Aggregation("max", expr.left, None, Grouping(("instance",), keeps=True)), long)


def _long_range(expr: Expr) -> Range | None:
    """The one whose series are the expression's, label for label."""
    match expr:
        case Binary() if is_scalar(expr.left) or is_scalar(expr.right):
            return _long_range(expr.left if is_scalar(expr.right) else expr.right)
        case Call() if expr.function in windows.FUNCTIONS:
            ranges = (each for each in expr.arguments if isinstance(each, Range) and each.selector.name)
            return next(filter(_is_costly, ranges), None)
    return None


def _is_costly(expr: Expr) -> bool:
    return isinstance(expr, Subquery) or (isinstance(expr, Range) and expr.range >= LONG_RANGE)


def _replaced(expr: Expr, old: Range, new: Range) -> Expr:
    """By identity: an equal range elsewhere needs all of its series."""
    match expr:
        case Binary():
            return replace(expr, left=_replaced(expr.left, old, new), right=_replaced(expr.right, old, new))
        case Call():
            return replace(expr, arguments=tuple(new if each is old else each for each in expr.arguments))
    return expr
