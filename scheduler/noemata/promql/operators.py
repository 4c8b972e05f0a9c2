"""Binary operators.

Two vectors are matched by a GROUP BY over the rows of both. Unlike a JOIN, that shows how many series each side has
in a match, reads each side once, and depends on no setting.
"""

from collections.abc import Sequence

from noemata.promql.tree import NAME, Binary, Grouping
from noemata.promql.vectors import (
    Vector,
    bounded,
    fail_if,
    filtered,
    group_labels,
    keeps_name,
    mapped,
    row,
    select,
    union,
    unique,
    with_labels,
)
from noemata.sql.quoting import literal

COMPARISONS = frozenset({"==", "!=", "<", "<=", ">", ">="})

# Parts of what series match by. It is one tuple, because ClickHouse's planner hashes all the SQL under each key.
_LABELS, _STEP = "s.key.2", "s.key.3"


def of_scalars(operator: str, left: str, right: str) -> str:
    """A comparison gives 0 or 1."""
    if operator in COMPARISONS:
        return f"toFloat64({left} {operator} {right})"
    if operator == "%":
        return bounded(f"if(isInfinite({right}) AND isFinite({left}), {left}, {left} % {right})")
    function = {"^": "pow", "atan2": "atan2"}.get(operator)
    return f"{function}({left}, {right})" if function else f"({left} {operator} {right})"


def with_scalar(expr: Binary, vector: Vector, scalar: str, *, scalar_first: bool) -> Vector:
    left, right = (scalar, "s.value") if scalar_first else ("s.value", scalar)
    if _filters(expr):
        return filtered(vector, [f"{left} {expr.operator} {right}"])
    return mapped(vector, of_scalars(expr.operator, left, right))


def of_sets(operator: str, matching: Grouping | None, sides: Sequence[Vector]) -> Vector:
    """`or` takes any number of sides, and the first that has a match gives its series. None matches names too."""
    series = "(s.name, s.labels, s.value, s.side)"
    kept = f"arrayFilter(each -> each.4 = min(s.side), groupArray({series}))"
    condition = {"and": ["min(s.side) < max(s.side)"], "unless": ["max(s.side) = 0"], "or": []}[operator]
    if operator != "or":
        kept = f"groupArrayIf({series}, s.side = 0)"
    matches = select({"step": _STEP, "kept": kept}, _sides(matching, sides), group_by=["s.key"], having=condition)
    sql = select(row(name="each.1", labels="each.2", value="each.3"), matches, unnest={"each": "s.kept"})
    names = {side.name for side in (sides if operator == "or" else sides[:1])}
    return Vector(sql, names.pop() if len(names) == 1 else None)


def of_vectors(expr: Binary, left: Vector, right: Vector) -> Vector:
    swapped = expr.many == "right"
    many, one = (right, left) if swapped else (left, right)
    values = ("s.one_value", "each.3") if swapped else ("each.3", "s.one_value")
    filters = _filters(expr)
    value = values[0] if filters else of_scalars(expr.operator, *values)
    where = [f" {expr.operator} ".join(values)] if filters else []
    name, known = "each.1", many.name
    if not filters or not (expr.many or keeps_name(expr.matching) or _ignores_others(expr.matching)):
        name, known = "''", ""
    if NAME in expr.included and not expr.gives_bool:
        name, known = "s.one_name", one.name
    labels = "s.match_labels"
    if expr.many:
        labels = with_labels("each.2", {each: f"s.one_labels[{literal(each)}]" for each in expr.included})
    matches, series = _matches(expr, many, one)
    sql = select(row(name=name, labels=labels, value=value), matches, unnest={"each": series}, where=where)
    may_collide = bool(expr.included) or (many.name is None and (expr.many or keeps_name(expr.matching)))
    return unique(Vector(sql, known)) if may_collide else Vector(sql, known)


def _matches(expr: Binary, many: Vector, one: Vector) -> tuple[str, str]:
    """A query with a row for each match, and SQL for a row's series on the "many" side, if the other side has one.

    The time to plan a query grows faster than its depth, so these are not one more SELECT.
    """
    columns = {
        "match_labels": _LABELS,
        "step": _STEP,
        "many": f"groupArrayIf((s.name, {'s.labels' if expr.many else '0'}, s.value), s.side = 0)",
        "ones": "countIf(s.side = 1)",
        **{f"one_{column}": f"anyIf(s.{column}, s.side = 1)" for column in ("name", "labels", "value")},
    }
    # Duplicates are an error even where they match nothing, unless the other side is empty.
    columns["any_many"] = "max(notEmpty(many)) OVER (PARTITION BY step)"
    grouped = select(columns, _sides(expr.matching, [many, one]), group_by=["s.key"])
    side, matching = "left" if expr.many == "right" else "right", _described(expr.matching)
    duplicates = f"the {side} side of {expr.operator} has several series that match {matching}"
    checks = [fail_if("s.ones > 1 AND s.any_many", f"{duplicates}; many-to-many matching is not allowed")]
    if not expr.many:
        several = f"the left side of {expr.operator} has several series that match {matching}"
        checks.append(fail_if("s.ones > 0 AND length(s.many) > 1", f"{several}; that needs group_left"))
    # In an expression and not in WHERE, where another condition could keep it from being evaluated.
    return grouped, f"arrayResize(s.many, length(s.many) * ({' AND '.join(checks)}) * s.ones)"


def _sides(matching: Grouping | None, sides: Sequence[Vector]) -> str:
    name = "s.name" if matching is None or keeps_name(matching) else "''"
    key = f"({name}, {group_labels(matching or Grouping())}, step)"
    columns = {"key": key, "name": "s.name", "labels": "s.labels", "value": "s.value"}
    return union(select(columns | {"side": f"toUInt16({index})"}, side.sql) for index, side in enumerate(sides))


def _filters(expr: Binary) -> bool:
    return expr.operator in COMPARISONS and not expr.gives_bool


def _ignores_others(matching: Grouping) -> bool:
    return not matching.keeps and NAME not in matching.labels


def _described(matching: Grouping) -> str:
    if not (matching.keeps or matching.labels):
        return "on all labels"
    return f"{'on' if matching.keeps else 'ignoring'} ({', '.join(matching.labels)})"
