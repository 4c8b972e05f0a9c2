"""Functions of the samples in a range, for every step of a grid at once.

A series' samples are one array, and each step's range is a slice of it. `arrayReduceInRanges` aggregates all the
slices in one pass. A lambda that indexed the array would have ClickHouse copy it for each step.
"""

from collections.abc import Callable, Sequence

from noemata.promql.grid import Grid
from noemata.promql.tables import Series
from noemata.promql.vectors import Columns, Vector, number, quantile, row, select, unnamed
from noemata.support.times import SECOND, Millis

TIMES = "tupleElement(s.samples, 1)"
VALUES = "tupleElement(s.samples, 2)"
# Scaling by a power of two is exact, and keeps a sum of huge values finite.
SCALE = number(2.0**64)


class Windows:
    """Builds a query over the ranges of length `length` that end at the instants of `ends`.

    The series have no samples outside of these ranges. It has three SELECTs: of arrays for a series, of aggregates for
    a series and step, and of the result. In one, ClickHouse would plan an alias again at each use.
    """

    def __init__(self, series: Series, ends: Grid, length: Millis) -> None:
        self.series, self.ends, self.length = series, ends, length
        self.define: dict[str, str] = {}
        self._arrays: dict[str, str] = {}
        self._aggregates: dict[str, str] = {}
        self._aliases: dict[str, str] = {}
        if ends.is_instant:
            self.size = self._aggregate("length(s.samples)")
            return
        self._arrays = {"before": self._count_until(ends.first - length), "until": self._count_until(ends.first)}
        self.size = self._aggregate("arrayMap((b, u) -> u - b, s.before, s.until)")

    def _count_until(self, first: Millis) -> str:
        """For each step, how many samples are no later than `first` plus that many intervals."""
        interval = self.ends.interval
        steps = f"arrayMap(t -> intDiv(greatest(t - ({first - interval + 1}), 0), {interval}), {TIMES})"
        return f"CAST(arrayCumSum(arrayReduce('countResample(0, {self.ends.count}, 1)', {steps})), 'Array(Int64)')"

    def let(self, sql: str) -> str:
        """A name for a part of the result that is used several times."""
        return self._named(sql, self.define)

    def array(self, sql: str) -> str:
        """The same for an array with an item for each sample."""
        return f"s.{self._named(sql, self._arrays)}"

    def _aggregate(self, sql: str) -> str:
        """At one instant `sql` is the value, and otherwise an array of each step's."""
        return f"s.{self._named(sql, self._aggregates)}"

    def _named(self, sql: str, among: dict[str, str]) -> str:
        name = self._aliases.setdefault(sql, f"_w{len(self._aliases)}")
        among[name] = sql
        return name

    def reduce(self, aggregate: str, array: str = VALUES, *, skip: int = 0) -> str:
        """Over a range's items of an array with one for each sample, apart from the first `skip`."""
        if self.ends.is_instant:
            return self._aggregate(
                f"arrayReduce('{aggregate}', {f'arraySlice({array}, {skip + 1})' if skip else array})"
            )
        return self._of_slices(aggregate, f"b + {skip + 1}", f"greatest(u - b - {skip}, 0)", array)

    def first(self, array: str = VALUES) -> str:
        return (
            self._aggregate(f"{array}[1]") if self.ends.is_instant else self._of_slices("any", "b + 1", "u > b", array)
        )

    def last(self, array: str = VALUES) -> str:
        return self._aggregate(f"{array}[-1]") if self.ends.is_instant else self._of_slices("any", "u", "u > b", array)

    def _of_slices(self, aggregate: str, start: str, length: str, array: str) -> str:
        slices = f"arrayMap((b, u) -> ({start}, toUInt64({length})), s.before, s.until)"
        return self._aggregate(f"arrayReduceInRanges('{aggregate}', {slices}, {array})")

    def all(self, array: str = VALUES) -> str:
        return self._aggregate(array) if self.ends.is_instant else self.reduce("groupArray", array)

    def sum_of_pairs(self, term: str) -> str:
        """`term` sees each value as `v`, and the one before it as `u`."""
        return self.reduce("sum", f"arrayMap((u, v) -> toFloat64({term}), {previous(VALUES)}, {VALUES})", skip=1)

    def select(self, columns: Columns, *conditions: str) -> str:
        kept = {name: f"s.{name}" for name in ("name", "labels", "delta")}
        series = self.series.sql
        if self._arrays:
            series = select(kept | {"samples": "s.samples"} | self._arrays, series)
        if self.ends.is_instant:
            steps = select(kept | {"step": self.ends.each_step} | self._aggregates, series)
        else:
            arrays = {"step": self.ends.steps} | self._aggregates
            steps = select(kept | {name: name for name in arrays}, series, unnest=arrays)
        return select(columns, steps, define=self.define, where=[f"{self.size} > 0", *conditions])

    def vector(self, value: str, *conditions: str, keeps_name: bool = False) -> Vector:
        if keeps_name:
            return Vector(self.select(row(value=value), *conditions), self.series.name)
        return unnamed(self.select(row(name="''", value=f"toFloat64({value})"), *conditions), self.series.name)


