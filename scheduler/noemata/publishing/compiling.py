"""Has ClickHouse compile a workflow's queries, as the user that will run them. No row is read."""

import asyncio
from collections.abc import Sequence

from noemata.clickhouse.database import (
    NO_SETTINGS,
    ClickHouseError,
    Database,
    ExternalTable,
    NotFreshError,
    Settings,
    UnreachableError,
)
from noemata.config import Config
from noemata.evaluation.backtest import evaluate
from noemata.evaluation.evaluation import Trace
from noemata.promql.grid import Grid
from noemata.promql.query import SeriesScan
from noemata.queries.executor import Executor, OutOfTimeError, ping
from noemata.queries.freshness import Freshness
from noemata.queries.ports import Caller
from noemata.queries.series import find_tables
from noemata.queries.settings import OVER_NO_ROWS
from noemata.sql.scan import Groups, Read, Scan
from noemata.support import times
from noemata.support.errors import NoemataError
from noemata.workspace.problems import Problem
from noemata.workspace.workflow import Workflow

WORKFLOW_SECONDS = 20
_ANY_AGE = Freshness(365 * times.DAY)
# ClickHouse or a shard is overloaded, starting or cut off, which says nothing about the query.
_PASSING = frozenset({32, 198, 201, 202, 209, 210, 236, 241, 242, 279, 394, 439, 499, 519, 695, 696, 722, 999})


class NoVerdictError(NoemataError):
    """The same query may compile later."""


class _NoRows(Executor):
    """For one workflow."""

    def __init__(self, database: Database, config: Config) -> None:
        super().__init__(database, config.workflows.model_copy(update={"max_replica_lag": None}), config.metrics)
        self._compiled: dict[tuple[Scan, bool], Groups] = {}

    async def read(self, read: Read, caller: Caller, tables: Sequence[ExternalTable] = ()) -> Groups:
        if isinstance(read.scan, SeriesScan):
            # The rest of its SQL is the compiler's own, and can take seconds to plan.
            await find_tables(self, read.scan, Grid(read.end), caller, caller.deadline)
            return Groups([], [[]])
        # A detector that fills buckets reads one scan many times.
        if (key := (read.scan, read.empty)) not in self._compiled:
            self._compiled[key] = await super().read(read, caller, tables)
        return self._compiled[key]

    async def send(
        self,
        sql: str,
        format: str,
        callers: Sequence[Caller],
        deadline: float,
        extra: Settings = NO_SETTINGS,
        tables: Sequence[ExternalTable] = (),
    ) -> bytes:
        callers[0].freshness = _ANY_AGE
        sql = sql if extra is OVER_NO_ROWS else f"SELECT * FROM (\n{sql}\n) LIMIT 0"
        return await super().send(sql, format, callers, deadline, extra, tables)


class Compiler:
    def __init__(self, database: Database, config: Config) -> None:
        self._database, self._config = database, config

    async def problem_of(self, workflow: Workflow) -> Problem | None:
        """Raises NoVerdictError if this query got no answer, and UnreachableError if none would."""
        trace, queries = Trace(), _NoRows(self._database, self._config)
        try:
            async with asyncio.timeout(WORKFLOW_SECONDS):
                result = await evaluate(workflow, queries, time_end=times.now(), timeout=WORKFLOW_SECONDS, trace=trace)
            error = result.error
        except TimeoutError:
            error = OutOfTimeError()
        if error is None:
            return None
        at = trace.step.field if trace.step else ""
        is_passing = isinstance(error, ClickHouseError) and error.code in _PASSING
        if is_passing or isinstance(error, UnreachableError | NotFreshError | OutOfTimeError):
            await ping(self._database)
            slow = f"ClickHouse did not compile it within {WORKFLOW_SECONDS}s"
            raise NoVerdictError(str(workflow.problem(at, slow if isinstance(error, OutOfTimeError) else str(error))))
        return workflow.problem(at, str(error))
