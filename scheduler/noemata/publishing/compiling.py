"""Has ClickHouse compile a workflow's queries, as the user that will run them.

Only a scalar subquery reads rows, because ClickHouse runs it while it compiles.
"""

import asyncio
from collections.abc import Sequence

from noemata.clickhouse.database import (
    LOGIN_REFUSED,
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
from noemata.sql.snippets import QUERY_STARTS
from noemata.sql.tokens import tokenize
from noemata.support import times
from noemata.support.errors import NoemataError
from noemata.workspace.problems import Problem
from noemata.workspace.workflow import Workflow

WORKFLOW_SECONDS = 10
PING_SECONDS = 3
_ANY_AGE = Freshness(365 * times.DAY)
# ClickHouse or a shard is overloaded, starting or cut off, which says nothing about the query.
_PASSING = frozenset({32, 198, 201, 202, 209, 210, 236, 241, 242, 279, 394, 439, 499, 519, 695, 696, 722, 999})
# A name, a type, a grant or the syntax is wrong, whatever the rows.
_STATIC = frozenset({10, 16, 42, 43, 46, 47, 50, 59, 60, 62, 63, 81, 179, 184, 207, 215, 352, 386, 403, 497})
_STATIC |= LOGIN_REFUSED


class NoVerdictError(NoemataError):
    """The same query may compile later."""


def _has_a_subquery_in_an_expression(sql: str) -> bool:
    words = [token.keyword or token.text for token in tokenize(sql)]
    return any(
        bracket == "(" and first in QUERY_STARTS and before not in ("FROM", "JOIN", "AS", "ALL", "DISTINCT")
        for before, bracket, first in zip(words, words[1:], words[2:], strict=False)
    )


class _NoRows(Executor):
    """For one workflow."""

    def __init__(self, database: Database, config: Config) -> None:
        super().__init__(database, config.workflows.model_copy(update={"max_replica_lag": None}), config.metrics)
        self.latest_sql, self.has_read_a_step = "", False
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
        self.latest_sql, self.has_read_a_step = sql, bool(tables)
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
        code = error.code if isinstance(error, ClickHouseError) else None
        runs_a_subquery = _has_a_subquery_in_an_expression(queries.latest_sql)
        if isinstance(error, OutOfTimeError) and runs_a_subquery:
            await self._require_an_answer()
            return None
        if code in _PASSING or isinstance(error, UnreachableError | NotFreshError | OutOfTimeError):
            await self._require_an_answer()
            raise NoVerdictError(str(workflow.problem(at, str(error))))
        # An earlier step gave no rows here, which in a real run it may never do.
        if queries.has_read_a_step and runs_a_subquery and code is not None and code not in _STATIC:
            return None
        return workflow.problem(at, str(error))

    async def _require_an_answer(self) -> None:
        try:
            await asyncio.wait_for(ping(self._database), PING_SECONDS)
        except TimeoutError:
            raise UnreachableError("ClickHouse does not answer") from None
