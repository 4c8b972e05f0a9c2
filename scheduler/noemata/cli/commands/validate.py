"""noemata validate"""

import asyncio
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from noemata.authoring.ci import Annotator, junit_xml, validation_results
from noemata.authoring.testing.suite import suite_problems
from noemata.cli.common import Output, OutputOption, config_of, print_json, time_option
from noemata.cli.evaluating import counted, open_runner, print_note
from noemata.cli.listing import one_line
from noemata.cli.reporting import (
    GithubOption,
    JunitOption,
    StrictOption,
    offline_config,
    offline_ranking,
    print_annotations,
    save_report,
)
from noemata.evaluation.validation import validate_draft, validate_online, validate_resources
from noemata.support import times
from noemata.support.errors import UsageError
from noemata.workspace.draft import read_tests
from noemata.workspace.problems import MAX_PRINTED, more, shortened
from noemata.workspace.reading import MAX_FILE_BYTES
from noemata.workspace.teams import Teams

app = typer.Typer(add_completion=False)


@app.command()
def validate(
    ctx: typer.Context,
    online: Annotated[bool, typer.Option("--online", help="Also compile every scalar and run each workflow.")] = False,
    to: Annotated[str, typer.Option(help="The window's end for --online: RFC 3339, or an offset such as -2h.")] = "now",
    file: Annotated[
        list[Path] | None,
        typer.Option("--file", "-f", help="Check NoemataWorkspace resources in YAML (- for standard input) instead."),
    ] = None,
    strict: StrictOption = False,
    junit: JunitOption = None,
    github: GithubOption = False,
    output: OutputOption = Output.TEXT,
) -> None:
    """Check the workspace's files. Nothing is stored or delivered."""
    end = time_option("--to", to, times.now())
    if file:
        report = validate_resources({str(path): _read(path) for path in file}, offline_ranking(ctx))
        annotator = Annotator(None, file[0] if len(file) == 1 and str(file[0]) != "-" else None)
    else:
        config = offline_config(ctx)
        workspace = config.workspace
        report, annotator = validate_draft(workspace, config.workflows.ranking, Teams.of(config)), Annotator(workspace)
        report.problems += suite_problems(read_tests(workspace), report.catalog, workspace)

    async def ask_clickhouse() -> None:
        async with open_runner(config_of(ctx)) as runner:
            await validate_online(report, runner, time_end=end)

    if online:
        asyncio.run(ask_clickhouse())
    if strict:
        report.add(report.warnings)
    for level, problems in (("error", report.problems), ("warning", report.warnings)):
        for problem in problems[:MAX_PRINTED]:
            if output is Output.JSONL:
                print_json({"level": level, **asdict(problem)})
            else:
                print(f"{level}: {one_line(shortened(str(problem)))}")
        for note in more(len(problems) - MAX_PRINTED, level):
            print_note(note)
        if github:
            print_annotations(annotator, level, problems, output)
    if junit:
        save_report("--junit", junit, junit_xml("noemata validate", validation_results(report)))
    if report.problems:
        print_note(counted(len(report.problems), "error"))
        raise typer.Exit(1)
    doubted = f", with {counted(len(report.warnings), 'warning')}" if report.warnings else ""
    print_note(f"{counted(len(report.catalog.workflows), 'workflow')}, all valid{doubted}")


def _read(path: Path) -> bytes:
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
