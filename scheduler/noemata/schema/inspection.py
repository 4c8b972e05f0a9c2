"""Reads what a deployment's tables look like now."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from noemata.clickhouse.database import Database, UnreachableError
from noemata.clickhouse.reading import select_rows
from noemata.schema.tables import Table
from noemata.sql.quoting import literal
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

    server = await select_rows(
        database,
        f"SELECT version(), groupArray(name) FROM system.databases WHERE name IN ({databases})",
        tuple[str, frozenset[str]],
    )
    if not server:
        raise UnreachableError("what answered is not ClickHouse: the reply was empty")
    [(version, found_databases)] = server
    found_tables = await select_rows(
        database,
        "SELECT database, name, engine, engine_full, sorting_key, primary_key, create_table_query "
        f"FROM system.tables WHERE database IN ({databases}) AND name IN ({names})",
        FoundTable,
    )
    found_columns = await select_rows(
        database,
        "SELECT database, table, name, type, default_kind, "
        "ifNull(formatQuerySingleLineOrNull('SELECT ' || default_expression) "
        f"= formatQuerySingleLine({literal('SELECT ' + AREA_EXPRESSION)}), 0) AS has_area_expression "
        f"FROM system.columns WHERE database IN ({databases}) AND table IN ({names})",
        FoundColumn,
    )
    found = {(table.database, table.name): table for table in found_tables}
    for column in found_columns:
        if table := found.get((column.database, column.table)):
            table.columns[column.name] = column
    return Layout(tuple(map(int, version.split(".")[:2])), found_databases, found)
