import asyncio

import typer

from noemata.app import resolving
from noemata.cli.common import config_of
from noemata.telemetry.logs import configure_logging

app = typer.Typer(add_completion=False)


@app.command(hidden=True)
def resolve_all(ctx: typer.Context) -> None:
    """Resolve the open alerts of a deployment that has no schedulers left. The operator runs this."""
    config = config_of(ctx)
    configure_logging(config.telemetry)
    asyncio.run(resolving.resolve_all(config))
