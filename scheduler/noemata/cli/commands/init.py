"""noemata init"""

import typer

from noemata.cli.setting_up import setup_command

# Boxed help cuts the longer flags short on a narrow terminal.
app = typer.Typer(add_completion=False, rich_markup_mode=None)
app.command(help="Set a workspace up: its config, starter alerts and the schema. It overwrites nothing of yours.")(
    setup_command(first=True)
)
