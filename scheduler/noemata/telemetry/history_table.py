"""Run history in the file store's database."""

import asyncio
from collections.abc import Sequence
from typing import Any

import msgspec

from noemata.clickhouse.database import Database
from noemata.clickhouse.reading import select_rows
from noemata.config import Config
from noemata.delivery.destinations.table import INSERT_SECONDS, insert_rows, retried
from noemata.sql.quoting import identifier, literal, qualified
from noemata.support.times import Millis
from noemata.telemetry.history_base import INSTANTS, RECORD_FIELDS, History, Run, document_of
from noemata.telemetry.runs import RunRecord

TABLE = "workflow_runs"
COLUMNS = ("namespace", "instance", *RECORD_FIELDS)


class TableHistory(History):
    def __init__(self, config: Config, instance: str, database: Database) -> None:
        super().__init__(config, instance)
        self._database = database
        self._table = qualified(config.file_store.database, TABLE)
        self._namespace = config.namespace

    async def send(self, batch: Sequence[RunRecord]) -> int:
        rows = [(self._namespace, self._instance, *document_of(record).values()) for record in batch]
        with retried():
            async with asyncio.timeout(INSERT_SECONDS):
                await insert_rows(self._database, self._table, COLUMNS, rows)
        return 0

    async def _select(self, ref: str, around: Millis | None, limit: int, oldest: Millis) -> list[Run]:
        names = ("instance", *RECORD_FIELDS)
        columns = [f"toUnixTimestamp64Milli({name})" if name in INSTANTS else identifier(name) for name in names]
        order = "started_at DESC"
        if around is not None:
            order = f"abs(toUnixTimestamp64Milli(occurrence) - ({around:d})), {order}"
        # An insert whose reply was lost comes twice, and rows outlive their TTL until a merge.
        rows = await select_rows(
            self._database,
            f"SELECT {', '.join(columns)} FROM {self._table} "
            f"WHERE namespace = {literal(self._namespace)} AND workflow = {literal(ref)} "
            f"AND started_at >= fromUnixTimestamp64Milli(toInt64({oldest:d})) "
            f"ORDER BY {order} LIMIT 1 BY run_id, started_at, outcome, duration_seconds LIMIT {limit:d}",
            tuple[Any, ...],
            settings={"output_format_json_quote_64bit_integers": 0},
        )
        return [msgspec.convert(dict(zip(names, row, strict=True)), Run) for row in rows]
