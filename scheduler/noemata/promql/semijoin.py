"""In `left and f(metric[6h])`, only the instances that the left side has can matter.

An alert's left side usually has few, so finding them first saves most of the work on the range. The right side is one
function of one metric, so no fault that it would have shown is put off until the alert is due.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from noemata.promql import patterns, windows
from noemata.promql.tree import Aggregation, Binary, Call, Expr, Grouping, Matcher, Range, Subquery, is_scalar, parts_of
from noemata.support.times import HOUR

MAX_INSTANCES = 1000
# A shorter range costs less than one more query.
LONG_RANGE = 2 * HOUR


@dataclass(frozen=True, slots=True)
class Semijoin:
    # Gives a series for each instance of the left side.
    instances: Expr
    long: Range

    def restricted(self, expr: Expr, instances: Iterable[str]) -> Expr:
        """The whole expression, with a matcher on the long range. No pattern lists nothing, so "" is always there."""
        pattern = patterns.listing({"", *instances})
        if pattern is None:
            return expr
        selector = self.long.selector
        matchers = (*selector.matchers, Matcher("instance", pattern, regex=True))
        return _replaced(expr, self.long, replace(self.long, selector=replace(selector, matchers=matchers)))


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
