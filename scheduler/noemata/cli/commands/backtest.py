"""noemata backtest"""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from noemata.alerts.events import Event
from noemata.authoring.backtest_page import backtest_page, overview_page, section_of
from noemata.authoring.backtest_selection import Selection, is_one_workflow, select
from noemata.authoring.backtest_summary import Overview, Summary
from noemata.cli.backtesting import overview_lines, progress, timeline_lines
from noemata.cli.common import Output, OutputOption, config_of, print_error, time_option
from noemata.cli.evaluating import (
    ParamOption,
    counted,
    naming_ignored_files,
    open_runner,
    parse_params,
    print_event,
    print_note,
)
from noemata.cli.listing import one_line
from noemata.cli.reporting import save_report
from noemata.clickhouse.database import LOGIN_REFUSED, ClickHouseError
from noemata.config import Config
from noemata.evaluation.backtest import Occurrence, count_occurrences
from noemata.evaluation.backtest import backtest as replay
from noemata.evaluation.measures import Measures
from noemata.evaluation.timeline import Timeline
from noemata.queries.runner import QueryRunner
from noemata.support import times
from noemata.support.errors import NoemataError
from noemata.workspace.catalog import Catalog
from noemata.workspace.draft import read_draft
from noemata.workspace.teams import Teams, catalog_of
from noemata.workspace.workflow import Workflow

app = typer.Typer(add_completion=False)

# So many refusals in a row mean that the SQL is wrong, and not the data.
MAX_REFUSALS = 10
# Workflows that are replayed side by side. Each holds its events until those before it are printed.
AT_ONCE = 4
_STOPPED = f"stopped, because ClickHouse refused {MAX_REFUSALS} occurrences in a row"


@dataclass(frozen=True, slots=True)
class _Options:
    config: Config
    start: times.Millis
    end: times.Millis
    prefetch: bool
    html: Path | None
    output: Output


@app.command()
def backtest(
    ctx: typer.Context,
    names: Annotated[
        list[str],
        typer.Argument(metavar="REF...", help="A workflow's ref or id, or a file or folder of @frames/."),
    ],
    first: Annotated[str, typer.Option("--from", help="The first window's end: RFC 3339, or an offset such as -2h.")],
    last: Annotated[str, typer.Option("--to", help="The last window's end.")] = "now",
    param: ParamOption = None,
    prefetch: Annotated[bool, typer.Option(help="Read many windows of a threshold or of PromQL in one query.")] = True,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a self-contained chart here.")] = None,
    output: OutputOption = Output.TEXT,
) -> None:
    """Show the events that workflows would have emitted. Nothing is stored or delivered."""
    config, now, params = config_of(ctx), times.now(), parse_params(param)
    options = _Options(
        config, time_option("--from", first, now), time_option("--to", last, now), prefetch, html, output
    )
    catalog = catalog_of(read_draft(config.workspace), Teams.of(config))
    with naming_ignored_files(config):
        is_one = len(names) == 1 and is_one_workflow(catalog, names[0], config.workspace)
        chosen = catalog.find(names[0]) if is_one else select(catalog, names, config.workspace, params)
    succeeded = asyncio.run(
        _one(chosen, params, options) if isinstance(chosen, Workflow) else _several(chosen, catalog, options)
    )
    if not succeeded:
        raise typer.Exit(1)


async def _replay(
    workflow: Workflow,
    params: Mapping[str, str],
    runner: QueryRunner,
    options: _Options,
    follow: Callable[[Occurrence], None],
) -> Summary:
    ranking, refusals = options.config.workflows.ranking, 0
    summary = Summary(ranking, Timeline(workflow.plan, ranking))
    async for occurrence in replay(
        workflow,
        runner,
        first=options.start,
        last=options.end,
        params=params,
        prefetch=options.prefetch,
        healthy=options.html is not None,
    ):
        summary.add(occurrence)
        follow(occurrence)
        refusals = refusals + 1 if isinstance(occurrence.error, ClickHouseError) else 0
        if refusals == MAX_REFUSALS:
            summary.stopped = True
            break
        # Prefetched windows never wait, and the answers for other workflows must be read within their time.
        await asyncio.sleep(0)
    return summary


