"""Exponential histograms, which are Prometheus's native ones.

A vector of them has the columns of any other, with the count of observations as `value`, and also `total` and
`buckets`. A bucket is (scale, key, count). Key 0 is the zero bucket. Any other has the sign of its observations, and
its size less `_ORIGIN` is the bucket's index, so that keys sort as observations do. Adding histograms only joins their
arrays, and `_merged` then brings the buckets to the coarsest scale.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from noemata.promql import windows
from noemata.promql.sources import DELTA, Source
from noemata.promql.tree import Grouping
from noemata.promql.vectors import Columns, Vector, fail_if, group_labels, outside_0_to_1, row, select, unnamed
from noemata.promql.windows import Windows

_ORIGIN = 2**40
# Prometheus keeps no finer one.
_MAX_SCALE = 8


def _side(side: str, sign: str) -> str:
    counts = f"{side}BucketCounts"
    key = f"{sign}toInt64({_ORIGIN - 1} + toInt64({side}Offset) + n)"
    return f"arrayMap((c, n) -> (toInt32(Scale), {key}, toFloat64(c)), {counts}, arrayEnumerate({counts}))"


_ZERO = "[(toInt32(Scale), toInt64(0), toFloat64(ZeroCount))]"
SOURCE = Source(
    "exponential_histogram",
    "Count",
    delta=DELTA,
    details=("Sum", f"arrayConcat({_side('Negative', '-')}, {_ZERO}, {_side('Positive', '')})", "StartTimeUnix"),
)
# For what asks only whether a series is there.
PRESENCE = Source("exponential_histogram", "Count")
_TOTALS, _BUCKETS, _STARTS = (f"tupleElement(s.samples, {n})" for n in (3, 4, 5))


@dataclass(frozen=True, slots=True)
class Histograms:
    sql: str
    # As in `Vector`.
    name: str | None = ""


def columns(
    *,
    name: str = "s.name",
    labels: str = "s.labels",
    count: str = "s.value",
    total: str = "s.total",
    buckets: str = "s.buckets",
) -> Columns:
    return row(name=name, labels=labels, value=count) | {"total": total, "buckets": buckets}


def latest(w: Windows) -> Histograms:
    outputs = columns(count=w.last(), total=w.last(_TOTALS), buckets=w.last(_BUCKETS))
    return Histograms(w.select(outputs, windows.is_live(w, len(SOURCE.details))), w.series.name)


def increase(w: Windows, *, per_second: bool) -> Histograms:
    """The last sample less the first, and the sample before each reset. For deltas, every sample."""
    counts, starts = windows.VALUES, _STARTS
    # A start time that follows the point before it marks a restart, even if the count has already caught up.
    reset = "c < old OR (start > old_start AND toUnixTimestamp64Milli(toDateTime64(start, 3)) >= old_time)"
    arrays = [counts, windows.previous(counts), starts, windows.previous(starts), windows.previous(windows.TIMES)]
    resets = w.array(f"arrayMap((c, old, start, old_start, old_time) -> {reset}, {', '.join(arrays)})")

    def before_resets(array: str, aggregate: str, neutral: str) -> str:
        items = f"arrayMap((item, reset) -> if(reset, item, {neutral}), {windows.previous(array)}, {resets})"
        return w.reduce(aggregate, items, skip=1)

    def change(array: str) -> str:
        running = f"{w.last(array)} - {w.first(array)} + {before_resets(array, 'sum', '0')}"
        return w.let(f"if(s.delta, {w.reduce('sum', array)}, {running})")

    less_first = f"arrayMap(b -> (b.1, b.2, -b.3), {w.first(_BUCKETS)})"
    running = f"arrayConcat({w.last(_BUCKETS)}, {less_first}, {before_resets(_BUCKETS, 'groupArrayArray', '[]')})"
    deltas = w.reduce("groupArrayArray", f"arrayMap(b -> arrayResize(b, length(b) * s.delta), {_BUCKETS})")
    count, total = change(counts), change(_TOTALS)
    outputs = columns(name="''", count=count, total=total, buckets=f"if(s.delta, {deltas}, {running})")
    factor = windows.extrapolation(w, count, per_second=per_second)
    # Whole counts are subtracted first, so that a bucket that did not change is exactly empty.
    changes = _merged(w.select({**outputs, "factor": factor}, windows.has_change(w)), "factor")
    buckets = "arrayMap((k, c) -> (s.scale, k, c * s.factor), s.keys, s.counts)"
    return Histograms(select(columns(count="s.value * s.factor", total="s.total * s.factor", buckets=buckets), changes))


def summed(histograms: Histograms, grouping: Grouping) -> Histograms:
    outputs = columns(
        name="''",
        labels=group_labels(grouping),
        count="sum(s.value)",
        total="sum(s.total)",
        buckets="groupArrayArray(s.buckets)",
    )
    return Histograms(select(outputs, histograms.sql, group_by=["labels", "step"]))


def refused(histograms: Histograms) -> Histograms:
    """Fails if there is any."""
    check = fail_if("s.value >= 0", "only rate, increase and sum work on an exponential histogram")
    return Histograms(select(columns(), histograms.sql, where=[check]))


def _merged(histograms: str, *others: str) -> str:
    """In place of `buckets`, it has the `keys` and `counts` of those that are not empty, in order, at one `scale`."""
    kept = row() | {name: f"s.{name}" for name in ("total", *others)}
    scale = f"toInt32(arrayMin(arrayPushBack(tupleElement(s.buckets, 1), {_MAX_SCALE})))"
    key = f"sign(b.2) * ({_ORIGIN} + toInt64(floor((toInt64(abs(b.2)) - {_ORIGIN}) / exp2(b.1 - scale))))"
    sums = f"arrayReduce('sumMap', [arrayMap(b -> {key}, s.buckets)], [tupleElement(s.buckets, 3)])"
    return select(kept | {"scale": scale, "keys": "_sums.1", "counts": "_sums.2"}, histograms, define={"_sums": sums})


def _within(key: str, part: str) -> str:
    """The value that `part` of a bucket's observations are under. They are taken to be even on a logarithmic scale."""
    return f"sign({key}) * exp2((toInt64(abs({key})) - {_ORIGIN} + if({key} < 0, 1 - {part}, {part})) / exp2(s.scale))"


