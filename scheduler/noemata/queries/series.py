"""Evaluates PromQL, at one instant or at many."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

import msgspec

from noemata.clickhouse.database import UNKNOWN_DATABASE, UNKNOWN_TABLE, ClickHouseError, Settings
from noemata.config.metrics import MetricsConfig
from noemata.promql import semijoin
from noemata.promql.grid import Grid
from noemata.promql.query import SETTINGS, SeriesScan
from noemata.promql.tables import Place
from noemata.promql.tree import NAME
from noemata.promql.vectors import FAULT
from noemata.queries.ports import Caller
from noemata.queries.results import valid_utf8
from noemata.sql.render import read_sql
from noemata.sql.scan import GroupKey, Groups, Read
from noemata.support.errors import NoemataError

_LARGE_OUTPUT_BYTES = 1 << 18
_MAX_PLACES = 10_000
# Numbers that JSON lacks come as text.
_ROWS = msgspec.json.Decoder(tuple[str, dict[str, str], list[int], list[float | str]])
_FAULT = re.compile(f"{FAULT}(.*?)(?:: [Ww]hile executing|\\.? \\([A-Z_]+\\)$|$)", re.DOTALL)


class TooManySeriesError(NoemataError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"the expression gives more than the limit of {limit:,} series")


class Sender(Protocol):
    metrics: MetricsConfig
    # Those that have had a row. They are read without a search, because an empty one does not change a result.
    places: set[Place]

    async def send(
        self, sql: str, format: str, callers: Sequence[Caller], deadline: float, extra: Settings
    ) -> bytes: ...


def sql_of(read: Read, metrics: MetricsConfig) -> str:
    """What any read sends. When PromQL runs, it leaves out the tables that lack a metric."""
    scan = read.scan
    return scan.sql(Grid(read.end), metrics, scan.max_groups) if isinstance(scan, SeriesScan) else read_sql(read)


async def read_series(
    sender: Sender, scan: SeriesScan, grid: Grid, caller: Caller, limit: int, deadline: float
) -> list[Groups]:
    """The series at each of the grid's instants, with their values as the one column. `limit` is on all together."""
    found = await find_tables(sender, scan, grid, caller, deadline)
    expr = scan.expr
    # Over many steps, or through recording rules, reading the left side twice may cost more than it saves.
    for join in semijoin.candidates(expr) if grid.count == 1 and not scan.recorded else ():
        with suppress(TooManySeriesError):
            [left] = await _read(
                sender, scan.part(join.instances, semijoin.MAX_INSTANCES), grid, found, caller, deadline
            )
            labels = (msgspec.json.decode(str(key)) for key in left.keys)
            expr = join.restricted(expr, frozenset(each.get("instance", "") for each in labels))
    return await _read(sender, scan.part(expr, limit), grid, found, caller, deadline)


async def _read(
    sender: Sender, scan: SeriesScan, grid: Grid, found: set[Place], caller: Caller, deadline: float
) -> list[Groups]:
    limit = scan.max_groups
    try:
        output = await sender.send(
            scan.sql(grid, sender.metrics, limit, found), "JSONCompactEachRow", [caller], deadline, SETTINGS
        )
    except ClickHouseError as error:
        raise _explained(error) from None
    if len(output) < _LARGE_OUTPUT_BYTES:
        return _decoded(output, grid.count, limit)
    return await asyncio.to_thread(_decoded, output, grid.count, limit)


async def find_tables(sender: Sender, scan: SeriesScan, grid: Grid, caller: Caller, deadline: float) -> set[Place]:
    """Where its metrics may be stored."""
    places, search = scan.search(grid, sender.metrics, sender.places)
    found = sender.places.intersection(places)
    try:
        numbers = await sender.send(search, "TabSeparated", [caller], deadline, SETTINGS) if search else b""
    except ClickHouseError as error:
        raise _explained(error) from None
    found.update(places[int(number)] for number in numbers.split())
    if len(sender.places) > _MAX_PLACES:
        sender.places.clear()
    sender.places.update(found)
    return found


def _explained(error: ClickHouseError) -> NoemataError:
    if error.code == 395 and (found := _FAULT.search(str(error))):
        return NoemataError(found[1])
    if error.code in (UNKNOWN_TABLE, UNKNOWN_DATABASE):
        return ClickHouseError(f'{error}; name the exporter\'s tables under "metrics" in the config', error.code)
    return error


def _decoded(output: bytes, count: int, limit: int) -> list[Groups]:
    keys: list[list[GroupKey]] = [[] for _ in range(count)]
    values: list[list[float]] = [[] for _ in range(count)]
    try:
        rows = _ROWS.decode_lines(valid_utf8(output))
    except msgspec.DecodeError as error:
        raise NoemataError(f"cannot read ClickHouse's answer: {error}") from None
    if sum(len(row[2]) for row in rows) > limit:
        raise TooManySeriesError(limit)
    for name, labels, steps, points in rows:
        key = msgspec.json.encode({NAME: name, **labels} if name else labels).decode()
        for step, value in zip(steps, points, strict=True):
            keys[step].append(key)
            values[step].append(float(value))
    return [Groups(each, [column]) for each, column in zip(keys, values, strict=True)]
