"""noemata doctor"""

import asyncio
from collections import Counter
from dataclasses import asdict

import typer

from noemata.cli.common import Output, OutputOption, config_of, print_json
from noemata.cli.evaluating import counted, print_note
from noemata.cli.listing import one_line
from noemata.config import Config
from noemata.operating.doctor import diagnose

app = typer.Typer(add_completion=False)


@app.command()
def doctor(ctx: typer.Context, output: OutputOption = Output.TEXT) -> None:
    """Check connections, grants, the schema, Keeper, data and destinations, and give the fix for each fault."""
    counts = asyncio.run(_report(config_of(ctx), output))
    print_note(f"{counted(counts['fault'], 'fault')}, {counted(counts['warning'], 'warning')}")
    if counts["fault"]:
        raise typer.Exit(1)


async def _report(config: Config, output: Output) -> Counter[str]:
    counts: Counter[str] = Counter()
    async for finding in diagnose(config):
        counts[finding.status] += 1
        if output is Output.JSONL:
            print_json(asdict(finding))
            continue
        status = "FAULT" if finding.status == "fault" else finding.status
        print(f"{status:8} {finding.check:11} {one_line(finding.message)}", flush=True)
        if finding.fix:
            print(f"{'':20} fix: {one_line(finding.fix)}", flush=True)
    return counts
