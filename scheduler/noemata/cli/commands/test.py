"""noemata test"""

import asyncio
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from noemata.authoring.ci import Annotator, Result, junit_xml
from noemata.authoring.testing.running import run_tests
from noemata.authoring.testing.suite import AnyTest, read_suite, selected
from noemata.cli.common import Output, OutputOption, config_path, print_json
from noemata.cli.evaluating import print_note
from noemata.cli.listing import one_line
from noemata.cli.reporting import GithubOption, JunitOption, offline_config, print_annotations, save_report
from noemata.config import Config
from noemata.config.loading import config_from
from noemata.support.errors import UsageError
from noemata.workspace.catalog import build_catalog
from noemata.workspace.draft import ignored_files, is_for_promtool, read_draft, read_file, read_tests
from noemata.workspace.names import ROOT, is_yaml
from noemata.workspace.problems import MAX_IN_MESSAGE, more
from noemata.workspace.teams import Teams, catalog_of

app = typer.Typer(add_completion=False)

_WORDS = {"passed": "ok", "failed": "FAIL", "error": "ERROR"}


@app.command("test")
def command(
    ctx: typer.Context,
    names: Annotated[
        list[str] | None,
        typer.Argument(help="Only tests whose FILE#NAME holds one of these, or these promtool files."),
    ] = None,
    junit: JunitOption = None,
    github: GithubOption = False,
    output: OutputOption = Output.TEXT,
) -> None:
    """Run the workspace's tests, and promtool's, on embedded ClickHouse. No server is contacted."""
    files = _promtool_files(names or [])
    texts = [name for name in names or [] if name not in files]
    tests = list(read_suite(files, build_catalog({}), Path()))
    if files and not texts:
        # As with promtool, they need no workspace.
        config = offline_config(ctx) if config_path(ctx).exists() else config_from({}, config_path(ctx))
    else:
        config = offline_config(ctx)
        tests += _of_workspace(config.workspace, Teams.of(config), texts)
    results = asyncio.run(_run(tests, config, output))
    if github:
        for root, is_named in ((Path(), True), (config.workspace, False)):
            problems = (problem for each in results if (each.path in files) == is_named for problem in each.problems)
            print_annotations(Annotator(root), "error", problems, output)
    if junit:
        save_report("--junit", junit, junit_xml("noemata test", results))
    counts: Counter[str] = Counter(result.outcome for result in results)
    words = {"passed": "passed", "failed": "failed", "error": "could not run"}
    summary = ", ".join(f"{counts[outcome]:,} {word}" for outcome, word in words.items() if outcome in counts)
    print_note(summary or f"there is no *.tests.yaml file under {ROOT}/")
    if counts["passed"] < len(results):
        raise typer.Exit(1)


def _promtool_files(names: Iterable[str]) -> dict[str, bytes]:
    files = {name: read_file(Path(name), name) for name in names if is_yaml(name) and Path(name).is_file()}
    return {name: content for name, content in files.items() if is_for_promtool(name, content)}


def _of_workspace(root: Path, teams: Teams, texts: list[str]) -> list[AnyTest]:
    tests = list(selected(read_suite(read_tests(root), catalog_of(read_draft(root), teams), root), texts))
    if texts and not tests:
        raise UsageError(f"no test matches {', '.join(texts)}")
    for ignored in ignored_files(root):
        print_note(one_line(f"warning: {ignored}"))
    return tests


async def _run(tests: Iterable[AnyTest], config: Config, output: Output) -> list[Result]:
    results = []
    async for result in run_tests(tests, config):
        results.append(result)
        shown, others = result.problems[:MAX_IN_MESSAGE], more(len(result.problems) - MAX_IN_MESSAGE, "error")
        if output is Output.JSONL:
            print_json(asdict(replace(result, problems=shown)))
            for note in others:
                print_note(note)
            continue
        print(f"{_WORDS[result.outcome]:5} {one_line(result.label)}", flush=True)
        for problem in shown:
            text = problem.message if result.outcome == "failed" else problem.within_file
            print("\n".join(f"      {one_line(line)}" for line in text.split("\n")))
        for note in others:
            print(f"      {note}")
    return results
