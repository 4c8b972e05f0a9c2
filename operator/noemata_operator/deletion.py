"""Resolves a deleted deployment's alerts, by a Job that outlives it. With no finalizer, this is only an attempt."""

import logging
import time
from dataclasses import dataclass

from noemata_operator.children.jobs import resolve_job
from noemata_operator.children.naming import Key
from noemata_operator.cluster.api import Api, ApiError
from noemata_operator.decisions.conflicts import Peer, shares_workflows
from noemata_operator.observing import Observer
from noemata_operator.resources.status import DeploymentStatus

log = logging.getLogger(__name__)

# Pods that stay longer were orphaned on purpose, or are on a lost node.
PATIENCE_SECONDS = 600


@dataclass(slots=True)
class _Known:
    peer: Peer
    deleted_at: float | None = None


class Deletions:
    def __init__(self, api: Api, observer: Observer) -> None:
        self._api = api
        self._observer = observer
        self._known: dict[Key, _Known] = {}

    def remember(self, key: Key, status: DeploymentStatus, *, suspended: bool) -> None:
        active = status.releases.active
        if active and active.spec.workflows.enabled and not suspended and not status.releases.gate_closed:
            self._known[key] = _Known(Peer(key, "", active.spec, store_id=status.store_id))
        else:
            self._known.pop(key, None)

    async def attend(self, key: Key) -> bool:
        """Whether there is more to do later."""
        if (known := self._known.get(key)) is None:
            return False
        known.deleted_at = known.deleted_at or time.monotonic()
        try:
            if time.monotonic() - known.deleted_at > PATIENCE_SECONDS:
                log.warning("alerts.left_open", extra={"deployment": str(key), "cause": "its pods have not stopped"})
            elif await self._has_schedulers(key):
                return True
            elif not any(shares_workflows(known.peer, other) for other in await self._observer.peers()):
                await self._api.create(resolve_job(key, known.peer.spec))
                log.info("alerts.resolving", extra={"deployment": str(key)})
        except ApiError as error:
            if not 400 <= error.status < 429:
                raise
            # A namespace that is being deleted takes no Job.
            log.warning("alerts.left_open", extra={"deployment": str(key), "cause": str(error)})
        del self._known[key]
        return False

    async def _has_schedulers(self, key: Key) -> bool:
        selector = key.selector("scheduler")
        kinds = ("Deployment", "Pod")
        return any([await self._api.find(kind, key.namespace, labelSelector=selector) for kind in kinds])
