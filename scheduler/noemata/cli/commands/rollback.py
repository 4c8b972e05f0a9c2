"""noemata rollback"""

import asyncio
from dataclasses import asdict
from typing import Annotated

import typer

from noemata.app.backends import open_store
from noemata.cli.common import Output, OutputOption, config_of, print_json
from noemata.cli.evaluating import print_note
from noemata.cli.listing import one_line
from noemata.config import Config
from noemata.operating.lookup import revision_named
from noemata.operating.revisions import Changes
from noemata.publishing.formats import teams_in
from noemata.publishing.revisions import Revision, Revisions
from noemata.workspace.problems import MAX_PRINTED, error_lines
from noemata.workspace.teams import Teams, catalog_of

app = typer.Typer(add_completion=False)


@app.command()
def rollback(
    ctx: typer.Context,
    revision: Annotated[str, typer.Argument(help="An id from `noemata revisions`, or the start of one.")],
    output: OutputOption = Output.TEXT,
) -> None:
    """Make an earlier revision the current one. The draft on disk and the workflows' state stay as they are."""
    before, after = asyncio.run(_roll_back(config_of(ctx), revision))
    changes = Changes.between(before, after)
    if output is Output.JSONL:
        print_json({"revision": after.id, "previous": before and before.id, **asdict(changes)})
    elif before and before.id == after.id:
        print(f"already current: revision {after.id}")
    else:
        undo = f"; `noemata rollback {before.id}` undoes this" if before else ""
        print("\n".join([f"revision {after.id} is current{undo}", *map(one_line, changes.marked())]))


async def _roll_back(config: Config, name: str) -> tuple[Revision | None, Revision]:
    async with open_store(config) as store:
        revisions = Revisions(store)
        before = await revisions.current(fresh=True)
        after = await revisions.roll_back(revision_named(await revisions.all(), name).id)
        # The release that published it may have accepted what this one does not.
        catalog = catalog_of(await revisions.files(after), teams_in(after.notes, Teams.of(config)))
        for problem in error_lines(catalog.problems, MAX_PRINTED):
            print_note(f"warning: {problem}")
        return before, after
