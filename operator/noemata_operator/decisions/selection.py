"""Decides which workspaces and PrometheusRule resources a deployment takes, and into whose folder."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from noemata.publishing.formats import RULE_KIND, Notes, Source
from noemata_operator.children.naming import MANAGED_BY, OPERATOR, Key
from noemata_operator.resources.deployment import DeploymentSpec
from noemata_operator.resources.fields import Json, digest
from noemata_operator.resources.status import Obstacle
from noemata_operator.resources.teams import Team

NOT_SELECTED = "NamespaceNotSelected"
_UNSEEN = "unseen"


@dataclass(frozen=True, slots=True)
class Candidates:
    # The workspaces that name the deployment, and the rules that its selector may take. Oldest first.
    resources: Sequence[Json]
    # By namespace. Only read if a selector needs them.
    labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # Namespaces that exist, and that the operator may not read just now.
    unseen: Collection[str] = ()


@dataclass(frozen=True, slots=True)
class Selected:
    resource: Json
    # Or why it is not taken.
    source: Source | Obstacle
    team: str | None = None


def select(key: Key, running: DeploymentSpec, wanted: DeploymentSpec, found: Candidates) -> list[Selected]:
    """Teams are those of the `running` spec, since only its pods know whose user runs a folder."""
    selected = []
    for resource in found.resources:
        namespace = resource["metadata"]["namespace"]
        labels = found.labels.get(namespace, {})
        if resource["kind"] == RULE_KIND and not _takes_rule(key, running, resource, labels):
            continue
        team = _team_of(key, running, namespace, labels)
        if team or namespace == key.namespace:
            selected.append(Selected(resource, _source(key, running, resource, team), team.name if team else None))
        elif _team_of(key, wanted, namespace, labels):
            message = f"Waiting for NoemataDeployment {key} to take up this namespace's team. Its status says more."
            selected.append(Selected(resource, Obstacle(reason="WaitingForDeployment", message=message)))
        else:
            message = (
                f"No team of NoemataDeployment {key} selects the namespace {namespace}, so nothing here is "
                "published. Ask its owners to add the namespace under spec.teams."
            )
            selected.append(Selected(resource, Obstacle(reason=NOT_SELECTED, message=message, stalled=True)))
    return selected


def sources_of(
    selected: Sequence[Selected], running: DeploymentSpec, unseen: Collection[str], notes: Notes | None
) -> list[Source]:
    """A permission that the operator has lost must not resolve a team's alerts."""
    sources = [each.source for each in selected if isinstance(each.source, Source)]
    return [*sources, *_unseen_sources(running, unseen, notes or Notes())]


def _unseen_sources(spec: DeploymentSpec, unseen: Collection[str], notes: Notes) -> Iterator[Source]:
    for name, verdict in notes.workspaces.items():
        if "/" not in name or (namespace := name.split("/")[-2]) not in unseen:
            continue
        same = (team for team in spec.teams if team.name == notes.teams.get(verdict.folder))
        renamed = (
            team
            for team in spec.teams
            if team.prefix == verdict.folder and (namespace in team.namespaces or team.namespace_selector)
        )
        if team := next(same, None) or next(renamed, None):
            yield Source(name, _UNSEEN, {}, team.prefix, verdict.labels, is_unseen=True)


def needs_namespace_labels(spec: DeploymentSpec) -> bool:
    rules = spec.prometheus_rules
    return any(team.namespace_selector for team in spec.teams) or bool(rules and rules.namespace_selector)


def _team_of(key: Key, spec: DeploymentSpec, namespace: str, labels: Mapping[str, str]) -> Team | None:
    """No selector takes the deployment's own namespace from the platform."""
    listing = (team for team in spec.teams if namespace in team.namespaces)
    matching = (team for team in spec.teams if team.namespace_selector and team.namespace_selector.matches(labels))
    return next(listing, None) or (None if namespace == key.namespace else next(matching, None))


def _takes_rule(key: Key, spec: DeploymentSpec, rule: Json, namespace_labels: Mapping[str, str]) -> bool:
    rules, labels = spec.prometheus_rules, rule["metadata"].get("labels", {})
    # Noemata's own are about metrics that Prometheus scrapes, and must work while Noemata does not.
    is_ours = OPERATOR in (labels.get(MANAGED_BY), labels.get("app.kubernetes.io/name"))
    if rules is None or is_ours or not rules.selector.matches(labels):
        return False
    if rules.namespace_selector is None:
        return bool(rule["metadata"]["namespace"] == key.namespace)
    return rules.namespace_selector.matches(namespace_labels)


def _source(key: Key, spec: DeploymentSpec, resource: Json, team: Team | None) -> Source:
    own, folder = Key.of(resource), team.prefix if team else ""
    labels = {spec.enforced_namespace_label: own.namespace} if spec.enforced_namespace_label else {}
    if resource["kind"] == RULE_KIND:
        # A name has no _, and a dot could make the file a local one.
        path = f"prometheusrules/{own.namespace}/{own.name.replace('.', '_')}.rules.yaml"
        name, files = f"{RULE_KIND}/{own}", {path: {"groups": resource.get("spec", {}).get("groups", [])}}
        skips = False
    else:
        name, files = own.name if own.namespace == key.namespace else str(own), resource["spec"]["files"]
        skips = resource["spec"].get("skipQueryCheck", False)
    # With none of these, the digest is the one that the first release made.
    return Source(name, digest(files, *filter(None, (folder, labels, skips))), files, folder, labels, skips)
