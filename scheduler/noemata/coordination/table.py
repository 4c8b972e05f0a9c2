"""Reads the coordination table through SQL.

Through Keeper's client each row is a request, and thousands of them would queue ahead of a scheduler's own.
"""

import msgspec

from noemata.clickhouse.database import Database
from noemata.coordination.keeper_map import table_name
from noemata.quoting import literal, qualified

_ROWS = msgspec.json.Decoder(tuple[str, bytes])


async def select_values(connection: Database, database: str, namespace: str, prefix: str) -> dict[str, bytes]:
    reply = await connection.query(
        f"SELECT key, base64Encode(value) FROM {qualified(database, table_name(namespace))} "
        f"WHERE startsWith(key, {literal(prefix)})",
        format="JSONCompactEachRow",
    )
    return dict(_ROWS.decode_lines(reply))
