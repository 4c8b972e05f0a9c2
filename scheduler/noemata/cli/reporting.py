"""What `test` and `validate` share for CI, and the saving of a report."""

import sys
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from noemata.authoring.ci import Annotator
from noemata.cli.common import Output, config_of, config_path
from noemata.cli.evaluating import print_note
from noemata.cli.listing import one_line
from noemata.config import Config
from noemata.config.loading import config_from
from noemata.config.severity import DEFAULT_RANKING, Ranking
from noemata.support.errors import UsageError
from noemata.workspace.names import ROOT
from noemata.workspace.problems import MAX_PRINTED, Problem, more, shortened
from noemata.workspace.teams import NO_TEAMS, Teams

JunitOption = Annotated[Path | None, typer.Option("--junit", metavar="FILE", help="Also write JUnit XML here.")]
StrictOption = Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")]
GithubOption = Annotated[bool, typer.Option("--github", help="Also print annotations for GitHub Actions.")]


def offline_config(ctx: typer.Context) -> Config:
    """A repository whose files an operator deploys has `@frames/` and no config."""
    path = config_path(ctx)
    return config_from({}, path) if (path.parent / ROOT).is_dir() and not path.exists() else config_of(ctx)


def offline_ranking(ctx: typer.Context) -> Ranking:
    """For a command that needs no config."""
    try:
        return config_of(ctx).workflows.ranking
    except UsageError:
        return DEFAULT_RANKING


def offline_teams(ctx: typer.Context) -> Teams:
    try:
        return Teams.of(config_of(ctx))
    except UsageError:
        return NO_TEAMS


def save_report(flag: str, path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise UsageError(f"{flag}: cannot write {path}: {error.strerror}") from None


def print_warnings(warnings: Sequence[Problem]) -> None:
    for warning in warnings[:MAX_PRINTED]:
        print_note(f"warning: {one_line(shortened(str(warning)))}")
    for note in more(len(warnings) - MAX_PRINTED, "warning"):
        print_note(note)


def print_annotations(annotator: Annotator, level: str, problems: Iterable[Problem], output: Output) -> None:
    """GitHub reads both streams, and standard output stays JSON when it is meant to be."""
    for problem in islice(problems, MAX_PRINTED):
        print(annotator.annotation(level, problem), file=sys.stderr if output is Output.JSONL else sys.stdout)
