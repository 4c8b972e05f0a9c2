"""Reads all that a pass decides from. It asks the API server itself, so no decision rests on a stale cache."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from cachetools import TTLCache

from noemata.support import times
from noemata_operator.children.monitoring import MONITORING_API
from noemata_operator.children.naming import Key, Owner
from noemata_operator.children.schedulers import scheduler_deployment
from noemata_operator.cluster.api import Api, ApiError
from noemata_operator.cluster.children import Children, NameTakenError
from noemata_operator.cluster.stores import Stores
from noemata_operator.decisions.conflicts import (
    Peer,
    namespace_conflict,
    publishing_conflict,
    retention_conflict,
    retention_of,
)
from noemata_operator.decisions.views import pods_view, slot_view
from noemata_operator.decisions.world import World, access_key, released
from noemata_operator.resources.deployment import DeploymentSpec
from noemata_operator.resources.fields import Json
from noemata_operator.resources.status import Obstacle, Releases
from noemata_operator.specs import read_spec

DISCOVERY_SECONDS = 10
# How long a dry run that passed is believed.
TRIAL_SECONDS = 120


@dataclass(frozen=True, slots=True)
class Observation:
    world: World
    deployment: Json | None
    schema_job: Json | None
    publish_job: Json | None
    publishing_conflict: Obstacle | None


def refusal(error: ApiError) -> Obstacle:
    if isinstance(error, NameTakenError):
        return Obstacle(reason="NameTaken", message=f"{error}.", stalled=True)
    # A quota may free up by itself.
    stalled = "exceeded quota" not in str(error)
    return Obstacle(reason="ChildRefused", message=f"The API server refuses a child: {error}", stalled=stalled)


def _peer(resource: Json, spec: DeploymentSpec) -> Peer:
    active = resource.get("status", {}).get("releases", {}).get("active")
    settled = active is not None and active["spec"]["clickhouse"]["url"] == spec.clickhouse.url
    return Peer(Key.of(resource), resource["metadata"]["creationTimestamp"], spec, settled)


class Observer:
    def __init__(self, api: Api, stores: Stores, namespaces: Sequence[str]) -> None:
        self._api = api
        self._stores = stores
        self._namespaces = namespaces
        self._monitoring: tuple[float, frozenset[str]] | None = None
        self._accepted: TTLCache[str, None] = TTLCache(maxsize=1000, ttl=TRIAL_SECONDS)

    async def observe(
        self, resource: Json, owner: Owner, spec: DeploymentSpec, releases: Releases, invalid: Obstacle | None
    ) -> Observation:
        """The order matters: controllers before their pods, and Jobs before the store that they write."""
        api, key, active = self._api, owner.key, releases.active
        deployment = await api.get("Deployment", key.namespace, key.child("scheduler"))
        deployment = deployment if deployment and owner.owns(deployment) else None
        jobs = {job["metadata"]["name"]: job for job in await self._children("Job", key)}
        schema_job, publish_job = jobs.get(key.child("schema")), jobs.get(key.child("publish"))
        pods = await self._children("Pod", key)
        held = [release.spec for release in (active, releases.next, releases.fallback) if release]
        accesses = await self._stores.read(key, [spec, *held])
        admin = spec.clickhouse.admin_secret_ref
        admin_version = await api.version_of("Secret", key.namespace, admin.name) if admin else ""

        access = accesses[access_key(spec)]
        head = accesses[access_key(active.spec)].head if active else None
        manager = head.managed_by if head else None
        me = _peer(resource, spec)
        contested = not access.obstacle and retention_of(access.record) != me.retention
        peers = await self._peers() if contested or manager not in (None, str(key)) else []
        namesakes = [] if me.settled else await self._peers(fieldSelector=f"spec.namespace={spec.namespace}")
        objection = (
            invalid or namespace_conflict(me, namesakes, access) or retention_conflict(me, peers, access, active)
        )
        if not objection and not spec.suspend and (active is None or active.spec != released(spec)):
            objection = await self._try_out(owner, spec, has_pods=active is not None and spec.replicas > 0)

        now = times.now()
        publish_slot = slot_view("publish", publish_job, pods, now)
        world = World(
            now=now,
            spec=spec,
            accesses=accesses,
            admin_secret_version=admin_version,
            schema_slot=slot_view("schema", schema_job, pods, now),
            publish_slot=publish_slot,
            pods=pods_view(deployment, pods, publish_job, publish_slot, now),
            objection=objection,
        )
        return Observation(world, deployment, schema_job, publish_job, publishing_conflict(me, peers, manager))

    async def monitoring_kinds(self) -> frozenset[str]:
        """Which of the Prometheus Operator's kinds the cluster has now."""
        if self._monitoring is None or time.monotonic() - self._monitoring[0] > DISCOVERY_SECONDS:
            self._monitoring = (time.monotonic(), await self._api.kinds_in(MONITORING_API))
        return self._monitoring[1]

    async def _children(self, kind: str, key: Key) -> list[Json]:
        return await self._api.find(kind, key.namespace, labelSelector=key.selector())

    async def _peers(self, **selectors: str) -> list[Peer]:
        return [
            _peer(resource, spec)
            for namespace in self._namespaces or [""]
            for resource in await self._api.find("NoemataDeployment", namespace, **selectors)
            if isinstance(spec := read_spec(resource), DeploymentSpec)
        ]

    async def _try_out(self, owner: Owner, spec: DeploymentSpec, *, has_pods: bool) -> Obstacle | None:
        """Learn that the new pods would be refused while the old ones still run."""
        trial = f"{owner.uid}/{access_key(spec)}/{has_pods}"
        if trial in self._accepted:
            return None
        wanted = scheduler_deployment(owner, spec, "", 0)
        template = wanted["spec"]["template"]
        metadata = template["metadata"] | {"namespace": owner.key.namespace, "name": owner.key.child("trial")}
        try:
            await Children(self._api, owner, {}).overwrite(wanted, dry_run=True)
            if has_pods:
                # Pod Security, a LimitRange and an absent ServiceAccount refuse only the pod itself.
                pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
                await self._api.create(pod, dry_run=True)
        except ApiError as error:
            if not error.is_refusal:
                raise
            # The old pods still count against a quota, which the new ones may well fit.
            if "exceeded quota" not in str(error):
                return refusal(error)
        self._accepted[trial] = None
        return None
