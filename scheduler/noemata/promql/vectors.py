"""What a compiled expression is, and the pieces of SQL that every kind of expression needs.

An instant vector is a SELECT with a row for each series and step. Its columns are `name`, `labels`, `step` and `value`.
`labels` is a sorted Map with no name and no empty value, so equal label sets are equal values. A scalar is an
expression that may use `step`.

Each SELECT calls its source `s` and writes `s.value`, because a bare name would mean its own output of that name.
To compare the equalities in an AND, ClickHouse's planner hashes all the SQL under them, so the usual paths have none.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from noemata.promql import patterns
from noemata.promql.errors import PromqlError
from noemata.promql.grid import Grid
from noemata.promql.tree import NAME, Grouping, Matcher
from noemata.sql.quoting import literal

MAX_SQL_CHARACTERS = 2_000_000
LABELS_TYPE = "Map(String, String)"
NO_LABELS = f"CAST(map(), '{LABELS_TYPE}')"
# Starts the message of each error that the data, and not the SQL, causes.
FAULT = "PromQL: "
SAME_LABELS = "the result has several series with the same labels"
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")

Columns = Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Vector:
    sql: str
    # The name that all of its series have, which may be empty. None if they may differ.
    name: str | None = ""


def select(
    columns: Columns,
    source: str | None = None,
    *,
    define: Columns | None = None,
    unnest: Columns | None = None,
    where: Sequence[str] = (),
    group_by: Sequence[str] = (),
    having: Sequence[str] = (),
    table: str | None = None,
) -> str:
    """It reads the query `source`, or `table`. The arrays of `unnest` have one length, and give a row an item."""
    clauses = {
        "WITH": _aliased(define or {}),
        "SELECT": _aliased(columns),
        "FROM": f"(\n{source}\n) AS s" if source else table and f"{table} AS s",
        "ARRAY JOIN": _aliased(unnest or {}),
        "WHERE": " AND ".join(f"({condition})" for condition in where),
        "GROUP BY": ", ".join(group_by),
        "HAVING": " AND ".join(f"({condition})" for condition in having),
    }
    return bounded("\n".join(f"{keyword} {text}" for keyword, text in clauses.items() if text))


def _aliased(columns: Columns) -> str:
    return ", ".join(name if text == name else f"{text} AS {name}" for name, text in columns.items())


def bounded(sql: str) -> str:
    if len(sql) > MAX_SQL_CHARACTERS:
        raise PromqlError(
            f"with its recording rules, it takes over the limit of {MAX_SQL_CHARACTERS:,} characters of SQL"
        )
    return sql


def union(queries: Iterable[str]) -> str:
    return "\nUNION ALL\n".join(queries)


def row(*, name: str = "s.name", labels: str = "s.labels", value: str = "s.value") -> dict[str, str]:
    return {"name": name, "labels": labels, "step": "step", "value": value}


def number(value: float) -> str:
    return f"({value!r})" if math.copysign(1, value) < 0 else repr(value)


def strings(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(literal, texts))}]"


def fail_if(condition: str, message: str) -> str:
    """A condition that holds, unless it fails the query."""
    return f"(NOT throwIf({condition}, {literal(FAULT + message)}))"


def constant(scalar: str, grid: Grid) -> Vector:
    steps = select({"step": grid.each_step})
    return Vector(select(row(name="''", labels=NO_LABELS, value=scalar), steps))


def nothing() -> Vector:
    return Vector(select(row(), constant("0.0", Grid(0)).sql, where=["0"]))


def unique(vector: Vector, *, name: str = "s.name", labels: str = "s.labels") -> Vector:
    """For a step that may have made two label sets equal."""
    check = fail_if("count() > 1", SAME_LABELS)
    columns = row(name=name, labels=labels, value="any(s.value)")
    sql = select(columns, vector.sql, group_by=["name", "labels", "step"], having=[check])
    return Vector(sql, vector.name)


def unnamed(sql: str, name: str | None) -> Vector:
    """`sql` has dropped `name`, which may have been all that told two series apart."""
    return unique(Vector(sql)) if name is None else Vector(sql)


def mapped(vector: Vector, value: str, *, define: Columns | None = None, where: Sequence[str] = ()) -> Vector:
    return unnamed(select(row(name="''", value=value), vector.sql, define=define, where=where), vector.name)


def filtered(vector: Vector, conditions: Sequence[str]) -> Vector:
    return Vector(select(row(), vector.sql, where=conditions), vector.name) if conditions else vector


def label(name: str) -> str:
    return "s.name" if name == NAME else f"s.labels[{literal(name)}]"


def accepted(matcher: Matcher, text: str) -> str:
    if matcher.regex:
        return f"{'NOT ' * matcher.negated}match({text}, {literal(patterns.anchored(matcher.value))})"
    return f"{text} {'!=' if matcher.negated else '='} {literal(matcher.value)}"


def has_label(matcher: Matcher, is_bound: str = "1") -> str:
    """`is_bound` says whether an `le` or a `quantile` may have been written from a number."""
    text = label(matcher.label)
    if matcher.label not in ("le", "quantile"):
        return accepted(matcher, text)
    # Rules spell a bound either way: Prometheus 3 scrapes le="1" as "1.0".
    positive = replace(matcher, negated=False)
    if matcher.regex:
        longer = f"concat({text}, '.0')"
        respelled = f"match({text}, '^-?[0-9]+$') AND {accepted(positive, longer)}"
    elif _NUMBER.fullmatch(matcher.value):
        # And a large or small one with an exponent, such as "1.048576e+06".
        respelled = f"ifNull(toFloat64OrNull({text}) = toFloat64({literal(matcher.value)}), 0)"
    else:
        return accepted(matcher, text)
    either = f"{accepted(positive, text)} OR {is_bound} AND {respelled}"
    return f"NOT ({either})" if matcher.negated else either


def only(labels: str, names: Iterable[str]) -> str:
    listed = [name for name in names if name != NAME]
    return f"mapFilter((k, v) -> k IN {strings(listed)}, {labels})" if listed else NO_LABELS


def without(labels: str, names: Iterable[str]) -> str:
    listed = [name for name in names if name != NAME]
    return f"mapFilter((k, v) -> k NOT IN {strings(listed)}, {labels})" if listed else labels


def not_empty(values: Columns) -> str:
    pairs = ", ".join(f"{literal(name)}, {value}" for name, value in values.items())
    return f"mapFilter((k, v) -> v != '', CAST(map({pairs}), '{LABELS_TYPE}'))"


def with_labels(labels: str, values: Columns) -> str:
    """An empty value takes its label away."""
    values = {name: value for name, value in values.items() if name != NAME}
    return f"mapSort(mapConcat({without(labels, values)}, {not_empty(values)}))" if values else labels


def group_labels(grouping: Grouping) -> str:
    return (only if grouping.keeps else without)("s.labels", grouping.labels)


def keeps_name(grouping: Grouping) -> bool:
    return grouping.keeps and NAME in grouping.labels


def float_text(value: str) -> str:
    """As Go writes a float into a label: the fewest digits that give it back, and never an exponent."""
    text = f"toString({value})"
    digits = f"replaceRegexpAll({text}, '[-.]|e.*', '')"
    exponent = f"toInt32OrZero(extract({text}, 'e(.*)'))"
    zeros = f"repeat('0', toUInt32(abs({exponent})))"
    plain = (
        f"if({exponent} < 0, concat('0.', substring({zeros}, 2), {digits}), "
        f"substring(concat({digits}, {zeros}), 1, {exponent} + 1))"
    )
    return (
        f"multiIf(isNaN({value}), 'NaN', {value} = inf, '+Inf', {value} = -inf, '-Inf', "
        f"position({text}, 'e') = 0, {text}, concat(if({value} < 0, '-', ''), {plain}))"
    )


def quantile(fraction: str, values: str) -> tuple[Columns, str]:
    """Definitions, and the value that uses them. NaN sorts first."""
    define = {
        "_q": fraction,
        "_sorted": f"arraySort(v -> (NOT isNaN(v), v), {values})",
        "_rank": "if(_q >= 0 AND _q <= 1, _q, 0) * (length(_sorted) - 1)",
        "_below": "toInt64(floor(_rank)) + 1",
        "_weight": "_rank - floor(_rank)",
    }
    between = "_sorted[_below] * (1 - _weight) + _sorted[least(_below + 1, toInt64(length(_sorted)))] * _weight"
    return define, f"multiIf({outside_0_to_1('_q')}, {between})"


def outside_0_to_1(fraction: str) -> str:
    """The first cases of a multiIf that gives a quantile."""
    return f"isNaN({fraction}), nan, {fraction} < 0, -inf, {fraction} > 1, inf"
