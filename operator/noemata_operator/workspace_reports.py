"""Tells each workspace how it stands, in its status, and each PrometheusRule, by Events."""

import logging
from collections.abc import Mapping, Sequence
from http import HTTPStatus

from noemata.publishing.formats import RULE_KIND, Source
from noemata.support import times
from noemata_operator.children.naming import Key
from noemata_operator.cluster.api import Api, ApiError
from noemata_operator.decisions import conditions
from noemata_operator.decisions.conditions import Claim
from noemata_operator.decisions.health import HEALTHY, health_of
from noemata_operator.decisions.publishing import VERDICTS, workspace_obstacle
from noemata_operator.decisions.selection import Selected
from noemata_operator.decisions.world import Head
from noemata_operator.metrics import OperatorMetrics
from noemata_operator.resources.status import Condition, Obstacle, WorkspaceStatus
from noemata_operator.status_writer import announce_changes, write_claims

log = logging.getLogger(__name__)

_UNPUBLISHED = {"revision": None, "workflows": None, "failing": None}


class WorkspaceReports:
    def __init__(self, api: Api, metrics: OperatorMetrics) -> None:
        self._api = api
        self._metrics = metrics
        # A PrometheusRule's status belongs to another controller, so what it would say is kept here, by UID.
        self._rules: dict[Key, dict[str, WorkspaceStatus]] = {}

    async def report(
        self,
        key: Key,
        selected: Sequence[Selected],
        pending: Obstacle | None,
        head: Head | None = None,
        errors: Mapping[str, str] | None = None,
        *,
        store_is_unread: bool = False,
    ) -> None:
        """`errors` are those of failing workflows, or None if they are not known."""
        told, rules, ready, raced = self._rules.pop(key, {}), {}, {}, None
        for each in selected:
            resource, uid = each.resource, each.resource["metadata"]["uid"]
            is_rule, generation = resource["kind"] == RULE_KIND, resource["metadata"]["generation"]
            before = told.get(uid, WorkspaceStatus()) if is_rule else WorkspaceStatus.model_validate(resource["status"])
            verdict_stands = store_is_unread and before.observed_generation == generation and _has_a_verdict(before)
            if verdict_stands and isinstance(each.source, Source):
                status, claims = before, [condition.claim for condition in before.conditions]
            else:
                status, claims = _standing(key, each, before, pending, head, errors)
            if isinstance(each.source, Source):
                ready[each.source.name] = claims[0][:2] == ("Ready", "True")
            if is_rule:
                stamped = conditions.stamped(claims, before.conditions, generation, times.now())
                rules[uid] = status.model_copy(update={"observed_generation": generation, "conditions": stamped})
                await announce_changes(self._api, resource, before.conditions, stamped)
                continue
            try:
                await write_claims(self._api, resource, status, claims, times.now())
            except ApiError as error:
                # One team's namespace, which may be going away, holds up no other's status.
                raced = raced if error.status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND) else error
                log.debug("status.refused", extra={"resource": str(Key.of(resource)), "error": str(error)})
        if rules:
            self._rules[key] = rules
        if ready:
            self._metrics.workspaces[key] = ready
        else:
            self._metrics.workspaces.pop(key, None)
        if raced:
            raise raced


def _condition(status: WorkspaceStatus, kind: str) -> Condition | None:
    return next((condition for condition in status.conditions if condition.type == kind), None)


def _has_a_verdict(status: WorkspaceStatus) -> bool:
    ready = _condition(status, "Ready")
    return ready is not None and ready.reason in VERDICTS


def _standing(
    key: Key,
    selected: Selected,
    before: WorkspaceStatus,
    pending: Obstacle | None,
    head: Head | None,
    errors: Mapping[str, str] | None,
) -> tuple[WorkspaceStatus, list[Claim]]:
    source = selected.source
    if isinstance(source, Obstacle):
        return before.model_copy(update={**_UNPUBLISHED, "team": None}), conditions.readiness(source)
    obstacle = workspace_obstacle(key, source, head, pending)
    claims = conditions.readiness(obstacle, "Published", "Its files are in the current revision.")
    status, healthy = before.model_copy(update={"team": selected.team}), _condition(before, HEALTHY)
    verdict = head and head.notes.workspaces.get(source.name)
    if head and verdict:
        revision = head.id if verdict.accepted or verdict.paths else None
        status = status.model_copy(update={"revision": revision, "workflows": verdict.workflows})
    # An image of the first release does not say which workflows a workspace has.
    if verdict and verdict.workflows is not None and errors is not None:
        health = health_of(verdict, errors, healthy.message if healthy else "")
        return status.model_copy(update={"failing": health.failing}), [*claims, health.claim]
    return status, [*claims, healthy.claim] if healthy else claims
