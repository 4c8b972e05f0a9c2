"""Sends workflows' queries. Whoever calls it decides how many run at once."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec

from noemata.clickhouse import replica_lag
from noemata.clickhouse.connect import as_owner_of
from noemata.clickhouse.database import NO_SETTINGS, ClickHouseError, Database, ExternalTable, Settings
from noemata.clickhouse.reading import select_rows
from noemata.config.metrics import DEFAULT_METRICS, MetricsConfig
from noemata.config.model import WorkflowsConfig
from noemata.detectors.base import too_many_groups
from noemata.promql.grid import Grid
from noemata.promql.query import SeriesScan
from noemata.promql.tables import Place
from noemata.queries import settings
from noemata.queries.ports import Caller, Rows
from noemata.queries.results import ROWS_FORMAT, decode_groups, decode_rows
from noemata.queries.series import read_series
from noemata.queries.shared_read import SharedRead
from noemata.sql import hiding, time_column
from noemata.sql.quoting import literal
from noemata.sql.render import MAX_RESULT_ROWS, read_sql, row_limit
from noemata.sql.scan import Groups, Read
from noemata.support.errors import NoemataError

Result = TypeVar("Result")

LARGE_OUTPUT_BYTES = 1 << 20
# TIMEOUT_EXCEEDED and TOO_SLOW.
TIMED_OUT = frozenset({159, 160})


class OutOfTimeError(NoemataError):
    def __init__(self) -> None:
        super().__init__('the query did not finish within the run\'s budget; make it lighter, or raise "timeout"')


class Executor:
    def __init__(self, database: Database, config: WorkflowsConfig, metrics: MetricsConfig = DEFAULT_METRICS) -> None:
        self._database = database
        self.metrics = metrics
        self.places: set[Place] = set()
        self._limits, self._max_lag = config.limits, config.max_replica_lag
        # The logins that have needed `DYNAMIC_KEYS`, which older releases refuse, and have been allowed them.
        self._with_dynamic_keys: set[Database] = set()

    async def read(self, read: Read, caller: Caller, tables: Sequence[ExternalTable] = ()) -> Groups:
        if isinstance(read.scan, SeriesScan):
            [groups] = await read_series(self, read.scan, Grid(read.end), caller, read.scan.max_groups, caller.deadline)
            caller.usage.rows += len(groups.keys)
            return groups
        extra = settings.OVER_NO_ROWS if read.empty else NO_SETTINGS
        output = await self.send(read_sql(read), ROWS_FORMAT, [caller], caller.deadline, extra, tables)
        width = len(read.scan.values) + bool(read.bucket)
        groups = await _decoded(lambda: decode_groups(output, width + read.empty), output)
        if "Map(" in groups.key_type and _splits_maps(read, groups):
            if read.unsorted_type:
                raise NoemataError("a group holds a Map whose keys come in several orders; sort them with mapSort()")
            return await self.read(msgspec.structs.replace(read, unsorted_type=groups.key_type), caller, tables)
        if len(groups.keys) > row_limit(read):
            raise (
                _too_many_rows("; lower initialization.max_source_range") if read.bucket else too_many_groups(read.scan)
            )
        caller.usage.rows += len(groups.keys)
        return Groups(groups.keys, groups.columns[:width], groups.key_type)

    async def read_together(
        self, reads: Sequence[Read], callers: Sequence[Caller], deadline: float
    ) -> Sequence[Groups | None]:
        shared = SharedRead(reads)
        extra = settings.OVER_NO_ROWS if reads[0].empty else settings.SHARED
        output = await self.send(shared.sql, ROWS_FORMAT, callers, deadline, extra)
        return await _decoded(lambda: shared.results(output), output)

    async def select(self, sql: str, caller: Caller, tables: Sequence[ExternalTable] = ()) -> Rows:
        binary = "base64Encode(formatRow('RowBinary', *)) AS _row"
        wrapped = f"SELECT {binary}, * FROM (\n{sql}\n) LIMIT {MAX_RESULT_ROWS + 1}"
        output = await self.send(wrapped, ROWS_FORMAT, [caller], caller.deadline, settings.STEP, tables)
        if output.count(b"\n") - 2 > MAX_RESULT_ROWS:
            raise _too_many_rows()
        rows = await _decoded(lambda: decode_rows(output), output)
        caller.usage.rows += rows.count or 0
        return rows

    async def send(
        self,
        sql: str,
        format: str,
        callers: Sequence[Caller],
        deadline: float,
        extra: Settings = NO_SETTINGS,
        tables: Sequence[ExternalTable] = (),
    ) -> bytes:
        """All of `callers` have the same team, limits and freshness, and are charged in equal parts."""
        clock = asyncio.get_running_loop().time
        started = clock()
        if started >= deadline:
            raise OutOfTimeError
        freshness, database = callers[0].freshness, as_owner_of(self._database, callers[0].ref)
        chosen = {
            **settings.COMMON,
            **settings.limit_settings(self._limits, callers[0].limits),
            **replica_lag.allowing(freshness.max_lag if self._max_lag is None else self._max_lag),
            **extra,
            # Never 0, which means no limit.
            "max_execution_time": round(deadline - started + 0.001, 3),
            "log_comment": settings.comment([caller.ref for caller in callers]),
        }
        try:
            async with asyncio.timeout_at(deadline):
                sql = await self._with_database(database, freshness.guarded(sql), chosen)
                return await self._query(database, sql, format, chosen, tables)
        except TimeoutError:
            raise OutOfTimeError from None
        except ClickHouseError as error:
            if error.code in TIMED_OUT:
                raise OutOfTimeError from None
            if advice := time_column.explained(str(error)):
                raise ClickHouseError(advice, error.code) from None
            raise freshness.explained(error) or error from None
        finally:
            share = (clock() - started) / len(callers)
            for caller in callers:
                caller.usage.queries += 1
                caller.usage.query_seconds += share

    async def _query(
        self, database: Database, sql: str, format: str, chosen: Settings, tables: Sequence[ExternalTable]
    ) -> bytes:
        allowed = settings.DYNAMIC_KEYS if database in self._with_dynamic_keys else NO_SETTINGS
        try:
            return await database.query(sql, format=format, settings={**chosen, **allowed}, tables=tables)
        except ClickHouseError as error:
            if allowed or not any(name in str(error) for name in settings.DYNAMIC_KEYS):
                raise
        output = await database.query(sql, format=format, settings={**chosen, **settings.DYNAMIC_KEYS}, tables=tables)
        self._with_dynamic_keys.add(database)
        return output

    async def _with_database(self, database: Database, sql: str, chosen: Settings) -> str:
        if not (marked := hiding.marked_tables(sql)):
            return sql
        names = ", ".join(map(literal, sorted(marked)))
        found = f"SELECT database, name FROM system.tables WHERE database = currentDatabase() AND name IN ({names})"
        rows = await select_rows(database, found, tuple[str, str], chosen)
        return hiding.with_database(sql, rows[0][0] if rows else "", {name for _, name in rows})


async def ping(database: Database) -> None:
    """Refused whenever every workflow's query would be. Every user may read this table, and a quota counts it."""
    await database.query("SELECT 1 FROM system.databases LIMIT 1", settings=settings.COMMON)


async def _decoded(decode: Callable[[], Result], output: bytes) -> Result:
    """A long stall of the event loop would make other replicas take this one for dead."""
    return decode() if len(output) < LARGE_OUTPUT_BYTES else await asyncio.to_thread(decode)


def _splits_maps(read: Read, groups: Groups) -> bool:
    rows = zip(groups.keys, groups.columns[-1], strict=True) if read.bucket else groups.keys
    return len(set(rows)) < len(groups.keys)


def _too_many_rows(advice: str = "") -> NoemataError:
    return NoemataError(f"the query gives more than the limit of {MAX_RESULT_ROWS:,} rows{advice}")