async def _one(workflow: Workflow, params: Mapping[str, str], options: _Options) -> bool:
    workflow, output = workflow.planned_for(params), options.output
    total, measures = count_occurrences(workflow, options.start, options.end), Measures(workflow.plan)
    failing, warned = False, set[str]()

    def follow(occurrence: Occurrence) -> None:
        nonlocal failing
        advance(1)
        for event in occurrence.events:
            print_event(event, measures, output)
        for message in sorted(set(occurrence.template_errors) - warned):
            print_note(f"warning: {message}")
        warned.update(occurrence.template_errors)
        if occurrence.error and not failing:
            print_error(f"{times.format_time(occurrence.time_end)}: {occurrence.error}")
        failing = occurrence.error is not None

    async with open_runner(options.config) as runner:
        with progress(total, print_above=output is Output.TEXT) as advance:
            summary = await _replay(workflow, params, runner, options, follow)
    if summary.stopped:
        raise NoemataError(_STOPPED)
    if output is Output.TEXT:
        for line in timeline_lines(summary):
            print(line, flush=True)
    failed = f", {len(summary.failures):,} failed" if summary.failures else ""
    found = f"{counted(summary.events, 'event')} from {counted(summary.occurrences, 'occurrence')}{failed}"
    print_note(f"{found}; it would have sent {summary.pages_in_words}")
    if options.html:
        save_report("--html", options.html, backtest_page(workflow, summary))
    return not summary.failures


async def _several(chosen: Selection, catalog: Catalog, options: _Options) -> bool:
    workflows = [(workflow.planned_for(params), params) for workflow, params in chosen.workflows]
    counts = {workflow.ref: count_occurrences(workflow, options.start, options.end) for workflow, _ in workflows}
    overview = Overview(options.config.workflows.ranking, options.start, options.end, map(catalog.as_written, counts))
    errors, sections = list(chosen.errors), []
    for message in chosen.skipped:
        print_note(f"note: {one_line(message)}")
    for message in errors:
        print_error(message)

    async def replayed(workflow: Workflow, params: Mapping[str, str]) -> Callable[[], None]:
        events: list[Event] = []
        warnings: dict[str, None] = {}

        def follow(occurrence: Occurrence) -> None:
            if isinstance(occurrence.error, ClickHouseError) and occurrence.error.code in LOGIN_REFUSED:
                raise occurrence.error
            advance(1)
            events.extend(occurrence.events)
            warnings.update(dict.fromkeys(occurrence.template_errors))

        summary = await _replay(workflow, params, runner, options, follow)
        advance(counts[workflow.ref] - summary.occurrences)
        return partial(report, workflow, summary, events, list(warnings))

    def report(workflow: Workflow, summary: Summary, events: list[Event], warnings: list[str]) -> None:
        ref, measures = catalog.as_written(workflow.ref), Measures(workflow.plan)
        name = overview.add(ref, summary)
        for event in events:
            print_event(event, measures, options.output, name)
        for message in warnings:
            print_note(f"warning: {ref}: {message}")
        if summary.failures:
            how = _STOPPED if summary.stopped else f"{len(summary.failures):,} of {summary.occurrences:,} runs failed"
            # An id may only resemble a rule's name.
            named = ref if workflow.name in ref else f"{ref} ({workflow.name})"
            errors.append(f"{named}: {how}; at {times.format_time(summary.failures[0])}: {summary.first_error}")
            print_error(errors[-1])
        if options.html and summary.events:
            sections.append(section_of(ref, workflow, summary))

    running: deque[asyncio.Task[Callable[[], None]]] = deque()
    async with open_runner(options.config) as runner:
        with progress(sum(counts.values()), print_above=options.output is Output.TEXT) as advance:
            try:
                for workflow, params in workflows:
                    running.append(asyncio.create_task(replayed(workflow, params)))
                    if len(running) == min(AT_ONCE, runner.config.concurrency):
                        (await running.popleft())()
                while running:
                    (await running.popleft())()
            finally:
                for task in running:
                    task.cancel()
                await asyncio.gather(*running, return_exceptions=True)
    for line in overview_lines(overview):
        if options.output is Output.TEXT:
            print(line, flush=True)
        else:
            print_note(line)
    failed = f"; {len(errors):,} failed" if errors else ""
    paged = f"{len(overview.paging):,} of {counted(len(workflows), 'workflow')} fired"
    print_note(f"{paged}; they would have sent {overview.pages_in_words}{failed}")
    if options.html:
        save_report("--html", options.html, overview_page(overview, errors, sections))
    return not errors
