"""noemata backtest"""

import asyncio
from typing import Annotated

import typer

from noemata import times
from noemata.cli.common import Output, OutputOption, config_of, print_error, time_option
from noemata.cli.evaluating import (
    ParamOption,
    RefArgument,
    counted,
    draft_workflow,
    open_runner,
    parse_params,
    print_event,
    print_note,
)
from noemata.clickhouse.database import ClickHouseError
from noemata.errors import NoemataError
from noemata.evaluation.backtest import backtest as replay

app = typer.Typer(add_completion=False)

# So many refusals in a row mean that the SQL is wrong, and not the data.
MAX_REFUSALS = 10


@app.command()
def backtest(
    ctx: typer.Context,
    ref: RefArgument,
    first: Annotated[str, typer.Option("--from", help="The first window's end: RFC 3339, or an offset such as -2h.")],
    last: Annotated[str, typer.Option("--to", help="The last window's end.")] = "now",
    param: ParamOption = None,
    prefetch: Annotated[bool, typer.Option(help="Read many of a threshold's windows in one query.")] = True,
    output: OutputOption = Output.TEXT,
) -> None:
    """Show the events that a workflow would have emitted. Nothing is stored or delivered."""
    config, now, params = config_of(ctx), times.now(), parse_params(param)
    start, end = time_option("--from", first, now), time_option("--to", last, now)
    workflow = draft_workflow(config, ref)

    async def show() -> int:
        occurrences = events = failures = refusals = 0
        failing, warned = False, set[str]()
        async with open_runner(config) as runner:
            async for occurrence in replay(workflow, runner, first=start, last=end, params=params, prefetch=prefetch):
                occurrences, events = occurrences + 1, events + len(occurrence.events)
                for event in occurrence.events:
                    print_event(event, output)
                for message in sorted(set(occurrence.template_errors) - warned):
                    print_note(f"warning: {message}")
                warned.update(occurrence.template_errors)
                if occurrence.error and not failing:
                    print_error(f"{times.format_time(occurrence.time_end)}: {occurrence.error}")
                failing = occurrence.error is not None
                failures += failing
                refusals = refusals + 1 if isinstance(occurrence.error, ClickHouseError) else 0
                if refusals == MAX_REFUSALS:
                    raise NoemataError(f"stopped, because ClickHouse refused {MAX_REFUSALS} occurrences in a row")
        failed = f", {failures:,} failed" if failures else ""
        print_note(f"{counted(events, 'event')} from {counted(occurrences, 'occurrence')}{failed}")
        return failures

    if asyncio.run(show()):
        raise typer.Exit(1)