def previous(array: str) -> str:
    """Each item's predecessor. The first has a placeholder."""
    return f"arrayShiftRight({array}, 1)"


def is_live(w: Windows, details: int = 0) -> str:
    """Whether the latest sample is not a staleness marker."""
    return f"NOT {w.last(f'tupleElement(s.samples, {3 + details})')}"


def latest(w: Windows) -> Vector:
    """An instant selector."""
    return w.vector(w.last(), is_live(w), keeps_name=True)


def latest_time(w: Windows) -> Vector:
    return w.vector(f"{w.last(TIMES)} / 1000", is_live(w))


def extrapolation(w: Windows, increase: str | None, *, per_second: bool) -> str:
    """What a change between the first and last samples is multiplied by to cover the range.

    A series that starts or ends inside the range is extended by half an interval. A counter, for which `increase` is
    given, is not extended to before it would have been 0. Deltas cover the range as they are.
    """
    first, last, end = w.first(TIMES), w.last(TIMES), w.ends.time
    sampled = w.let(f"({last} - {first}) / 1000")
    interval = w.let(f"{sampled} / ({w.size} - 1)")
    gaps = (w.let(f"({first} - ({end} - {w.length})) / 1000"), w.let(f"({end} - {last}) / 1000"))
    before, after = (f"if({gap} >= {interval} * 1.1, {interval} / 2, {gap})" for gap in gaps)
    if increase:
        to_zero, before = w.let(f"{sampled} * ({w.first()} / {increase})"), w.let(before)
        before = f"if({increase} > 0 AND {w.first()} >= 0 AND {to_zero} < {before}, {to_zero}, {before})"
    factor = f"if(s.delta, 1, ({sampled} + {before} + {after}) / {sampled})"
    return f"({factor} / {number(w.length / SECOND)})" if per_second else factor


def has_change(w: Windows) -> str:
    return f"{w.size} > 1 OR s.delta"


def _change(w: Windows, *, counter: bool, per_second: bool = False) -> Vector:
    resets = f" + {w.sum_of_pairs('if(v < u, u, 0)')}" if counter else ""
    change = w.let(f"if(s.delta, {w.reduce('sum')}, {w.last()} - {w.first()}{resets})")
    factor = extrapolation(w, change if counter else None, per_second=per_second)
    return w.vector(f"{change} * {factor}", has_change(w))


def _last_change(w: Windows, *, rate: bool) -> Vector:
    last, before = w.last(), w.last(previous(VALUES))
    if not rate:
        return w.vector(f"if(s.delta, {last}, {last} - {before})", f"{w.size} > 1")
    seconds = f"(({w.last(TIMES)} - {w.last(previous(TIMES))}) / 1000)"
    return w.vector(
        f"if(s.delta OR {last} < {before}, {last}, {last} - {before}) / {seconds}", f"{w.size} > 1", f"{seconds} > 0"
    )


def _sum(w: Windows) -> Vector:
    # Compensation turns an infinite sum into NaN.
    return w.vector(f"if(isFinite({w.reduce('sum')}), {w.reduce('sumKahan')}, {w.reduce('sum')})")