def _count_under(value: str) -> str:
    above_start = f"greatest(0, least(1, log2(abs({value})) * exp2(s.scale) - (toInt64(abs(k)) - {_ORIGIN})))"
    part = (
        f"multiIf(k = 0, toFloat64({value} > 0), k > 0, if({value} > 0, {above_start}, 0), "
        f"if({value} < 0, 1 - {above_start}, 1))"
    )
    return f"arraySum((k, c) -> c * {part}, s.keys, s.counts)"


_VARIANCE = f"arraySum((k, c) -> c * pow({_within('k', '0.5')} - s.total / s.value, 2), s.keys, s.counts) / s.value"
_QUANTILE = {
    "_rank": "_a * arraySum(s.counts)",
    "_until": "arrayCumSum(s.counts)",
    "_n": "arrayFirstIndex(c -> c >= least(_rank, _until[-1]), _until)",
    "_part": "(_rank - (_until[_n] - s.counts[_n])) / s.counts[_n]",
}
# `_a` and `_b` are the scalar arguments.
_VALUES = {
    "histogram_count": "s.value",
    "histogram_sum": "s.total",
    "histogram_avg": "s.total / s.value",
    "histogram_stdvar": _VARIANCE,
    "histogram_stddev": f"sqrt({_VARIANCE})",
    "histogram_quantile": f"multiIf({outside_0_to_1('_a')}, empty(s.keys), nan, {_within('s.keys[_n]', '_part')})",
    "histogram_fraction": (
        "multiIf(s.value = 0 OR isNaN(_a) OR isNaN(_b), nan, _a >= _b, 0, "
        f"({_count_under('_b')} - {_count_under('_a')}) / s.value)"
    ),
}
FUNCTIONS = frozenset(_VALUES)


def apply(function: str, histograms: Histograms, scalars: Sequence[str]) -> Vector:
    define = dict(zip(("_a", "_b"), scalars, strict=False))
    if function == "histogram_quantile":
        define |= _QUANTILE
    return unnamed(
        select(row(name="''", value=_VALUES[function]), _merged(histograms.sql), define=define), histograms.name
    )
