"""Decodes what ClickHouse sends."""

import base64
import codecs
from typing import Any

import msgspec

from noemata.queries.ports import Rows
from noemata.sql.scan import GroupKey, Groups
from noemata.support.errors import NoemataError

COLUMNS_FORMAT = "JSONCompactColumns"
ROWS_FORMAT = "JSONCompactEachRowWithNamesAndTypes"

_RAW_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_ITEMS = msgspec.json.Decoder(list[Any])


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    """Writes a stray byte as \\xff. ClickHouse never escapes a backslash this way, so no two keys become one."""
    assert isinstance(error, UnicodeDecodeError)
    return "".join(f"\\u005cx{byte:02x}" for byte in error.object[error.start : error.end]), error.end


codecs.register_error("noemata.json", _spell_out)


def _valid(output: bytes) -> bytes:
    return output if output.isascii() else output.decode(errors="noemata.json").encode()


def decode_groups(output: bytes, width: int) -> Groups:
    """`width` is how many columns follow the key."""
    try:
        raw = _RAW_ITEMS.decode(_valid(output))
        if not raw:
            return Groups([], [[]] * width)
        keys: list[GroupKey] = [str(key, "utf-8") for key in _RAW_ITEMS.decode(raw[0])]
        columns = [_ITEMS.decode(column) for column in raw[1:]]
    except msgspec.DecodeError as error:
        raise NoemataError(f"cannot read ClickHouse's answer: {error}") from None
    if len(columns) != width:
        raise NoemataError("an expression gives several columns, where it must give one")
    return Groups(keys, columns)


def decode_rows(output: bytes) -> Rows:
    """The first column is the whole row again, in RowBinary and base64."""
    try:
        names, types, *rows = _ITEMS.decode_lines(_valid(output))
        data = b"".join(base64.b64decode(row[0]) for row in rows)
    except (msgspec.DecodeError, ValueError) as error:
        raise NoemataError(f"cannot read ClickHouse's answer: {error}") from None
    return Rows(names[1:], types[1:], [row[1:] for row in rows], data)
