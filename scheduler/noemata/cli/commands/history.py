"""noemata history"""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Annotated

import typer

from noemata.app.backends import open_backends
from noemata.cli.common import Output, OutputOption, config_of, print_json, time_option
from noemata.cli.evaluating import (
    ParamOption,
    RefArgument,
    counted,
    event_line,
    open_runner,
    parse_params,
    print_note,
    show_group,
    show_value,
)
from noemata.cli.listing import one_line, print_columns
from noemata.config import Config
from noemata.operating.lookup import recorded_ref
from noemata.operating.reasons import explained
from noemata.operating.reevaluation import RUNS_TO_READ, Reevaluation, Reevaluator
from noemata.support import times
from noemata.support.errors import NoemataError, UsageError
from noemata.telemetry.history import Run, document_of, open_history

app = typer.Typer(add_completion=False)

MAX_GROUPS_SHOWN = 100


@app.command()
def history(
    ctx: typer.Context,
    ref: RefArgument,
    at: Annotated[
        str | None,
        typer.Option(help="Show the runs around this time, and re-evaluate its window: RFC 3339, -2h or now."),
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="How many runs to list.")] = 10,
    param: ParamOption = None,
    output: OutputOption = Output.TEXT,
) -> None:
    """List a workflow's runs and, with --at, show why an alert did or did not fire."""
    now = times.now()
    time = None if at is None else time_option("--at", at, now)
    if time is not None and not 0 <= time <= now:
        raise UsageError(f"--at: {times.format_time(time)} is {'in the future' if time > now else 'before 1970'}")
    asyncio.run(_history(config_of(ctx), ref, time, limit, parse_params(param), output))


async def _history(
    config: Config, name: str, time: times.Millis | None, limit: int, params: Mapping[str, str], output: Output
) -> None:
    async with open_backends(config) as backends, open_runner(config) as runner:
        await backends.require_schema(any_retention=True)
        operations, records = backends.operations(), open_history(config, backends.database)
        listing = await operations.listing()
        ref = await recorded_ref(listing, records, name)
        runs = await records.recent(ref, around=time, limit=limit if time is None else max(limit, RUNS_TO_READ))
        nearest = runs if time is None else sorted(runs, key=lambda run: abs(run.window_end - time))[:limit]
        _show_runs(sorted(nearest, key=lambda run: (run.window_end, run.started_at)), output)
        if not runs:
            print_note(
                f"no run of {ref} is recorded in the last {counted(config.file_store.run_retention_days, 'day')}"
            )
        if time is None:
            return
        found = await Reevaluator(ref, listing, operations.revisions, runner).at(time, runs, params)
    (_print_documents if output is Output.JSONL else _print_text)(found)
    if found.result.error:
        raise NoemataError(f"the re-evaluation failed: {found.result.error}")


def _show_runs(runs: Sequence[Run], output: Output) -> None:
    if output is Output.JSONL:
        for run in runs:
            print_json({"type": "run", **document_of(run)})
    elif runs:
        rows = (
            (
                times.format_time(run.window_end),
                run.outcome + (" (manual)" if run.trigger == "manual" else ""),
                run.firing if run.outcome == "succeeded" else None,
                run.events,
                f"{run.duration_seconds:.2f}s",
                run.revision or "draft",
                "; ".join(filter(None, (run.error, *run.template_errors))),
            )
            for run in runs
        )
        print_columns([("WINDOW END", "OUTCOME", "FIRING", "EVENTS", "TOOK", "REVISION", "ERROR"), *rows])


def _print_documents(found: Reevaluation) -> None:
    result = found.result
    print_json(
        {
            "type": "reevaluation",
            "workflow": found.workflow.ref,
            "window_end": times.format_time(result.time_end),
            "revision": found.revision,
            "run_id": found.run and found.run.run_id,
            "replayed": found.replayed,
            "notes": found.notes,
            "events": [] if result.error else [event.document() for event in result.events],
            "error": result.error and str(result.error),
        }
    )
    for seen, reason in explained(result):
        fields = ("step", "group", "severity", "value", "bound", "verdict")
        print_json({"type": "verdict", **{name: getattr(seen, name) for name in fields}, "reason": reason})


def _print_text(found: Reevaluation) -> None:
    result, verdicts = found.result, explained(found.result)
    source = f"revision {found.revision}" if found.revision else "the draft as it is now"
    print(f"\nRe-evaluation of the window that ended at {times.format_time(result.time_end)}, under {source}.")
    print(f"It reads the rows as they are now, after replaying {counted(found.replayed, 'earlier run')} for the state.")
    for note in found.notes:
        print(one_line(note))
    if verdicts:
        print()
        rows = (
            (
                seen.verdict,
                seen.severity,
                show_group(seen.group) or "(all rows)",
                show_value(seen.value),
                None if seen.bound is None else show_value(seen.bound),
                reason or "",
            )
            for seen, reason in verdicts[:MAX_GROUPS_SHOWN]
        )
        print_columns([("VERDICT", "SEVERITY", "GROUP", "VALUE", "BOUND", "WHY"), *rows])
    if len(verdicts) > MAX_GROUPS_SHOWN:
        print(f"and {len(verdicts) - MAX_GROUPS_SHOWN:,} more, which --output jsonl lists")
    if result.events:
        print("\n".join(["\nEvents:", *map(event_line, result.events[:MAX_GROUPS_SHOWN])]))
