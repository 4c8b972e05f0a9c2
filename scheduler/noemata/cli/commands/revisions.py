"""noemata revisions"""

import asyncio
from typing import Annotated

import typer

from noemata.app.backends import open_store
from noemata.cli.common import Output, OutputOption, config_of, print_json
from noemata.cli.evaluating import print_note
from noemata.cli.listing import print_columns
from noemata.config import Config
from noemata.operating.revisions import Entry, entries
from noemata.publishing.revisions import Revisions
from noemata.support.times import SECOND, format_time

app = typer.Typer(add_completion=False)

MAX_PATHS_SHOWN = 3


@app.command()
def revisions(
    ctx: typer.Context,
    limit: Annotated[int, typer.Option(min=1, help="How many of the newest to list, besides the current one.")] = 20,
    output: OutputOption = Output.TEXT,
) -> None:
    """List the published revisions, newest first, with the files that each added, changed and removed."""
    found = asyncio.run(_read(config_of(ctx)))
    shown = [entry for index, entry in enumerate(found) if index < limit or entry.current]
    if output is Output.JSONL:
        for entry in shown:
            print_json(entry.document())
    elif shown:
        print_columns([("REVISION", "", "PUBLISHED", "BY", "CHANGES"), *map(_row, shown)])
    if not found:
        print_note("nothing is published; run `noemata publish`")
    elif len(shown) < len(found):
        print_note(f"and {len(found) - len(shown):,} older; raise --limit")


async def _read(config: Config) -> list[Entry]:
    async with open_store(config) as store:
        published = Revisions(store)
        return entries(await published.all(), await published.current())


def _row(entry: Entry) -> tuple[str, ...]:
    revision, changes = entry.revision, entry.changes.marked()
    more = f", and {len(changes) - MAX_PATHS_SHOWN:,} more" if len(changes) > MAX_PATHS_SHOWN else ""
    return (
        revision.id,
        "current" if entry.current else "",
        format_time(revision.created_at - revision.created_at % SECOND),
        revision.managed_by or "publish",
        ", ".join(changes[:MAX_PATHS_SHOWN]) + more,
    )
