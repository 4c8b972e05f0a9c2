"""noemata search"""

import asyncio
from dataclasses import asdict
from typing import Annotated

import typer

from noemata.app.backends import open_store
from noemata.cli.common import Output, OutputOption, config_of, print_json
from noemata.cli.evaluating import counted, print_note
from noemata.cli.listing import one_line
from noemata.config import Config
from noemata.operating.lookup import revision_named
from noemata.operating.revisions import hits
from noemata.publishing.revisions import Revisions
from noemata.support.errors import NoemataError, UsageError

app = typer.Typer(add_completion=False)

MAX_TEXT = 1000


@app.command()
def search(
    ctx: typer.Context,
    text: Annotated[str, typer.Argument(help="Plain text, matched in any case.")],
    revision: Annotated[str | None, typer.Option(help="Search this revision, in place of the current one.")] = None,
    output: OutputOption = Output.TEXT,
) -> None:
    """Find text in the published files. State is never searched."""
    if not text.strip() or len(text) > MAX_TEXT or "\n" in text or text != text.encode(errors="replace").decode():
        raise UsageError(f"give one line of text to search for, in UTF-8, of at most {MAX_TEXT:,} characters")
    searched, files = asyncio.run(_search(config_of(ctx), text, revision))
    found = list(hits(files, text))
    for hit in found:
        if output is Output.JSONL:
            print_json({"revision": searched, **asdict(hit)})
        else:
            print(one_line(f"{hit.path}:{hit.line}: {hit.text}"))
    print_note(f"{counted(len(found), 'line')} in {counted(len(files), 'file')} of revision {searched}")


async def _search(config: Config, text: str, name: str | None) -> tuple[str, dict[str, bytes]]:
    async with open_store(config) as store:
        revisions = Revisions(store)
        revision = await revisions.current() if name is None else revision_named(await revisions.all(), name)
        if revision is None:
            raise NoemataError("nothing is published, so there is nothing to search; run `noemata publish`")
        return revision.id, await revisions.search(text, revision)
