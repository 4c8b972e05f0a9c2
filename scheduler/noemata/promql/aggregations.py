"""Aggregation operators."""

from noemata.promql.tree import NAME, Grouping
from noemata.promql.vectors import (
    Columns,
    Vector,
    fail_if,
    float_text,
    group_labels,
    keeps_name,
    quantile,
    row,
    select,
    with_labels,
)
from noemata.promql.windows import SCALE

# Rows come in any order, and the same samples should give the same sum. With the largest first, they cancel exactly.
_SUMS = {
    "_values": "arraySort(v -> (-abs(v), v), groupArray(s.value))",
    "_sum": "arrayReduce('sumKahan', _values)",
}
_NUMBERS = "countIf(NOT isNaN(s.value)) > 0"
_VALUES = {
    "sum": "if(isFinite(_sum), _sum, arraySum(_values))",
    "avg": f"if(isFinite(_sum), _sum / count(), arraySum(v -> v / {SCALE}, _values) / count() * {SCALE})",
    "min": f"if({_NUMBERS}, minIf(s.value, NOT isNaN(s.value)), nan)",
    "max": f"if({_NUMBERS}, maxIf(s.value, NOT isNaN(s.value)), nan)",
    "count": "toFloat64(count())",
    "group": "1.0",
    "stdvar": "arrayReduce('varPopStable', _values)",
    "stddev": "arrayReduce('stddevPopStable', _values)",
}
PLAIN = frozenset(_VALUES)


def plain(operator: str, vector: Vector, grouping: Grouping) -> Vector:
    value = _VALUES[operator]
    return _grouped(vector, grouping, _SUMS if "_values" in value else {}, value)


def quantiles(vector: Vector, grouping: Grouping, fraction: str) -> Vector:
    return _grouped(vector, grouping, *quantile(fraction, "groupArray(s.value)"))


def count_values(vector: Vector, grouping: Grouping, label: str) -> Vector:
    text = float_text("s.value")
    columns = row(name=text) if label == NAME else row(labels=with_labels("s.labels", {label: text}))
    if grouping.keeps:
        grouping = Grouping((*grouping.labels, label), keeps=True)
    return plain("count", Vector(select(columns, vector.sql), None), grouping)


def extremes(vector: Vector, grouping: Grouping, count: str, *, top: bool) -> Vector:
    """`topk` and `bottomk`. NaN comes last in both, and labels break ties."""
    group = f"step, {group_labels(grouping)}{', s.name' * keeps_name(grouping)}"
    order = f"isNaN(s.value), s.value{' DESC' * top}, s.name, s.labels"
    ranked = select(row() | {"place": f"row_number() OVER (PARTITION BY {group} ORDER BY {order})"}, vector.sql)
    where = [fail_if("isNaN(_k)", "the number of series to keep is NaN"), "s.place <= _k"]
    return Vector(select(row(), ranked, define={"_k": count}, where=where), vector.name)


def _grouped(vector: Vector, grouping: Grouping, define: Columns, value: str) -> Vector:
    named = keeps_name(grouping)
    columns = row(name="s.name" if named else "''", labels=group_labels(grouping), value=value)
    sql = select(columns, vector.sql, define=define, group_by=["name", "labels", "step"])
    return Vector(sql, vector.name if named else "")
