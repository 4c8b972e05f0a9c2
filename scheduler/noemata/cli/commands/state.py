"""noemata state"""

import asyncio
import json
import sys
from typing import Annotated, Any

import typer

from noemata.app.backends import open_operations
from noemata.cli.common import Output, OutputOption, config_of, print_json, printable
from noemata.cli.evaluating import RefArgument, counted, print_note
from noemata.cli.listing import one_line
from noemata.config import Config
from noemata.evaluation.state import UnknownStateFormatError, describe_state, open_alerts
from noemata.operating.lookup import deployed_ref
from noemata.scheduling.operations import Operations, WorkflowStatus
from noemata.state.payloads import PayloadMissingError
from noemata.support.times import format_time

app = typer.Typer(add_completion=False, no_args_is_help=True, help="Show or reset what a workflow remembers.")

_UNRESOLVED = (
    "Only a scheduler that has kept running still knows its open alerts. Otherwise none is resolved, and Alertmanager "
    "ends them after hold_for"
)


@app.command()
def show(ctx: typer.Context, ref: RefArgument, output: OutputOption = Output.TEXT) -> None:
    """Print a workflow's committed state."""
    document = asyncio.run(_describe(config_of(ctx), ref))
    if output is Output.JSONL:
        print_json(document)
    else:
        print(printable(json.dumps(document, indent=2, ensure_ascii=False)))


@app.command()
def reset(
    ctx: typer.Context,
    ref: RefArgument,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first, as it does on a terminal.")] = False,
    output: OutputOption = Output.TEXT,
) -> None:
    """Empty a workflow's state and resolve its open alerts. Safe while it runs, and its schedule stays as it is."""
    config = config_of(ctx)
    status, firing, doubt = asyncio.run(_read(config, ref))
    if sys.stdin.isatty() and not yes:
        question = f"Empty the state of {status.ref}, with {counted(firing, 'open alert')}?"
        typer.confirm(one_line(question), abort=True, err=True)
    asyncio.run(_reset(config, status.ref))
    if doubt:
        print_note(one_line(f"warning: {doubt}. {_UNRESOLVED}"))
    if output is Output.JSONL:
        print_json({"ref": status.ref, "reset": True, "firing": firing})
    else:
        alerts = f"; its scheduler resolves {counted(firing, 'open alert')}" if firing else ""
        print(one_line(f"{status.ref} starts from empty state at its next run{alerts}"))


async def _status(operations: Operations, name: str) -> WorkflowStatus:
    return await operations.status(deployed_ref(await operations.listing(), name))


async def _read(config: Config, name: str) -> tuple[WorkflowStatus, int, str | None]:
    """With how many open alerts can be resolved, and why there may be others."""
    async with open_operations(config) as operations:
        status = await _status(operations, name)
        if status.is_corrupt and status.record.payload is None:
            return status, 0, "its record no longer says where its state is"
        try:
            state = await operations.state(status)
            return status, len(open_alerts(state)) if state else 0, None
        except (PayloadMissingError, UnknownStateFormatError) as error:
            return status, 0, str(error) if status.record.firing or status.is_corrupt else None


async def _reset(config: Config, ref: str) -> None:
    async with open_operations(config) as operations:
        await operations.reset(ref)


async def _describe(config: Config, name: str) -> dict[str, Any]:
    async with open_operations(config) as operations:
        status = await _status(operations, name)
        state, record = await operations.state(status), status.record
    return {
        "ref": status.ref,
        "last_occurrence": None if record.cursor is None else format_time(record.cursor),
        "version": record.version,
        "running_on": record.owner,
        "written_at": format_time(record.payload.written_at) if state and record.payload else None,
        "state": describe_state(state) if state else None,
    }
