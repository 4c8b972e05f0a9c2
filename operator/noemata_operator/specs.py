"""Reads a NoemataDeployment's spec, and refuses what the scheduler would, whatever the API server let through."""

from collections import Counter

from pydantic import ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from noemata.config import Config
from noemata.config.delivery import RESERVED_LABELS
from noemata.support.errors import UsageError
from noemata.support.jsonfile import field_path
from noemata.workspace.problems import error_lines
from noemata_operator.children.config import config_document
from noemata_operator.resources.deployment import NEEDS_KEEPER, DeploymentSpec
from noemata_operator.resources.fields import Json
from noemata_operator.resources.status import Obstacle, Releases


def read_spec(resource: Json) -> DeploymentSpec | Obstacle:
    try:
        spec = DeploymentSpec.model_validate(resource["spec"])
        Config.model_validate(config_document(spec)).require_schedulable()
    except ValidationError as error:
        return _invalid("; ".join(error_lines([*map(_word, error.errors())])))
    except UsageError as error:
        return _invalid(f"spec.{error}")
    if fault := _fault_in_teams(spec):
        return _invalid(fault)
    if spec.replicas > 1 and spec.keeper is None:
        return _invalid(f"spec.replicas: {NEEDS_KEEPER}")
    return spec


def stand_in(resource: Json, releases: Releases) -> DeploymentSpec | None:
    """What to go on with while the spec is invalid, so that an upgrade ends and children are still repaired."""
    held = releases.next or releases.active
    if held is None:
        return None
    try:
        asked = DeploymentSpec.model_validate(resource["spec"])
    except ValidationError:
        asked = held.spec.model_copy(update={"replicas": resource["spec"].get("replicas", 1)})
    replicas = asked.replicas if held.spec.keeper else min(asked.replicas, 1)
    suspend = resource["spec"].get("suspend", False)
    return held.spec.model_copy(update={"replicas": replicas, "suspend": suspend, "monitoring": asked.monitoring})


def _fault_in_teams(spec: DeploymentSpec) -> str | None:
    listed = Counter(namespace for team in spec.teams for namespace in set(team.namespaces))
    if twice := [namespace for namespace, teams in listed.items() if teams > 1]:
        return f"spec.teams: two teams list the namespace {twice[0]}"
    label = spec.enforced_namespace_label
    if label in RESERVED_LABELS:
        return f'spec.enforcedNamespaceLabel: every alert has its own "{label}"; use another name'
    return None


def _word(detail: ErrorDetails) -> str:
    field = field_path(["spec", *(to_camel(part) if isinstance(part, str) else part for part in detail["loc"])])
    return f"{field}: {detail['msg'].removeprefix('Value error, ')}"


def _invalid(message: str) -> Obstacle:
    return Obstacle(
        reason="InvalidSpec", message=f"{message}. The spec is not taken up until it is corrected.", stalled=True
    )
