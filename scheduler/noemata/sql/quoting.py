"""Puts text into ClickHouse SQL so that it stays text."""

_ESCAPES = str.maketrans({"\\": "\\\\", "'": "\\'", "`": "\\`", "\0": "\\0", "\n": "\\n", "\r": "\\r"})


def literal(text: str) -> str:
    return f"'{text.translate(_ESCAPES)}'"


def identifier(name: str) -> str:
    return f"`{name.translate(_ESCAPES)}`"


def qualified(database: str, table: str) -> str:
    return f"{identifier(database)}.{identifier(table)}"


def readable(name: str) -> str:
    """An identifier for a statement that a person will read: quoted only when it has to be."""
    return name if name.isascii() and name.isidentifier() else identifier(name)
