"""Reads what a deployment's tables look like now."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from noemata.clickhouse.database import Database
from noemata.quoting import literal
from noemata.schema.tables import Table
from noemata.store.areas import AREA_EXPRESSION


class FoundColumn(msgspec.Struct):
    database: str
    table: str
    name: str
    type: str
    default_kind: str
    has_area_expression: int


class FoundTable(msgspec.Struct):
    database: str
    name: str
    engine: str
    engine_full: str
    sorting_key: str
    primary_key: str
    create_table_query: str
    columns: dict[str, FoundColumn] = {}


@dataclass(frozen=True)
class Layout:
    """A table on which the user has no grant is absent here, as if it did not exist."""

    server_version: tuple[int, ...]
    databases: frozenset[str]
    tables: dict[tuple[str, str], FoundTable]

    def of(self, table: Table) -> FoundTable | None:
        return self.tables.get((table.database, table.name))


async def inspect(database: Database, tables: Sequence[Table]) -> Layout:
    databases = ", ".join({literal(table.database) for table in tables})
    names = ", ".join(literal(table.name) for table in tables)

    async def rows(sql: str) -> bytes:
        return await database.query(sql, format="JSONEachRow")

    overview = msgspec.json.decode(
        await rows(
            f"SELECT version() AS version, groupArray(name) AS names FROM system.databases WHERE name IN ({databases})"
        )
    )
    found_tables = msgspec.json.Decoder(FoundTable).decode_lines(
        await rows(
            "SELECT database, name, engine, engine_full, sorting_key, primary_key, create_table_query "
            f"FROM system.tables WHERE database IN ({databases}) AND name IN ({names})"
        )
    )
    found_columns = msgspec.json.Decoder(FoundColumn).decode_lines(
        await rows(
            "SELECT database, table, name, type, default_kind, "
            "ifNull(formatQuerySingleLineOrNull('SELECT ' || default_expression) "
            f"= formatQuerySingleLine({literal('SELECT ' + AREA_EXPRESSION)}), 0) AS has_area_expression "
            f"FROM system.columns WHERE database IN ({databases}) AND table IN ({names})"
        )
    )
    found = {(table.database, table.name): table for table in found_tables}
    for column in found_columns:
        if table := found.get((column.database, column.table)):
            table.columns[column.name] = column
    version = tuple(int(part) for part in overview["version"].split(".")[:2])
    return Layout(version, frozenset(overview["names"]), found)