def _average(w: Windows) -> Vector:
    total, scaled = w.reduce("sumKahan"), w.reduce("sum", f"arrayMap(p -> p.2 / {SCALE}, s.samples)")
    return w.vector(f"if(isFinite({total}), {total} / {w.size}, {scaled} / {w.size} * {SCALE})")


def _extreme(w: Windows, aggregate: str, neutral: str) -> Vector:
    """NaN counts only when there is nothing else."""
    numbers = w.reduce("max", "arrayMap(p -> NOT isNaN(p.2), s.samples)")
    extreme = w.reduce(aggregate, f"arrayMap(p -> if(isNaN(p.2), {neutral}, p.2), s.samples)")
    return w.vector(f"if({numbers}, {extreme}, nan)")


def _line(w: Windows, origin: str) -> tuple[str, str]:
    """The slope of the least-squares line, and its value at the instant `origin`."""
    ys, n = w.all(), w.size
    xs = w.let(f"arrayMap(t -> (t - {origin}) / 1000, {w.all(TIMES)})")
    products = (f"arrayMap((x, y) -> x * y, {xs}, {ys})", f"arrayMap(x -> x * x, {xs})")
    x, y, xy, xx = (w.let(f"arrayReduce('sumKahan', {array})") for array in (xs, ys, *products))
    flat = w.let(f"length(arrayCompact({ys})) = 1 AND isFinite({ys}[1])")
    slope = w.let(f"if({flat}, 0, ({xy} - {x} * {y} / {n}) / ({xx} - {x} * {x} / {n}))")
    return slope, f"if({flat}, {ys}[1], {y} / {n} - {slope} * {x} / {n})"


def _prediction(w: Windows, now: Grid, seconds: str) -> Vector:
    slope, intercept = _line(w, now.time)
    return w.vector(f"{slope} * {seconds} + {intercept}", f"{w.size} > 1")


def _quantile(w: Windows, fraction: str) -> Vector:
    define, value = quantile(fraction, w.all())
    w.define |= define
    return w.vector(value)


_PLAIN: dict[str, Callable[[Windows], Vector]] = {
    "rate": lambda w: _change(w, counter=True, per_second=True),
    "increase": lambda w: _change(w, counter=True),
    "delta": lambda w: _change(w, counter=False),
    "irate": lambda w: _last_change(w, rate=True),
    "idelta": lambda w: _last_change(w, rate=False),
    "deriv": lambda w: w.vector(_line(w, w.first(TIMES))[0], f"{w.size} > 1"),
    "resets": lambda w: w.vector(f"if(s.delta, 0, {w.sum_of_pairs('v < u')})"),
    "changes": lambda w: w.vector(w.sum_of_pairs("if(s.delta, v != 0, v != u AND NOT (isNaN(v) AND isNaN(u)))")),
    "sum_over_time": _sum,
    "avg_over_time": _average,
    "min_over_time": lambda w: _extreme(w, "min", "inf"),
    "max_over_time": lambda w: _extreme(w, "max", "-inf"),
    "count_over_time": lambda w: w.vector(w.size),
    "present_over_time": lambda w: w.vector("1"),
    "first_over_time": lambda w: w.vector(w.first(), keeps_name=True),
    "last_over_time": lambda w: w.vector(w.last(), keeps_name=True),
    "stdvar_over_time": lambda w: w.vector(w.reduce("varPopStable")),
    "stddev_over_time": lambda w: w.vector(w.reduce("stddevPopStable")),
}
FUNCTIONS = frozenset({*_PLAIN, "predict_linear", "quantile_over_time"})


def apply(function: str, w: Windows, now: Grid, scalars: Sequence[str]) -> Vector:
    """`now` has the instants of evaluation, before any `offset` or `@`."""
    if function == "predict_linear":
        return _prediction(w, now, *scalars)
    if function == "quantile_over_time":
        return _quantile(w, *scalars)
    return _PLAIN[function](w)


def sampled(vector: Vector, grid: Grid) -> Series:
    """A subquery's samples."""
    samples = f"arraySort(p -> p.1, arrayZip(groupArray({grid.time}), groupArray(s.value)))"
    columns = {"name": "s.name", "labels": "s.labels", "delta": "toUInt8(0)", "samples": samples}
    return Series(select(columns, vector.sql, group_by=["name", "labels"]), vector.name)
