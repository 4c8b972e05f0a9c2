"""The one place that writes a status, and the Events that go with it."""

import logging
from collections.abc import Sequence

from noemata.publishing.formats import RULE_KIND
from noemata.support import times
from noemata_operator.children.naming import OPERATOR, Key
from noemata_operator.cluster.api import Api, ApiError
from noemata_operator.decisions.conditions import Claim, stamped
from noemata_operator.decisions.health import HEALTHY
from noemata_operator.resources.fields import Json
from noemata_operator.resources.status import BaseStatus, Condition, DeploymentStatus

log = logging.getLogger(__name__)

MAX_EVENT_MESSAGE = 1024
# Steps that every healthy change goes through. Any other reason for not being ready is a warning.
_ROUTINE = {
    "CheckingSchema",
    "StoppingSchedulers",
    "UpgradingSchema",
    "RollingOut",
    "Publishing",
    "Suspended",
    "WaitingForDeployment",
}


async def write_claims(
    api: Api, resource: Json, status: BaseStatus, claims: Sequence[Claim], now: times.Millis
) -> None:
    generation = resource["metadata"]["generation"]
    update = {"observed_generation": generation, "conditions": stamped(claims, status.conditions, generation, now)}
    await write_status(api, resource, status.model_copy(update=update))


async def write_status(api: Api, resource: Json, status: BaseStatus) -> Json:
    """Write it if it differs, and return the resource as it then is. A write from a stale read is refused."""
    document = status.document() | {"observedGeneration": status.observed_generation}
    if isinstance(status, DeploymentStatus):
        document |= {"replicas": status.replicas, "readyReplicas": status.ready_replicas}
    before = resource.get("status", {})
    if document == before:
        return resource
    written = await api.replace_status(resource | {"status": document})
    await announce_changes(
        api, written, [*map(Condition.model_validate, before.get("conditions", []))], status.conditions
    )
    return written


async def announce_changes(api: Api, resource: Json, before: Sequence[Condition], after: Sequence[Condition]) -> None:
    """An Event for a change of `Ready` or `Healthy`. A resource with no status gets one for another fault too."""
    was = {old.type: old for old in before}
    for new in after:
        old = was.get(new.type)
        # That nothing fails is no news at first.
        if new.type == "Ready" or (new.type == HEALTHY and (old or new.status == "False")):
            compared = slice(None) if resource["kind"] == RULE_KIND else slice(3)
            if old is None or old.claim[compared] != new.claim[compared]:
                await _announce(api, resource, new)


async def _announce(api: Api, resource: Json, ready: Condition) -> None:
    key, now = Key.of(resource), times.format_time(times.now())
    about = {"kind": resource["kind"], "resource": str(key)}
    log.info("status.changed", extra=about | {"ready": ready.status, "reason": ready.reason, "detail": ready.message})
    involved = {"namespace": key.namespace, "name": key.name, "uid": resource["metadata"]["uid"]}
    try:
        await api.create(
            {
                "apiVersion": "v1",
                "kind": "Event",
                "metadata": {"namespace": key.namespace, "generateName": key.child("")},
                "involvedObject": {"apiVersion": resource["apiVersion"], "kind": resource["kind"], **involved},
                "type": "Normal" if ready.status == "True" or ready.reason in _ROUTINE else "Warning",
                "reason": ready.reason,
                "message": ready.message[:MAX_EVENT_MESSAGE],
                "source": {"component": OPERATOR},
                "firstTimestamp": now,
                "lastTimestamp": now,
                "count": 1,
            }
        )
    except ApiError as error:
        # The status already says it, and a namespace that is being deleted takes no Events.
        log.warning("event.refused", extra=about | {"error": str(error)})
