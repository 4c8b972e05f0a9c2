"""Reads all that a pass decides from. It asks the API server itself, so no decision rests on a stale cache."""

import time
from dataclasses import dataclass, replace

from cachetools import TTLCache

from noemata.publishing.formats import RULE_KIND
from noemata.support import times
from noemata_operator.children.monitoring import MONITORING_API
from noemata_operator.children.naming import Key, Owner, deployment_of
from noemata_operator.children.schedulers import scheduler_deployment
from noemata_operator.cluster.api import Api, ApiError
from noemata_operator.cluster.children import Children, NameTakenError
from noemata_operator.cluster.namespaces import Namespaces
from noemata_operator.cluster.stores import Stores
from noemata_operator.decisions.conflicts import (
    Peer,
    namespace_conflict,
    publishing_conflict,
    retention_conflict,
    retention_of,
)
from noemata_operator.decisions.selection import Candidates, needs_namespace_labels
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
    resolve_job: Json | None
    publishing_conflict: Obstacle | None
    store_id: str | None


def refusal(error: ApiError) -> Obstacle:
    if isinstance(error, NameTakenError):
        return Obstacle(reason="NameTaken", message=f"{error}.", stalled=True)
    return Obstacle(reason="ChildRefused", message=f"The API server refuses a child: {error}", stalled=True)


def is_staying(resource: Json) -> bool:
    return "deletionTimestamp" not in resource["metadata"]


def _peer(resource: Json, spec: DeploymentSpec) -> Peer:
    status = resource.get("status", {})
    active = status.get("releases", {}).get("active")
    settled = active is not None and active["spec"]["clickhouse"]["url"] == spec.clickhouse.url
    return Peer(Key.of(resource), resource["metadata"]["creationTimestamp"], spec, settled, status.get("storeId"))


class Observer:
    def __init__(self, api: Api, stores: Stores, namespaces: Namespaces) -> None:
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
        me = me if access.obstacle else replace(me, store_id=access.store_id)
        contested = not access.obstacle and retention_of(access.record) != me.retention
        peers = await self.peers() if contested or manager not in (None, str(key)) else []
        namesakes = [] if me.settled else await self.peers(fieldSelector=f"spec.namespace={spec.namespace}")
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
        resolve_job, conflict = jobs.get(key.child("resolve")), publishing_conflict(me, peers, manager)
        return Observation(world, deployment, schema_job, publish_job, resolve_job, conflict, me.store_id)

    async def candidates(self, key: Key, *specs: DeploymentSpec) -> Candidates:
        """What any of these specs may take."""
        named, unseen = await self._namespaces.find(
            "NoemataWorkspace", fieldSelector=f"spec.deploymentRef.name={key.name}"
        )
        resources = [workspace for workspace in named if deployment_of(workspace) == key]
        wanted = [spec.prometheus_rules for spec in specs if spec.prometheus_rules]
        if wanted and RULE_KIND in await self.monitoring_kinds():
            only = None if any(rules.namespace_selector for rules in wanted) else key.namespace
            rules, hidden = await self._namespaces.find(RULE_KIND, only)
            resources, unseen = resources + rules, unseen | hidden
        if key.namespace in unseen and specs:
            raise ApiError(f"may not list the workspaces and rules in {key.namespace}; check the operator's RBAC")
        resources = [each for each in resources if is_staying(each) and each["metadata"]["namespace"] not in unseen]
        resources.sort(key=lambda each: each["metadata"]["creationTimestamp"])
        names = {each["metadata"]["namespace"] for each in resources if any(map(needs_namespace_labels, specs))}
        return Candidates(resources, await self._namespaces.labels(names), unseen)

    async def monitoring_kinds(self) -> frozenset[str]:
        """Which of the Prometheus Operator's kinds the cluster has now."""
        if self._monitoring is None or time.monotonic() - self._monitoring[0] > DISCOVERY_SECONDS:
            self._monitoring = (time.monotonic(), await self._api.kinds_in(MONITORING_API))
        return self._monitoring[1]

    async def _children(self, kind: str, key: Key) -> list[Json]:
        return await self._api.find(kind, key.namespace, labelSelector=key.selector())

    async def peers(self, **selectors: str) -> list[Peer]:
        found, _ = await self._namespaces.find("NoemataDeployment", None, **selectors)
        return [_peer(resource, spec) for resource in found if isinstance(spec := read_spec(resource), DeploymentSpec)]

    async def _try_out(self, owner: Owner, spec: DeploymentSpec, *, has_pods: bool) -> Obstacle | None:
        """Learn that the new pods would be refused while the old ones still run."""
        trial = f"{owner.uid}/{access_key(spec)}/{has_pods}"
        if trial in self._accepted:
            return None
        wanted, children = scheduler_deployment(owner, spec, "", 0), Children(self._api, owner, {})
        try:
            await children.overwrite(wanted, dry_run=True)
            if has_pods:
                await children.try_pod(wanted["spec"]["template"])
        except ApiError as error:
            if not error.is_refusal:
                raise
            # The old pods still count against a quota, which the new ones may well fit.
            if "exceeded quota" not in str(error):
                return refusal(error)
        self._accepted[trial] = None
        return None
