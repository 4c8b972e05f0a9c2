"""The `Queries` that goes to ClickHouse."""

from collections.abc import Sequence

from noemata.clickhouse.database import Database, ExternalTable
from noemata.config.model import WorkflowsConfig
from noemata.queries.executor import Executor
from noemata.queries.ports import Caller, Queries, Rows, Usage
from noemata.queries.sharing import SharedScans
from noemata.sql.scan import Groups, Read

__all__ = ["Queries", "QueryRunner", "Usage"]


class QueryRunner:
    """Runs at most `concurrency` queries at once, first come first served."""

    def __init__(self, database: Database, config: WorkflowsConfig) -> None:
        self.config = config
        self.executor = Executor(database, config)
        self._shared = SharedScans(self.executor) if config.shared_scans else None

    async def read(self, read: Read, caller: Caller, tables: Sequence[ExternalTable] = ()) -> Groups:
        if self._shared and not tables:
            return await self._shared.read(read, caller)
        return await self.executor.read(read, caller, tables)

    async def select(self, sql: str, caller: Caller, tables: Sequence[ExternalTable] = ()) -> Rows:
        return await self.executor.select(sql, caller, tables)
