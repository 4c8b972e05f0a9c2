"""Lets one of several operator replicas act, by a Lease."""

import asyncio
import logging
from contextlib import suppress
from datetime import UTC, datetime

from noemata_operator.children.naming import OPERATOR
from noemata_operator.cluster.api import API_VERSIONS, Api, ApiError
from noemata_operator.resources.fields import Json

log = logging.getLogger(__name__)

DURATION_SECONDS = 20
# Shorter than the duration, so that a leader which cannot renew has stopped before another starts.
RENEW_DEADLINE_SECONDS = 15
RENEW_SECONDS = 4
POLL_SECONDS = 1.5


class Lease:
    def __init__(self, api: Api, namespace: str, identity: str) -> None:
        self._api = api
        self._namespace = namespace
        self._identity = identity
        # The last version seen, and when by our own clock. Another machine's timestamps are never trusted.
        self._seen = ("", 0.0)
        self._renewed = 0.0

    async def acquire(self) -> None:
        while not await self._claim():
            await asyncio.sleep(POLL_SECONDS)

    async def hold(self) -> None:
        """Return once the Lease may be another's."""
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._renewed + RENEW_DEADLINE_SECONDS) as deadline:
                while True:
                    await asyncio.sleep(RENEW_SECONDS)
                    await self.acquire()
                    deadline.reschedule(self._renewed + RENEW_DEADLINE_SECONDS)

    async def release(self) -> None:
        """So that the other replica need not wait for it to expire."""
        with suppress(ApiError):
            lease = await self._api.get("Lease", self._namespace, OPERATOR)
            if lease and lease["spec"].get("holderIdentity") == self._identity:
                await self._api.replace(lease | {"spec": lease["spec"] | {"holderIdentity": ""}})

    async def _claim(self) -> bool:
        clock = asyncio.get_running_loop().time
        started = clock()
        try:
            lease = await self._api.get("Lease", self._namespace, OPERATOR)
            if lease is None:
                metadata = {"name": OPERATOR, "namespace": self._namespace}
                fresh = {"apiVersion": API_VERSIONS["Lease"], "kind": "Lease", "metadata": metadata}
                await self._api.create(fresh | {"spec": self._ours({})})
            else:
                if lease["metadata"]["resourceVersion"] != self._seen[0]:
                    self._seen = (lease["metadata"]["resourceVersion"], clock())
                held = (lease["spec"].get("holderIdentity") or self._identity) != self._identity
                if held and clock() - self._seen[1] < DURATION_SECONDS:
                    return False
                await self._api.replace(lease | {"spec": self._ours(lease["spec"])})
        except ApiError as error:
            log.warning("lease.claim_failed", extra={"error": str(error)})
            return False
        self._renewed = started
        return True

    def _ours(self, spec: Json) -> Json:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if spec.get("holderIdentity") != self._identity:
            spec = {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        return spec | {"holderIdentity": self._identity, "leaseDurationSeconds": DURATION_SECONDS, "renewTime": now}
