"""The rows of steps that are not queries, as tables for later ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from noemata.alerts.events import Event
from noemata.queries.ports import Rows
from noemata.sql.quoting import identifier, literal
from noemata.support.errors import NoemataError

STORED_TABLE = "_stored"


def no_rows(columns: Mapping[str, str]) -> Rows:
    """Key order in a file means nothing, so the columns are in the order of their names."""
    names = sorted(columns)
    return Rows(names, [columns[name] for name in names], [], b"")


def conversion_sql(key: str, stored: Rows, wanted: Rows) -> str:
    """Reads stored rows with the columns and types that the definition declares."""
    for name in wanted.names:
        if name not in stored.names:
            raise NoemataError(
                f'the rows stored under "{key}" have no column "{name}", only {", ".join(stored.names)}; '
                'store it, and raise "version" to start from empty state'
            )
    pairs = zip(map(identifier, wanted.names), wanted.types, strict=True)
    columns = ", ".join(f"CAST({STORED_TABLE}.{name}, {literal(kind)}) AS {name}" for name, kind in pairs)
    return f"SELECT {columns} FROM {STORED_TABLE}"


def event_rows(events: Sequence[Event], group: Sequence[str]) -> Rows:
    """A detector's or an emit's events: the group's columns, then the event's own fields, all as text."""
    fields = [name for name in ("kind", "severity", "reason", "value", "previous", "summary") if name not in group]
    values = [
        [*(_as_text(event.group[name]) for name in group), *(_as_text(getattr(event, name)) for name in fields)]
        for event in events
    ]
    names = [*group, *fields]
    data = msgspec.json.Encoder().encode_lines(values)
    return Rows(names, ["Nullable(String)"] * len(names), values, data, "JSONCompactEachRow")


def _as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()
