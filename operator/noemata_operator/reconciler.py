"""One pass over a NoemataDeployment and its workspaces: observe, decide, remember, act, report."""

from collections.abc import Sequence

from noemata.publishing.formats import Source
from noemata.support import times
from noemata_operator.acting import Actor
from noemata_operator.children.naming import Key, Owner
from noemata_operator.cluster.api import Api
from noemata_operator.cluster.stores import Stores
from noemata_operator.decisions import conditions
from noemata_operator.decisions.publishing import Publishing, decide_publishing, workspace_obstacle
from noemata_operator.decisions.rollout import Plan, State, decide
from noemata_operator.decisions.views import counts, rollout_obstacle
from noemata_operator.metrics import Health, OperatorMetrics
from noemata_operator.observing import Observer
from noemata_operator.resources.fields import Json, digest
from noemata_operator.resources.status import DeploymentStatus, Obstacle, WorkspaceStatus
from noemata_operator.specs import read_spec, stand_in
from noemata_operator.status_writer import write_claims, write_status

# Secrets and the store are not watched, so this is how soon a change to one is noticed.
RESYNC_SECONDS = 15
RETRYING_SECONDS = 4


class Reconciler:
    def __init__(self, api: Api, metrics: OperatorMetrics, namespaces: Sequence[str]) -> None:
        self._api = api
        self._metrics = metrics
        self._stores = Stores(api)
        self._observer = Observer(api, self._stores, namespaces)

    async def reconcile(self, key: Key) -> float | None:
        """Return the seconds until the next pass."""
        api = self._api
        resource = await api.get("NoemataDeployment", key.namespace, key.name)
        found = await api.find("NoemataWorkspace", key.namespace, fieldSelector=f"spec.deploymentRef.name={key.name}")
        workspaces = sorted(filter(_staying, found), key=lambda each: each["metadata"]["creationTimestamp"])
        if resource is None or not _staying(resource):
            await self._stores.forget(key)
            self._metrics.deployments.pop(key, None)
            message = f"There is no NoemataDeployment {key.name} here. Make it, or correct spec.deploymentRef."
            await self._report_workspaces(key, workspaces, Obstacle(reason="DeploymentNotFound", message=message))
            return RESYNC_SECONDS if workspaces else None

        status = DeploymentStatus.model_validate(resource.get("status", {}))
        spec = read_spec(resource)
        invalid = spec if isinstance(spec, Obstacle) else None
        if invalid:
            spec = stand_in(resource, status.releases) or invalid
        if isinstance(spec, Obstacle):
            await self._report(resource, status, conditions.invalidity(spec), phase="Stalled")
            message = f"NoemataDeployment {key.name} has an invalid spec. Its status says why."
            await self._report_workspaces(key, workspaces, Obstacle(reason="WaitingForDeployment", message=message))
            return RESYNC_SECONDS

        owner = Owner(key, resource["metadata"]["uid"])
        seen = await self._observer.observe(resource, owner, spec, status.releases, invalid)
        world, sources = seen.world, [_source(workspace) for workspace in workspaces]
        plan = decide(State(status.schema_state, status.releases), world)
        releases = status.releases if spec.suspend else plan.state.releases
        publishing = decide_publishing(key, status.publishing, releases, sources, world, seen.publishing_conflict)
        if spec.suspend:
            serving = releases.active is not None and counts(seen.deployment)[1] >= spec.replicas
            claims = conditions.suspension(ready=serving)
            await self._report(resource, status, claims, phase="Suspended", **_replicas(key, seen.deployment))
            held = Obstacle(reason="Suspended", message=f"NoemataDeployment {key.name} is suspended.")
            await self._report_workspaces(key, workspaces, held, publishing)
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
        await self._report_workspaces(key, workspaces, publishing.pending, publishing)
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

    async def _report_workspaces(
        self, key: Key, workspaces: Sequence[Json], pending: Obstacle | None, publishing: Publishing | None = None
    ) -> None:
        head = publishing.head if publishing else None
        ready = {}
        for workspace in workspaces:
            source = _source(workspace)
            obstacle = workspace_obstacle(key, source, head, pending)
            ready[source.name] = obstacle is None
            status = WorkspaceStatus.model_validate(workspace.get("status", {}))
            verdict = head and head.notes.workspaces.get(source.name)
            if head and verdict:
                status = status.model_copy(update={"revision": head.id if verdict.accepted or verdict.paths else None})
            claims = conditions.readiness(obstacle, "Published", "Its files are in the current revision.")
            await write_claims(self._api, workspace, status, claims, times.now())
        if ready:
            self._metrics.workspaces[key] = ready
        else:
            self._metrics.workspaces.pop(key, None)


def _staying(resource: Json) -> bool:
    return "deletionTimestamp" not in resource["metadata"]


def _source(workspace: Json) -> Source:
    files = workspace["spec"]["files"]
    return Source(workspace["metadata"]["name"], digest(files), files)


def _remembering(status: DeploymentStatus, plan: Plan, publishing: Publishing) -> DeploymentStatus:
    memory = {"schema_state": plan.state.schema, "releases": plan.state.releases, "publishing": publishing.attempts}
    return status.model_copy(update=memory)


def _replicas(key: Key, deployment: Json | None) -> Json:
    fields = dict(zip(("replicas", "ready_replicas", "updated_replicas"), counts(deployment), strict=True))
    return {**fields, "selector": key.selector("scheduler")}
