import asyncio
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Annotated, Any

import typer

from noemata.cli.common import Output, OutputOption, config_of, print_json, printable
from noemata.config import Config
from noemata.schema.record import SchemaRecord
from noemata.schema.report import Report
from noemata.schema.upgrade import check_schema, upgrade_schema
from noemata.support.errors import NoemataError, SchemaOutdatedError, UsageError
from noemata.telemetry.logs import configure_logging

app = typer.Typer(add_completion=False, no_args_is_help=True, help="Check or upgrade the deployment's tables.")

ReportOption = Annotated[Path | None, typer.Option("--report", help="Also write the result here, as JSON.")]
DeploymentOption = Annotated[str | None, typer.Option(help="The NoemataDeployment to name in the record.")]


@app.command()
def check(
    ctx: typer.Context,
    report: ReportOption = None,
    deployment: DeploymentOption = None,
    output: OutputOption = Output.TEXT,
) -> None:
    """Say what an upgrade would do, and whether it can. Exits 3 if one is needed, and 4 if it is refused."""
    if _run(ctx, check_schema, report, deployment, output).outcome == "needs_upgrade":
        raise typer.Exit(SchemaOutdatedError.exit_status)


@app.command()
def upgrade(
    ctx: typer.Context,
    report: ReportOption = None,
    deployment: DeploymentOption = None,
    output: OutputOption = Output.TEXT,
) -> None:
    """Create and extend the tables, with the admin credentials. Safe to repeat, and to run twice at once."""
    _run(ctx, upgrade_schema, report, deployment, output)


def _run(
    ctx: typer.Context,
    action: Callable[[Config, str | None], Coroutine[Any, Any, Report]],
    path: Path | None,
    deployment: str | None,
    output: Output,
) -> Report:
    needed = None
    try:
        config = config_of(ctx)
        configure_logging(config.telemetry)
        needed = SchemaRecord.needed_by(config.file_store, deployment)
        report = asyncio.run(action(config, deployment))
    except NoemataError as error:
        _save(Report.of_error(error, needed), path, output)
        raise
    _save(report, path, output)
    if output is Output.TEXT:
        print(printable(report.message))
    return report


def _save(report: Report, path: Path | None, output: Output) -> None:
    if output is Output.JSONL:
        print_json(report.model_dump())
    if path:
        try:
            path.write_text(report.model_dump_json(), encoding="utf-8")
        except OSError as error:
            raise UsageError(f"--report: cannot write {path}: {error.strerror}") from None
