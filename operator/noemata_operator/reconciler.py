"""One pass over a NoemataDeployment and its workspaces: observe, decide, remember, act, report."""

from collections.abc import Sequence

from noemata.support import times
from noemata_operator.acting import Actor
from noemata_operator.children.naming import Key, Owner
from noemata_operator.cluster.api import Api
from noemata_operator.cluster.namespaces import Namespaces
from noemata_operator.cluster.stores import Stores
from noemata_operator.decisions import conditions
from noemata_operator.decisions.publishing import Publishing, decide_publishing
from noemata_operator.decisions.rollout import Plan, State, decide
from noemata_operator.decisions.selection import Selected, select, sources_of
from noemata_operator.decisions.views import counts, rollout_obstacle
from noemata_operator.deletion import Deletions
from noemata_operator.metrics import Health, OperatorMetrics
from noemata_operator.observing import Observer, is_staying
from noemata_operator.resources.fields import Json
from noemata_operator.resources.status import DeploymentStatus, Obstacle
from noemata_operator.specs import read_spec, stand_in
from noemata_operator.status_writer import write_claims, write_status
from noemata_operator.workspace_reports import WorkspaceReports

# Secrets, namespaces, PrometheusRule resources and the store are not watched. A change to one is noticed this soon.
RESYNC_SECONDS = 15
RETRYING_SECONDS = 4


class Reconciler:
    def __init__(self, api: Api, metrics: OperatorMetrics, namespaces: Sequence[str]) -> None:
        self._api = api
        self._metrics = metrics
        self._stores = Stores(api)
        self._namespaces = Namespaces(api, namespaces)
        self._observer = Observer(api, self._stores, self._namespaces)
        self._workspaces = WorkspaceReports(api, metrics)
        self._deletions = Deletions(api, self._observer)

    async def reconcile(self, key: Key) -> float | None:
        """Return the seconds until the next pass."""
        api = self._api
        resource = await self._namespaces.deployment(key)
        if resource is None or not is_staying(resource):
            await self._stores.forget(key)
            self._metrics.deployments.pop(key, None)
            message = f"There is no NoemataDeployment {key}. Make it, or correct spec.deploymentRef."
            is_named = await self._report_unserved(key, Obstacle(reason="DeploymentNotFound", message=message))
            return RETRYING_SECONDS if await self._deletions.attend(key) else RESYNC_SECONDS if is_named else None

        status = DeploymentStatus.model_validate(resource.get("status", {}))
        self._deletions.remember(key, status, suspended=resource["spec"].get("suspend", False))
        spec = read_spec(resource)
        invalid = spec if isinstance(spec, Obstacle) else None
        if invalid:
            spec = stand_in(resource, status.releases) or invalid
        if isinstance(spec, Obstacle):
            await self._report(resource, status, conditions.invalidity(spec), phase="Stalled")
            message = f"NoemataDeployment {key.name} has an invalid spec. Its status says why."
            await self._report_unserved(key, Obstacle(reason="WaitingForDeployment", message=message))
            return RESYNC_SECONDS

        owner = Owner(key, resource["metadata"]["uid"])
        seen = await self._observer.observe(resource, owner, spec, status.releases, invalid)
        if seen.store_id != status.store_id:
            # Said before it is acted on, so that of two new deployments on one store, at least one sees the other.
            resource = await write_status(api, resource, status.model_copy(update={"store_id": seen.store_id}))
            # An older CRD drops the field.
            if resource["status"].get("storeId") == seen.store_id:
                return 0
        world = seen.world
        plan = decide(State(status.schema_state, status.releases), world)
        releases = status.releases if spec.suspend else plan.state.releases
        running = releases.active.spec if releases.active else spec
        access, found = world.access(running), await self._observer.candidates(key, running, spec)
        selected = select(key, running, spec, found)
        notes = access.head.notes if access.head and access.head.managed_by == str(key) else None
        sources = sources_of(selected, running, found.unseen, notes)
        publishing = decide_publishing(key, status.publishing, releases, sources, world, seen.publishing_conflict)
        if spec.suspend:
            serving = releases.active is not None and counts(seen.deployment)[1] >= spec.replicas
            claims = conditions.suspension(ready=serving)
            await self._report(resource, status, claims, phase="Suspended", **_replicas(key, seen.deployment))
            held = Obstacle(reason="Suspended", message=f"NoemataDeployment {key.name} is suspended.")
            await self._workspaces.report(key, selected, held, publishing.head)
            return RESYNC_SECONDS

        # Remember before acting, so that an operator which dies here takes up the same plan.
        resource = await write_status(api, resource, _remembering(status, plan, publishing))

        actor = Actor(api, owner, seen, status.children)
        refused = await actor.sync_children(plan, await self._observer.monitoring_kinds())
        plan = await actor.run_schema_job(plan)
        publishing = await actor.run_publish_job(publishing, releases.active, sources)

        obstacle = (
            conditions.schema_obstacle(plan, world)
            or refused
            or rollout_obstacle(actor.deployment, spec.replicas, world.pods)
            or conditions.lost_pod(world.publish_slot)
            or publishing.attempts.failure
        )
        await self._report(
            resource,
            _remembering(status, plan, publishing),
            [*conditions.readiness(obstacle, "Ready", conditions.all_well(spec)), conditions.schema_claim(plan, world)],
            phase=conditions.phase_of(obstacle, plan),
            children=actor.children.fingerprints,
            image=releases.active and releases.active.spec.image,
            revision=publishing.head and publishing.head.id,
            **_replicas(key, actor.deployment),
        )
        self._deletions.remember(key, _remembering(status, plan, publishing), suspended=False)
        errors = await self._stores.errors(key, running, publishing.head) if publishing.head else None
        await self._workspaces.report(
            key, selected, publishing.pending, publishing.head, errors, store_is_unread=access.obstacle is not None
        )
        # A Job or a rollout ends with an event. A mended Secret, or the end of a backoff, gives none.
        retrying = world.blocker or releases.empty_since or plan.state.schema.failure or publishing.attempts.failure
        return RETRYING_SECONDS if retrying else RESYNC_SECONDS

    async def _report(
        self, resource: Json, status: DeploymentStatus, claims: Sequence[conditions.Claim], **fields: object
    ) -> None:
        spec = resource["spec"]
        self._metrics.deployments[Key.of(resource)] = Health(
            ready=any(claim[:2] == ("Ready", "True") for claim in claims),
            suspended=spec.get("suspend", False),
            schedulers=spec.get("replicas", 1) if spec.get("workflows", {}).get("enabled") else 0,
        )
        await write_claims(self._api, resource, status.model_copy(update=fields), claims, times.now())

    async def _report_unserved(self, key: Key, obstacle: Obstacle) -> bool:
        """Whether any workspace names it."""
        workspaces = (await self._observer.candidates(key)).resources
        await self._workspaces.report(key, [Selected(workspace, obstacle) for workspace in workspaces], obstacle)
        return bool(workspaces)


def _remembering(status: DeploymentStatus, plan: Plan, publishing: Publishing) -> DeploymentStatus:
    memory = {"schema_state": plan.state.schema, "releases": plan.state.releases, "publishing": publishing.attempts}
    return status.model_copy(update=memory)


def _replicas(key: Key, deployment: Json | None) -> Json:
    fields = dict(zip(("replicas", "ready_replicas", "updated_replicas"), counts(deployment), strict=True))
    return {**fields, "selector": key.selector("scheduler")}
