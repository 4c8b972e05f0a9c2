"""Instants and durations. Both are whole milliseconds everywhere inside the program."""

import re
import time
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

Millis = int

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
# Keeps every window's start inside the range of ClickHouse's DateTime64.
MAX_DURATION = 3650 * DAY

DURATION_PATTERN = r"^([0-9]{1,12}(ms|s|m|h|d|w))+$"
_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def now() -> Millis:
    return time.time_ns() // 1_000_000


def parse_duration(text: object) -> Millis:
    if not isinstance(text, str) or not re.fullmatch(DURATION_PATTERN, text):
        raise ValueError(f'{text!r} is not a duration; write text such as "500ms", "90s", "1h30m" or "7d"')
    total = sum(int(count) * _UNITS[unit] for count, unit in re.findall(r"([0-9]+)([a-z]+)", text))
    if total > MAX_DURATION:
        raise ValueError(f"{text!r} is longer than the limit of {format_duration(MAX_DURATION)}")
    return total


def format_duration(duration: Millis) -> str:
    parts = []
    for unit in ("d", "h", "m", "s", "ms"):
        count, duration = divmod(duration, _UNITS[unit])
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


def to_datetime(instant: Millis) -> datetime:
    return _EPOCH + timedelta(milliseconds=instant)


def from_datetime(moment: datetime) -> Millis:
    return (moment - _EPOCH) // timedelta(milliseconds=1)


def format_time(instant: Millis) -> str:
    """RFC 3339 in UTC, with a fraction only when there is one."""
    precision = "milliseconds" if instant % SECOND else "seconds"
    return to_datetime(instant).isoformat(timespec=precision).replace("+00:00", "Z")


def parse_time(text: str, *, relative_to: Millis) -> Millis:
    """Read `now`, an offset such as `-2h`, or an RFC 3339 time."""
    if text == "now":
        return relative_to
    if text.startswith("-"):
        return relative_to - parse_duration(text[1:])
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise ValueError(f"{text!r} is not a time; write 2026-03-01T10:00:00Z, -2h or now") from None
    if moment.tzinfo is None:
        raise ValueError(f"{text!r} has no time zone; write it as {moment.isoformat()}Z for UTC, or add an offset")
    return from_datetime(moment)


Duration = Annotated[
    Millis,
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration),
    WithJsonSchema({"type": "string", "pattern": DURATION_PATTERN}),
]
"""A model field that users write as text and the program reads as milliseconds."""
