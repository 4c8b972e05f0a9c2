"""What the commands that evaluate the draft share."""

import json
import sys
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Annotated, Any

import typer

from noemata.alerts.events import Event
from noemata.cli.common import Output, print_json, printable
from noemata.clickhouse.connect import data_database
from noemata.config import Config
from noemata.evaluation.measures import Measure, Measures, is_number
from noemata.queries.runner import QueryRunner
from noemata.support.errors import UsageError
from noemata.support.numbers import digits_for
from noemata.support.times import format_time
from noemata.workspace.draft import ignored_files, read_draft
from noemata.workspace.problems import error_lines
from noemata.workspace.teams import Teams, catalog_of
from noemata.workspace.workflow import Workflow

RefArgument = Annotated[
    str, typer.Argument(help="A workflow's ref, such as @frames/checks.workflows.yaml#errors, or just its id.")
]
ParamOption = Annotated[
    list[str] | None, typer.Option("--param", metavar="NAME=VALUE", help="A value for a param of its frame.")
]


def draft_workflow(config: Config, ref: str) -> Workflow:
    with naming_ignored_files(config):
        return catalog_of(read_draft(config.workspace), Teams.of(config)).find(ref)


@contextmanager
def naming_ignored_files(config: Config) -> Iterator[None]:
    """What cannot be found may be in a file with the wrong name."""
    try:
        yield
    except UsageError as error:
        raise UsageError("\n".join([str(error), *error_lines(ignored_files(config.workspace))])) from None


@asynccontextmanager
async def open_runner(config: Config) -> AsyncIterator[QueryRunner]:
    database = data_database(config)
    try:
        yield QueryRunner(database, config.workflows, config.metrics)
    finally:
        await database.close()


def parse_params(pairs: Sequence[str] | None) -> dict[str, str]:
    params = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals or name in params or pair != pair.encode(errors="replace").decode():
            raise UsageError(f"--param: write each param once, in UTF-8, as NAME=VALUE; got {pair!r}")
        params[name] = value
    return params


def show_value(value: Any, measure: Measure) -> str:
    if measure.unit != "number" and is_number(value):
        return measure.text(value)
    if isinstance(value, float):
        return f"{value:.{digits_for(value, [bound.value for bound in measure.bounds], 6)}g}"
    return json.dumps(value, ensure_ascii=False)


def show_group(group: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in group.items())


def event_line(event: Event, measures: Measures, name: str = "") -> str:
    measure = measures.of(event)
    parts = [format_time(event.time), f"{event.kind:8}", f"{event.severity:8}", name, show_group(event.group)]
    if event.kind == "changed":
        parts.append(f"{show_value(event.previous, measure)} -> {show_value(event.value, measure)}")
    elif event.value is not None:
        parts.append(f"value={show_value(event.value, measure)}")
    parts += [f"({event.reason})" if event.reason else "", event.summary or ""]
    return printable("  ".join(filter(None, parts)).rstrip().replace("\n", "\\n"))


def print_event(event: Event, measures: Measures, output: Output, name: str = "") -> None:
    if output is Output.JSONL:
        print_json(event.document())
    else:
        print(event_line(event, measures, name))


def print_note(message: str) -> None:
    """On standard error, which leaves standard output to the results."""
    print(printable(message), file=sys.stderr)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
