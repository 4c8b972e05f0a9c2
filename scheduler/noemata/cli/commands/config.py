"""noemata config"""

import typer

from noemata.cli.setting_up import setup_command

# Boxed help cuts the longer flags short on a narrow terminal.
app = typer.Typer(add_completion=False, rich_markup_mode=None)
app.command(help="Ask the set-up questions again, with the present answers as defaults, and apply the schema.")(
    setup_command(first=False)
)
