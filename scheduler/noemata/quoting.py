"""Puts text into ClickHouse SQL so that it stays text."""

_ESCAPES = str.maketrans({"\\": "\\\\", "'": "\\'", "`": "\\`", "\0": "\\0", "\n": "\\n", "\r": "\\r"})


def literal(text: str) -> str:
    return f"'{text.translate(_ESCAPES)}'"


def identifier(name: str) -> str:
    return f"`{name.translate(_ESCAPES)}`"


def qualified(database: str, table: str) -> str:
    return f"{identifier(database)}.{identifier(table)}"
