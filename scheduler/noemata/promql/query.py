"""An expression with its recording rules, as what a detector reads."""

import json
from collections.abc import Container, Mapping
from copy import copy
from typing import Self

from noemata.config.metrics import MetricsConfig
from noemata.promql.compiler import compile_query
from noemata.promql.grid import Grid
from noemata.promql.parsing import parse
from noemata.promql.recording import NO_RECORDINGS, Recordings
from noemata.promql.tables import Place, Tables
from noemata.promql.tree import NAME, Expr
from noemata.promql.vectors import row, select
from noemata.sql.quoting import literal
from noemata.sql.scan import Scan, fingerprint
from noemata.sql.snippets import Snippet
from noemata.sql.view import View
from noemata.support.times import DAY, Millis

SETTINGS: Mapping[str, int | str] = {
    # An `le` label must give the very number that it was written from.
    "precise_float_parsing": 1,
    # A profile must not change what these give over no rows, or for NaN.
    "aggregate_functions_null_for_empty": 0,
    "convert_query_to_cnf": 0,
    # Planning takes most of a small query's time, and these rewrites double it while they find nothing to improve.
    # The oldest supported release does not know the names of the others, so they go by its number.
    "compatibility": "24.8",
    "optimize_aggregators_of_group_by_keys": 0,
    "optimize_arithmetic_operations_in_aggregate_functions": 0,
    "optimize_group_by_function_keys": 0,
    "optimize_injective_functions_in_group_by": 0,
    "compile_aggregate_expressions": 0,
    "compile_expressions": 0,
    "compile_sort_description": 0,
    # Whole Maps are read anyway, and reading a key apart from its Map reads the Map again.
    "optimize_functions_to_subcolumns": 0,
    # Each operator is a few nested SELECTs.
    "max_subquery_depth": 500,
    "max_parser_depth": 5000,
    "max_ast_depth": 5000,
    "max_ast_elements": 1_000_000,
    "max_expanded_ast_elements": 10_000_000,
}
# Any would do, if it is later than the longest range.
_SOME_TIME = 20_000 * DAY


class SeriesScan(Scan):
    """A read of it evaluates the expression at the read's end. A group's key is its labels, as a JSON object.

    Making one raises PromqlError for whatever cannot be compiled.
    """

    __slots__ = ("_meaning", "_recordings", "expr", "reach", "recorded", "selectors", "text")

    def __init__(self, text: str, recordings: Recordings = NO_RECORDINGS, *, max_series: int = 100_000) -> None:
        self.text, self.expr, self._recordings = text, parse(text), recordings
        reads = compile_query(self.expr, Grid(_SOME_TIME), Tables(MetricsConfig()), recordings).reads
        # Those of stored series.
        self.selectors = tuple(dict.fromkeys(reads.selectors))
        self.recorded = tuple(dict.fromkeys(reads.recordings))
        # How far back it looks, given the default `lookback`.
        self.reach: Millis = 0 if reads.after is None else max(_SOME_TIME - reads.after, 0)
        self._meaning = fingerprint(text, [(rule.expr, dict(rule.labels), rule.interval) for rule in reads.recordings])
        # The queue shares slots among sources, so that a heavy metric delays only the rules that read it.
        metric = next(filter(None, (selector.name for selector in self.selectors)), "")
        super().__init__(View(Snippet(literal(metric))), values=[], max_groups=max_series)
        self.share_key = None

    def part(self, expr: Expr, max_series: int) -> Self:
        """For reading an operand of the expression, or a rewriting of it."""
        scan = copy(self)
        scan.expr, scan.max_groups = expr, max_series
        return scan

    def meaning(self) -> str:
        return self._meaning

    def search(self, grid: Grid, config: MetricsConfig, known: Container[Place]) -> tuple[list[Place], str]:
        """See `Tables.search`."""
        tables = Tables(config, found=())
        compile_query(self.expr, grid, tables, self._recordings)
        return tables.search(known)

    def sql(self, grid: Grid, config: MetricsConfig, limit: int, found: Container[Place] | None = None) -> str:
        """A row for each series: name, labels, steps and values. One point over `limit` shows that it was passed."""
        vector = compile_query(self.expr, grid, Tables(config, found), self._recordings).sql
        if grid.count == 1:
            columns = {"name": "s.name", "labels": "s.labels", "steps": "[step]", "points": "[s.value]"}
            return f"{select(columns, vector)}\nLIMIT {limit + 1}"
        points = f"{select(row(), vector)}\nLIMIT {limit + 1}"
        columns = {"name": "s.name", "labels": "s.labels", "steps": "groupArray(step)", "points": "groupArray(s.value)"}
        return select(columns, points, group_by=["name", "labels"])


def series_text(labels: Mapping[str, str]) -> str:
    """As Prometheus writes it."""
    pairs = (f"{name}={json.dumps(text, ensure_ascii=False)}" for name, text in sorted(labels.items()) if name != NAME)
    return f"{labels.get(NAME, '')}{{{', '.join(pairs)}}}"
