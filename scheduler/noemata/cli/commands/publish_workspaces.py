import asyncio
from pathlib import Path
from typing import Annotated

import typer

from noemata.app.backends import open_store
from noemata.cli.common import config_of
from noemata.clickhouse.connect import data_database
from noemata.config import Config
from noemata.publishing.compiling import Compiler
from noemata.publishing.formats import Bundle
from noemata.publishing.revisions import Revision
from noemata.publishing.workspaces import publish_bundle
from noemata.support.errors import NoemataError, UsageError
from noemata.workspace.teams import Teams

app = typer.Typer(add_completion=False)


@app.command(hidden=True)
def publish_workspaces(
    ctx: typer.Context,
    folder: Annotated[Path, typer.Argument(help="Holds the parts of the operator's bundle.")],
    report: Annotated[Path | None, typer.Option(help="If it fails, also write why here.")] = None,
) -> None:
    """Publish a deployment's NoemataWorkspace resources. The operator runs this."""
    try:
        parts = sorted(folder.glob("part-*"))
        if not parts:
            raise UsageError(f"{folder} holds no bundle")
        revision = asyncio.run(_publish(config_of(ctx), Bundle.unpack(b"".join(map(Path.read_bytes, parts)))))
    except NoemataError as error:
        if report:
            report.write_text(str(error), encoding="utf-8")
        raise
    print(f"published revision {revision.id} (files: {len(revision.files)})")


async def _publish(config: Config, bundle: Bundle) -> Revision:
    async with open_store(config) as store:
        data = data_database(config)
        try:
            return await publish_bundle(store, bundle, Teams.of(config), Compiler(data, config).problem_of)
        finally:
            await data.close()
