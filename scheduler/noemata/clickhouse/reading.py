"""Small questions that the program asks of ClickHouse for itself."""

from typing import TypeVar

import msgspec

from noemata.clickhouse.database import NO_SETTINGS, ClickHouseError, Database, Settings, UnreachableError

SYNTAX_ERROR = 62
_Row = TypeVar("_Row")


async def select_rows(
    database: Database, sql: str, row_type: type[_Row], settings: Settings = NO_SETTINGS
) -> list[_Row]:
    """A tuple is filled by position, and a struct by name."""
    by_name = isinstance(row_type, type) and issubclass(row_type, msgspec.Struct)
    reply = await database.query(sql, format="JSONEachRow" if by_name else "JSONCompactEachRow", settings=settings)
    try:
        return msgspec.json.Decoder(row_type).decode_lines(reply)
    except msgspec.DecodeError as error:
        raise UnreachableError(f"what answered is not ClickHouse, and may be a proxy's error page: {error}") from None


async def lacks_grant(database: Database, grant: str) -> bool:
    """A server too old to be asked is taken to allow it. If it does not, the statement's own error says so."""
    try:
        return (await database.query(f"CHECK GRANT {grant}")).strip() == b"0"
    except ClickHouseError as error:
        if error.code != SYNTAX_ERROR:
            raise
        return False
