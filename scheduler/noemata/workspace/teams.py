"""The catalog of a deployment that has teams. Each team sees its own files and the platform's, and no other team's."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from noemata.alerts.labels import label_name
from noemata.config import Config
from noemata.config.teams import TeamConfig
from noemata.support.times import Millis, format_duration
from noemata.workspace.catalog import Catalog, build_catalog
from noemata.workspace.names import FRAME, TEMPLATES, is_kind, is_rule_file, shared_path
from noemata.workspace.problems import InvalidError, Problem
from noemata.workspace.reading import located
from noemata.workspace.rules import Rules
from noemata.workspace.workflow import Workflow

Labels = Mapping[str, str]
_PLATFORM = ""


@dataclass(frozen=True, slots=True)
class Teams:
    configured: Sequence[TeamConfig] = ()
    default_timeout: Millis = 0
    # As `folders`, when the files were published. A folder must not run as the server, or as another team.
    published: Mapping[str, str] = field(default_factory=dict)
    # More enforced labels, by the canonical path of a file.
    labels: Mapping[str, Labels] = field(default_factory=dict)

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(config.teams, config.workflows.timeout)

    @property
    def folders(self) -> dict[str, str]:
        """The name of each one's team."""
        return {team.prefix: team.name for team in self.configured}

    def folder_of(self, path: str) -> str:
        """Empty for the platform's files."""
        path = shared_path(path)
        return next((folder for folder in (*self.published, *self.folders) if path.startswith(folder)), _PLATFORM)


NO_TEAMS = Teams()


def catalog_of(files: Mapping[str, bytes], teams: Teams, earlier: Catalog | None = None) -> Catalog:
    """As `build_catalog`, under each team's labels and limits."""
    if not (teams.configured or teams.published or teams.labels):
        return build_catalog(files, earlier)
    by_folder: defaultdict[str, dict[str, bytes]] = defaultdict(dict, {_PLATFORM: {}})
    for path, content in files.items():
        by_folder[teams.folder_of(path)][path] = content
    common = {path: content for path, content in by_folder[_PLATFORM].items() if _can_be_used(path)}
    before = earlier.scopes if earlier else {}
    scopes = {home: build_catalog(common | own, before.get(home), home) for home, own in by_folder.items()}
    parts = [_enforced(catalog, home, teams, files, earlier) for home, catalog in scopes.items()]
    return Catalog(
        {ref: workflow for part in parts for ref, workflow in part.workflows.items()},
        [problem for part in parts for problem in part.problems],
        {ref: message for part in parts for ref, message in part.invalid.items()},
        [frame for part in parts for frame in part.frames],
        {ref: labels for part in parts for ref, labels in part.invalid_labels.items()},
        {name: path for part in parts for name, path in part.paths.items()},
        {ref: former for part in parts for ref, former in part.renamed_from.items()},
        rules=Rules(
            {path: content for part in parts for path, content in part.rules.files.items()},
            problems=[problem for part in parts for problem in part.rules.problems],
            warnings=[warning for part in parts for warning in part.rules.warnings],
        ),
        scopes=scopes,
    )


def _can_be_used(path: str) -> bool:
    return is_kind(path, FRAME, TEMPLATES) or is_rule_file(path)


def _enforced(
    catalog: Catalog, home: str, teams: Teams, files: Mapping[str, bytes], earlier: Catalog | None
) -> Catalog:
    name = teams.published.get(home) or teams.folders.get(home)
    team = next((each for each in teams.configured if (each.prefix, each.name) == (home, name)), None)
    unchanged = earlier.scopes[home].workflows if earlier and home in earlier.scopes else {}

    def labels_for(ref: str) -> Labels:
        return {**(team.enforced_labels if team else {}), **teams.labels.get(ref.partition("#")[0], {})}

    def under_team(ref: str, workflow: Workflow) -> Workflow:
        labels, known = labels_for(ref), earlier and earlier.workflows.get(ref)
        # The scheduler disturbs only the workflows that are new objects.
        if known and unchanged.get(ref) is workflow and known.enforced_labels == labels:
            return known
        most = team.limits.max_timeout if team else None
        return replace(
            workflow,
            team=team.name if team else None,
            enforced_labels=labels,
            fixed_labels=_overlaid(workflow.fixed_labels, labels),
            scan_key=workflow.scan_key and workflow.scan_key + home,
            timeout=workflow.timeout or (most if most and most < teams.default_timeout else None),
        )

    refusals = [located(problem, files) for problem in _refusals(catalog, home, team)]
    refused = {str(problem.ref): str(InvalidError([problem])) for problem in refusals}
    written = {**catalog.invalid_labels, **{ref: catalog.workflows[ref].fixed_labels for ref in refused}}
    return replace(
        catalog,
        workflows={ref: under_team(ref, each) for ref, each in catalog.workflows.items() if ref not in refused},
        problems=[*catalog.problems, *refusals],
        invalid={**catalog.invalid, **refused},
        invalid_labels={ref: _overlaid(labels, labels_for(ref)) for ref, labels in written.items()},
        # State holds what its workflow has read, so it never leaves its team.
        renamed_from={
            ref: [old for old in former if teams.folder_of(old) == home] for ref, former in catalog.renamed_from.items()
        },
    )


def _overlaid(own: Labels, enforced: Labels) -> Labels:
    return {**{name: text for name, text in own.items() if label_name(name) not in enforced}, **enforced}


def _refusals(catalog: Catalog, home: str, team: TeamConfig | None) -> Iterator[Problem]:
    if home == _PLATFORM:
        return
    enabled = [workflow for _, workflow in sorted(catalog.workflows.items()) if workflow.enabled]
    for position, workflow in enumerate(enabled):
        if team is None:
            yield workflow.problem("", f"{home} was published for a team that this config does not have there")
        elif fault := _past_a_limit(workflow, team, position, len(enabled)):
            yield workflow.problem("", fault)


def _past_a_limit(workflow: Workflow, team: TeamConfig, position: int, count: int) -> str | None:
    limits, whose = team.limits, f"the limit of the team {team.name} is"
    if limits.min_interval and workflow.schedule and (interval := workflow.schedule.shortest) < limits.min_interval:
        return (
            f"it runs as often as every {format_duration(interval)}, and {whose} {format_duration(limits.min_interval)}"
        )
    if limits.max_timeout and workflow.timeout and workflow.timeout > limits.max_timeout:
        return f"its timeout is {format_duration(workflow.timeout)}, and {whose} {format_duration(limits.max_timeout)}"
    if limits.max_workflows and position >= limits.max_workflows:
        return f"there are {count:,} enabled workflows, and {whose} {limits.max_workflows:,}"
    return None
