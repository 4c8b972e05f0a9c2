"""The rows of steps that are not queries, as tables for later ones."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from noemata.alerts.events import Event
from noemata.clickhouse.database import ExternalTable
from noemata.queries.ports import Rows
from noemata.sql.quoting import identifier, literal
from noemata.support.errors import NoemataError

STORED_TABLE = "_stored"
NO_JSON = msgspec.Raw(b"[]")

_ROWS = msgspec.json.Decoder(list[msgspec.Raw])
# Two values of these types can be the same in JSON.
_AMBIGUOUS = re.compile("Variant|Dynamic|JSON|AggregateFunction")


def no_rows(columns: Mapping[str, str]) -> Rows:
    """Key order in a file means nothing, so the columns are in the order of their names."""
    names = sorted(columns)
    return Rows(names, [columns[name] for name in names], NO_JSON, b"", count=0)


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


def differ_only_in_order(one: Rows, other: Rows) -> bool:
    def outline(rows: Rows) -> tuple[object, ...]:
        return list(rows.names), list(rows.types), rows.format, rows.count, len(rows.data), len(rows.json)

    if outline(one) != outline(other) or any(map(_AMBIGUOUS.search, one.types)):
        return False
    return one.data == other.data or _sorted_rows(one) == _sorted_rows(other)


def _sorted_rows(rows: Rows) -> list[bytes]:
    return sorted(map(bytes, _ROWS.decode(rows.json)))


def count_rows(rows: Rows) -> int:
    return len(_ROWS.decode(rows.json))


def from_json(rows: Rows) -> ExternalTable:
    lines = b"\n".join(_ROWS.decode(rows.json))
    return msgspec.structs.replace(rows, data=lines, format="JSONCompactEachRow").as_table(STORED_TABLE)


def lacks_line_feeds(stored: Rows, rebuilt: Rows) -> bool:
    """The first release dropped a row's last byte when it was 0x0A. JSON is less exact, so it is trusted only then."""
    return len(rebuilt.data) - len(stored.data) == rebuilt.data.count(b"\n") - stored.data.count(b"\n") > 0


def event_rows(events: Sequence[Event], group: Sequence[str]) -> Rows:
    """A detector's or an emit's events: the group's columns, then the event's own fields, all as text."""
    fields = [name for name in ("kind", "severity", "reason", "value", "previous", "summary") if name not in group]
    values = [
        [*(_as_text(event.group[name]) for name in group), *(_as_text(getattr(event, name)) for name in fields)]
        for event in events
    ]
    names = [*group, *fields]
    data = msgspec.json.Encoder().encode_lines(values)
    json = msgspec.Raw(msgspec.json.encode(values))
    return Rows(names, ["Nullable(String)"] * len(names), json, data, "JSONCompactEachRow", len(values))


def _as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else msgspec.json.encode(value).decode()
