"""Reads the coordination table through SQL.

Through Keeper's client each row is a request, and thousands of them would queue ahead of a scheduler's own.
"""

from noemata.clickhouse.database import Database
from noemata.clickhouse.reading import select_rows
from noemata.coordination.keeper_map import table_name
from noemata.sql.quoting import literal, qualified


async def select_values(connection: Database, database: str, namespace: str, prefix: str) -> dict[str, bytes]:
    rows = await select_rows(
        connection,
        f"SELECT key, base64Encode(value) FROM {qualified(database, table_name(namespace))} "
        f"WHERE startsWith(key, {literal(prefix)})",
        tuple[str, bytes],
    )
    return dict(rows)
