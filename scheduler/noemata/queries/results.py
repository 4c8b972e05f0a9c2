"""Decodes what ClickHouse sends."""

import base64
import codecs
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import msgspec

from noemata.queries.ports import Rows
from noemata.queries.settings import MAX_ROWS_BYTES, too_large_message
from noemata.sql.scan import GroupKey, Groups
from noemata.sql.values import EXACT, converter, key_speller
from noemata.support.errors import NoemataError

COLUMNS_FORMAT = "JSONCompactColumns"
ROWS_FORMAT = "JSONCompactEachRowWithNamesAndTypes"

# A number takes 4 to 30 times as much memory here as in ClickHouse, so a limit on bytes is not enough.
MAX_VALUES = 5_000_000
# Small enough to copy freely, and to decode without holding up other threads.
CHUNK_BYTES = 1024 * 1024

_RAW_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_ITEMS = msgspec.json.Decoder(list[Any])
_TYPES = msgspec.json.Decoder(list[tuple[str, ...]])


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    """Writes a stray byte as \\xff. ClickHouse never escapes a backslash this way, so no two keys become one."""
    assert isinstance(error, UnicodeDecodeError)
    return "".join(f"\\u005cx{byte:02x}" for byte in error.object[error.start : error.end]), error.end


codecs.register_error("noemata.json", _spell_out)


def _chunks(output: bytes, separator: bytes, start: int = 0) -> Iterator[bytes]:
    """As valid UTF-8, each ending after a separator."""
    while start < len(output):
        end = output.find(separator, start + CHUNK_BYTES) + 1 or len(output)
        yield _valid(output[start:end])
        start = end


def _valid(output: bytes) -> bytes:
    return output if output.isascii() else output.decode(errors="noemata.json").encode()


def decode_groups(output: bytes, width: int) -> Groups:
    """`width` is how many columns lie between the key and the last, in which some row has the others' types."""
    try:
        raw = _RAW_ITEMS.decode(output if output.isascii() else b"".join(_chunks(output, b",")))
        if not raw:
            return Groups([], [[]] * width)
        keys: list[GroupKey] = [str(key, "utf-8") for key in _RAW_ITEMS.decode(raw[0])]
        if len(keys) * width > MAX_VALUES:
            raise NoemataError(f"the query gives more than the limit of {MAX_VALUES:,} values; group by less")
        key_type, *types = next(filter(None, _TYPES.decode(raw[-1])), ("",))
        columns = [_column(column, kind) for column, kind in zip_longest(raw[1:-1], types, fillvalue="")]
    except msgspec.DecodeError as error:
        raise NoemataError(f"cannot read ClickHouse's answer: {error}") from None
    if len(columns) != width:
        raise NoemataError("an expression gives several columns, where it must give one")
    if spell := key_speller(key_type):
        keys = [spell(key) for key in keys]
    return Groups(keys, columns, key_type)


def _column(raw: Any, type_name: str) -> list[Any]:
    items: list[Any] = (EXACT if "Decimal" in type_name else _ITEMS).decode(raw)
    convert = converter(type_name) if type_name else None
    # Most columns are plain floats.
    return [convert(item) for item in items] if convert and b'"' in bytes(raw) else items


def decode_rows(output: bytes) -> Rows:
    """The first column is the whole row again, in RowBinary and base64."""
    json, data, count = bytearray(b"["), bytearray(), 0
    try:
        start = output.index(b"\n", output.index(b"\n") + 1) + 1
        names, types = _ITEMS.decode_lines(_valid(output[:start]))
        for chunk in _chunks(output, b"\n", start):
            rows = _RAW_ITEMS.decode_lines(chunk)
            count += len(rows)
            for first, *rest in rows:
                data += base64.b64decode(memoryview(first)[1:-1])
                json += b"[%b]," % b",".join(rest)
            # Bytes that are not text take several times their size in JSON.
            if len(json) + len(data) > MAX_ROWS_BYTES:
                raise NoemataError(too_large_message(MAX_ROWS_BYTES))
    except (msgspec.DecodeError, ValueError) as error:
        raise NoemataError(f"cannot read ClickHouse's answer: {error}") from None
    json[len(json) - bool(count) :] = b"]"
    return Rows(names[1:], types[1:], msgspec.Raw(json), bytes(data), count=count)
