"""Options and output that every command shares."""

import re
import sys
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from noemata.config import Config, load_config
from noemata.support import times
from noemata.support.errors import UsageError
from noemata.support.jsonfile import why_not_a_file


class Output(StrEnum):
    TEXT = "text"
    JSONL = "jsonl"


OutputOption = Annotated[Output, typer.Option("--output", "-o", help="Text for people, or one JSON object a line.")]


def config_path(ctx: typer.Context) -> Path:
    path: Path = ctx.obj
    # A pipe that the shell made, as for --config <(...), has no such name.
    if path.suffix == ".json":
        with suppress(OSError):
            if cause := why_not_a_file(path.stat().st_mode):
                raise UsageError(f"cannot read {path}: {cause}")
    return path


def config_of(ctx: typer.Context) -> Config:
    return load_config(config_path(ctx))


def time_option(flag: str, text: str, now: times.Millis) -> times.Millis:
    try:
        return times.parse_time(text, relative_to=now)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None


def printable(text: str) -> str:
    """Users' text with its control characters spelt out, so that it cannot drive a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: repr(found[0])[1:-1], text)


def print_json(document: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(document) + b"\n")
    sys.stdout.buffer.flush()


def print_error(message: str) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)
