import asyncio
from collections.abc import Mapping
from typing import Annotated

import typer

from noemata.app.backends import open_store
from noemata.cli.common import Output, OutputOption, config_of, print_json
from noemata.cli.evaluating import print_note
from noemata.cli.listing import one_line
from noemata.cli.planning import plan_publishing
from noemata.cli.reporting import StrictOption, print_warnings
from noemata.config import Config
from noemata.evaluation.validation import validate_shared
from noemata.publishing.revisions import Revision, Revisions
from noemata.store.files import StoreError, content_hash
from noemata.support.errors import NoemataError
from noemata.workspace.problems import MAX_PRINTED, error_lines
from noemata.workspace.teams import Teams

app = typer.Typer(add_completion=False)


@app.command()
def publish(
    ctx: typer.Context,
    only_plan: Annotated[
        bool, typer.Option("--plan", help="Publish nothing. Show what would change, and which alerts that resolves.")
    ] = False,
    strict: StrictOption = False,
    allow_empty: Annotated[
        bool, typer.Option("--allow-empty", help="Publish a draft with no files, which removes every workflow.")
    ] = False,
    take_over: Annotated[
        bool, typer.Option("--take-over", help="Replace a revision that is damaged, or that an operator managed.")
    ] = False,
    output: OutputOption = Output.TEXT,
) -> None:
    """Validate the draft and make it the current revision. Local files are never published."""
    config = config_of(ctx)
    report = validate_shared(config.workspace, config.workflows.ranking, Teams.of(config))
    files, catalog = report.files, report.catalog
    if strict:
        report.add(report.warnings)
    print_warnings(report.warnings)
    if not files and not allow_empty:
        raise NoemataError(
            f"{config.workspace / '@frames'} holds no shared files; to remove every workflow, pass --allow-empty"
        )
    if report.problems:
        heading = f"nothing was published, because the draft {'is invalid' if catalog.problems else 'has warnings'}:"
        raise NoemataError("\n".join([heading, *error_lines(report.problems, MAX_PRINTED)]))
    plan, unknown = None, None
    try:
        plan = asyncio.run(plan_publishing(config, files, catalog))
    except StoreError as error:
        # A damaged revision is mended by publishing.
        if only_plan:
            raise
        unknown = error
    if plan and only_plan:
        revision, changed, lines = plan.current, plan.changes_files, []
    else:
        revision, changed = asyncio.run(_publish(config, files, take_over))
        verb = "published" if changed else "already current:"
        lines = [f"{verb} revision {revision.id} (files: {len(files)}, workflows: {len(catalog.workflows)})"]
    if output is Output.JSONL:
        counts = {"files": len(files), "workflows": len(catalog.workflows)}
        print_json(
            {"revision": revision and revision.id, "changed": changed, **counts, "plan": plan and plan.document()}
        )
    else:
        print("\n".join(map(one_line, [*lines, *(plan.lines(catalog) if plan and (changed or only_plan) else ())])))
    if unknown:
        print_note(f"warning: what changed is not known: {unknown}")


async def _publish(config: Config, files: Mapping[str, bytes], take_over: bool) -> tuple[Revision, bool]:
    async with open_store(config) as store:
        revisions = Revisions(store)
        before = await revisions.head(fresh=True)
        notes = {"teams": Teams.of(config).folders} if config.teams else {}
        revision = await revisions.publish(files, notes=notes, take_over=take_over)
        return revision, before is None or before.hash != content_hash(revision.as_head())
