"""Walks an expression, and gives one query that evaluates it at every instant of a grid."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from noemata.promql import aggregations, buckets, exponential, functions, operators, vectors, windows
from noemata.promql.errors import PromqlError, SelectsAlertsError
from noemata.promql.exponential import Histograms
from noemata.promql.grid import Grid
from noemata.promql.parsing import parse
from noemata.promql.recording import NO_RECORDINGS, Recording, Recordings
from noemata.promql.sources import FLOATS, Span
from noemata.promql.tables import Series, Tables
from noemata.promql.tree import (
    NAME,
    SET_OPERATORS,
    Aggregation,
    Binary,
    Call,
    Expr,
    Number,
    Range,
    Selector,
    Shift,
    String,
    Subquery,
    is_scalar,
    selectors_in,
)
from noemata.promql.vectors import Vector, select, union
from noemata.promql.windows import Windows
from noemata.sql.quoting import literal
from noemata.support.times import Millis

Result = TypeVar("Result")

MAX_SELECTORS = 250
MAX_RECORDING_DEPTH = 20
_WRITTEN_BY_PROMETHEUS = ("ALERTS", "ALERTS_FOR_STATE")


@dataclass(slots=True)
class Reads:
    """What a query takes from the tables."""

    selectors: list[Selector] = field(default_factory=list)
    recordings: list[Recording] = field(default_factory=list)
    # No sample at or before this matters.
    after: Millis | None = None


@dataclass(frozen=True, slots=True)
class Compiled:
    # The columns are `name`, `labels`, `step` and `value`. A scalar is a series with no labels.
    sql: str
    reads: Reads


def compile_query(expr: Expr, grid: Grid, tables: Tables, recordings: Recordings = NO_RECORDINGS) -> Compiled:
    reads = Reads()
    try:
        return Compiled(_Compiler(tables, recordings, reads, grid, grid).vector(expr).sql, reads)
    except RecursionError:
        raise PromqlError("with its recording rules, the expression is nested too deeply") from None


@dataclass(frozen=True, slots=True)
class _Compiler:
    tables: Tables
    recordings: Recordings
    reads: Reads
    grid: Grid
    # That of the rule being compiled. Inside a subquery, `grid` is another.
    rule_grid: Grid
    # The recording rules that are being expanded.
    inside: tuple[Recording, ...] = ()
    # Whether values do not matter, so that an exponential histogram counts like any other series.
    only_presence: bool = False

    def vector(self, expr: Expr) -> Vector:
        if is_scalar(expr):
            return vectors.constant(self.scalar(expr), self.grid)
        match expr:
            case Selector():
                return self._selected(expr, windows.latest, lambda recorded, _: recorded)
            case Binary():
                return self._binary(expr)
            case Aggregation():
                return self._aggregation(expr)
            case Call():
                return self._call(expr)
        kind = "text" if isinstance(expr, String) else "a range of samples; put it in a function, such as rate"
        raise PromqlError(f"the expression must give an instant vector or a scalar, but it gives {kind}")

    def scalar(self, expr: Expr | None) -> str:
        match expr:
            case Number():
                return vectors.number(expr.value)
            case Binary():
                return operators.of_scalars(expr.operator, self.scalar(expr.left), self.scalar(expr.right))
            case Call("pi"):
                return vectors.number(math.pi)
            case Call("time"):
                return f"({self.grid.time} / 1000)"
            case Call("scalar", [inner]):
                return functions.as_scalar(self.vector(inner), self.grid)
        raise _unsupported(expr)

    def _binary(self, expr: Binary) -> Vector:
        if expr.operator in SET_OPERATORS:
            return operators.of_sets(expr.operator, expr.matching, [self.vector(side) for side in _sides(expr)])
        if is_scalar(expr.left):
            return operators.with_scalar(expr, self.vector(expr.right), self.scalar(expr.left), scalar_first=True)
        if is_scalar(expr.right):
            return operators.with_scalar(expr, self.vector(expr.left), self.scalar(expr.right), scalar_first=False)
        return operators.of_vectors(expr, self.vector(expr.left), self.vector(expr.right))

    def _aggregation(self, expr: Aggregation) -> Vector:
        operator, grouping, parameter = expr.operator, expr.grouping, expr.parameter
        if operator in aggregations.PLAIN:
            inner = self._for_presence(expr.inner) if operator in ("count", "group") or self.only_presence else self
            return aggregations.plain(operator, inner.vector(expr.inner), grouping)
        if operator == "quantile":
            return aggregations.quantiles(self.vector(expr.inner), grouping, self.scalar(parameter))
        if operator in ("topk", "bottomk"):
            if isinstance(parameter, Number) and math.isnan(parameter.value):
                raise PromqlError(f"{operator} cannot keep NaN series")
            return aggregations.extremes(
                self.vector(expr.inner), grouping, self.scalar(parameter), top=operator == "topk"
            )
        if operator == "count_values" and isinstance(parameter, String):
            return aggregations.count_values(self.vector(expr.inner), grouping, functions.target_label(parameter.value))
        raise _unsupported(expr)

    def _call(self, expr: Call) -> Vector:
        function, grid = expr.function, self.grid
        texts = [each.value for each in expr.arguments if isinstance(each, String)]
        scalars = [self.scalar(each) for each in expr.arguments if is_scalar(each)]
        # With none, `vector` is of its scalar, and a function of dates is of the time.
        default = expr.arguments[0] if expr.arguments else Call("time", ())
        main = next((each for each in expr.arguments if not (isinstance(each, String) or is_scalar(each))), default)
        if function in ("count_over_time", "present_over_time"):
            return self._for_presence(main)._of_range(function, main, scalars)
        if function in windows.FUNCTIONS:
            return self._of_range(function, main, scalars)
        if function in exponential.FUNCTIONS:
            return self._of_histograms(function, main, scalars)
        if function in functions.MATH:
            return functions.of_values(function, self.vector(main), scalars)
        if function in functions.CALENDAR:
            return functions.of_dates(function, self.vector(main))
        match function:
            case "vector":
                return vectors.constant(scalars[0], grid)
            case "sort" | "sort_desc":
                return self.vector(main)
            case "absent":
                return functions.absent(self._for_presence(main).vector(main), main, grid)
            case "absent_over_time":
                return functions.absent(self._for_presence(main)._of_range("last_over_time", main, []), main, grid)
            case "timestamp" if isinstance(main, Selector):
                return self._for_presence(main)._selected(main, windows.latest_time, _time_of)
            case "timestamp":
                return _time_of(self.vector(main), grid)
            case "label_replace":
                return functions.label_replace(self.vector(main), *texts)
            case "label_join":
                return functions.label_join(self.vector(main), *texts)
        raise _unsupported(expr)

    def _for_presence(self, expr: Expr) -> "_Compiler":
        """For an argument whose values are not used."""
        is_rate = isinstance(expr, Call) and expr.function in ("rate", "increase")
        read = expr.arguments[0] if isinstance(expr, Call) and is_rate else expr
        is_sum = isinstance(expr, Aggregation) and expr.operator in ("sum", "avg")
        return replace(self, only_presence=is_sum or isinstance(read, Selector | Range))

    def _selected(
        self, selector: Selector, of_stored: Callable[[Windows], Vector], of_recorded: Callable[[Vector, Grid], Vector]
    ) -> Vector:
        ends, rules = self._shifted(selector.shift), self._rules(selector)
        parts = [of_recorded(self._recorded(rule, selector, ends), ends) for rule in rules]
        if len(parts) > 1:
            parts = [vectors.unique(_together(parts))]
        if stored := self._stored(
            selector, rules, Span(ends.first - self.tables.lookback, ends.last, with_markers=True)
        ):
            parts.append(of_stored(Windows(stored, ends, self.tables.lookback)))
        return _first_of(parts)

    def _of_range(self, function: str, expr: Expr, scalars: Sequence[str]) -> Vector:
        def applied(series: Series | None, ends: Grid, length: Millis) -> list[Vector]:
            return [windows.apply(function, Windows(series, ends, length), self.grid, scalars)] if series else []

        if isinstance(expr, Subquery):
            ends = self._shifted(expr.shift)
            inner = ends.subquery(expr.range, expr.step)
            # With no steps it is compiled all the same, so that what is refused does not depend on the time.
            vector = replace(self, grid=inner or ends).vector(expr.inner)
            return _first_of(applied(windows.sampled(vector, inner) if inner else None, ends, expr.range))
        assert isinstance(expr, Range)
        selector, parts = expr.selector, []
        ends, rules = self._shifted(selector.shift), self._rules(selector)
        for rule in rules:
            inner = ends.subquery(expr.range, rule.interval)
            vector = self._recorded(rule, selector, inner or ends)
            parts += applied(windows.sampled(vector, inner) if inner else None, ends, expr.range)
        if len(parts) > 1:
            parts = [vectors.unique(_together(parts))]
        stored = self._stored(selector, rules, Span(ends.first - expr.range, ends.last))
        return _first_of([*parts, *applied(stored, ends, expr.range)])

    def _of_histograms(self, function: str, expr: Expr, scalars: Sequence[str]) -> Vector:
        parts = [exponential.apply(function, each, scalars) for each in self._exponential(expr)]
        if function == "histogram_quantile":
            parts.append(buckets.quantile(self.vector(expr), *scalars))
        elif function == "histogram_fraction":
            parts.append(buckets.fraction_between(self.vector(expr), *scalars))
        else:
            # Only for what it refuses: these functions leave out floats.
            replace(self, reads=Reads()).vector(expr)
        return vectors.unique(_together(parts)) if len(parts) > 1 else _first_of(parts)

    def _exponential(self, expr: Expr) -> list[Histograms]:
        """The exponential histograms that an expression gives. Where they cannot be followed, any fails the query."""
        match expr:
            case Selector():
                ends = self._shifted(expr.shift)
                found = [each for rule in self._rules(expr) for each in self._recorded_histograms(rule, expr, ends)]
                stored = self._histograms(expr, Span(ends.first - self.tables.lookback, ends.last, with_markers=True))
                return [*found, exponential.latest(Windows(stored, ends, self.tables.lookback))] if stored else found
            case Call("rate" | "increase", [Range(selector, length)]) if not self._rules(selector):
                ends = self._shifted(selector.shift)
                stored = self._histograms(selector, Span(ends.first - length, ends.last))
                per_second = expr.function == "rate"
                return [exponential.increase(Windows(stored, ends, length), per_second=per_second)] if stored else []
            case Aggregation("sum"):
                parts = self._exponential(expr.inner)
                return (
                    [exponential.summed(Histograms(union(each.sql for each in parts)), expr.grouping)] if parts else []
                )
        return [exponential.refused(each) for selector in selectors_in(expr) for each in self._exponential(selector)]

    def _histograms(self, selector: Selector, span: Span) -> Series | None:
        if (selector.name or "").endswith("_bucket") or (":" in (selector.name or "") and self._rules(selector)):
            return None
        self._note(selector, span)
        return self.tables.series(selector, span, [exponential.SOURCE])

    def _recorded_histograms(self, rule: Recording, selector: Selector, grid: Grid) -> Iterator[Histograms]:
        labels = vectors.with_labels("s.labels", {name: literal(value) for name, value in rule.labels.items()})
        for each in self._expanded(rule, grid, _Compiler._exponential):
            sql = select(exponential.columns(name=literal(rule.name), labels=labels), each.sql)
            yield Histograms(select(exponential.columns(), sql, where=_conditions(selector, rule)), rule.name)

    def _stored(self, selector: Selector, rules: Sequence[Recording], span: Span) -> Series | None:
        if selector.name in _WRITTEN_BY_PROMETHEUS:
            raise SelectsAlertsError(str(selector.name))
        # Colons are reserved for recording rules. A rule with another name may add to what an exporter sends.
        if rules and ":" in (selector.name or "") and selector.name not in self.recordings.stored:
            return None
        self._note(selector, span)
        return self.tables.series(selector, span, (*FLOATS, exponential.PRESENCE) if self.only_presence else FLOATS)

    def _note(self, selector: Selector, span: Span) -> None:
        reads = self.reads
        reads.selectors.append(selector)
        reads.after = span.after if reads.after is None else min(reads.after, span.after)

    def _rules(self, selector: Selector) -> list[Recording]:
        if len(self.reads.selectors) + len(self.reads.recordings) > MAX_SELECTORS:
            raise PromqlError(f"with its recording rules, it has over the limit of {MAX_SELECTORS} selectors")
        return self.recordings.selected_by(selector)

    def _recorded(self, rule: Recording, selector: Selector, grid: Grid) -> Vector:
        vector = self._expanded(rule, grid, _Compiler.vector)
        labels = vectors.with_labels("s.labels", {name: literal(value) for name, value in rule.labels.items()})
        name = literal(rule.name)
        if rule.labels or vector.name is None:
            sql = vectors.unique(vector, name=name, labels=labels).sql
        else:
            sql = select(vectors.row(name=name), vector.sql)
        return vectors.filtered(Vector(sql, rule.name), _conditions(selector, rule))

    def _expanded(self, rule: Recording, grid: Grid, walk: Callable[["_Compiler", Expr], Result]) -> Result:
        if rule in self.inside:
            raise PromqlError(f"it selects {rule.name}, and a rule that depends on its own results is not supported")
        if rule.is_broken:
            raise PromqlError(f"the recording rule {rule.name} of {rule.path} has an error")
        if len(self.inside) == MAX_RECORDING_DEPTH:
            raise PromqlError(f"recording rules are nested deeper than the limit of {MAX_RECORDING_DEPTH}")
        self.reads.recordings.append(rule)
        try:
            inner, expr = replace(self, grid=grid, rule_grid=grid, inside=(*self.inside, rule)), parse(rule.expr)
            return walk(inner._for_presence(expr) if self.only_presence else inner, expr)
        except PromqlError as error:
            if not str(error).startswith("in the recording rule "):
                error.args = (f"in the recording rule {rule.name}{f' of {rule.path}' * bool(rule.path)}: {error}",)
            raise

    def _shifted(self, shift: Shift) -> Grid:
        grid, at = self.grid, shift.at
        if at == "query":
            if grid is not self.rule_grid and not self.rule_grid.is_instant:
                raise PromqlError("@ start() and @ end() inside a subquery are supported only at one instant at a time")
            at = None if grid is self.rule_grid else self.rule_grid.first
        if isinstance(at, int):
            return Grid(at - shift.offset, 0, grid.count)
        return Grid(grid.first - shift.offset, grid.interval, grid.count)


def _sides(expr: Binary) -> list[Expr]:
    """A chain of `or` becomes one step, and so does not nest."""
    left = expr.left
    if isinstance(left, Binary) and left.operator == expr.operator == "or" and left.matching == expr.matching:
        return [*_sides(left), expr.right]
    return [left, expr.right]


def _conditions(selector: Selector, rule: Recording) -> list[str]:
    """The rule was chosen by its name and its own labels, so only the other matchers are left."""
    return [vectors.has_label(each) for each in selector.matchers if each.label not in (NAME, *rule.labels)]


def _time_of(vector: Vector, grid: Grid) -> Vector:
    return vectors.mapped(vector, f"{grid.time} / 1000")


def _together(parts: Sequence[Vector]) -> Vector:
    names = {part.name for part in parts}
    return Vector(union(part.sql for part in parts), names.pop() if len(names) == 1 else None)


def _first_of(parts: Sequence[Vector]) -> Vector:
    """A series that several have is taken from the first."""
    if len(parts) < 2:
        return parts[0] if parts else vectors.nothing()
    return operators.of_sets("or", None, parts)


def _unsupported(expr: Expr | None) -> PromqlError:
    name = expr.function if isinstance(expr, Call) else expr.operator if isinstance(expr, Aggregation) else "this"
    return PromqlError(f"{name} is experimental in Prometheus, and is not supported")
