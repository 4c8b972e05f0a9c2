"""Carries out what was decided. When the API server refuses a step, the refusal is returned for the status."""

import asyncio
from collections.abc import Awaitable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import count

from noemata.publishing.formats import Bundle, Source
from noemata_operator.children import jobs, schedulers
from noemata_operator.children.monitoring import pod_monitor, prometheus_rule
from noemata_operator.children.naming import Owner
from noemata_operator.cluster.api import Api, ApiError
from noemata_operator.cluster.children import Children
from noemata_operator.decisions.attempts import failed
from noemata_operator.decisions.publishing import Publishing
from noemata_operator.decisions.rollout import Plan, attempt_failed
from noemata_operator.decisions.world import schema_inputs
from noemata_operator.observing import Observation, refusal
from noemata_operator.resources.fields import Json
from noemata_operator.resources.status import Obstacle, Release


async def _refusal_of(step: Awaitable[object]) -> Obstacle | None:
    try:
        await step
    except ApiError as error:
        if not error.is_refusal:
            raise
        return refusal(error)
    return None


class Actor:
    def __init__(self, api: Api, owner: Owner, seen: Observation, fingerprints: Mapping[str, str]) -> None:
        self._api = api
        self._owner = owner
        self._seen = seen
        self.children = Children(api, owner, fingerprints)
        self.deployment = seen.deployment

    async def sync_children(self, plan: Plan, monitoring_kinds: Collection[str]) -> Obstacle | None:
        """One child that is refused does not hold up the others."""
        owner, children, spec, active = self._owner, self.children, self._seen.world.spec, plan.state.releases.active
        name = owner.key.child("scheduler")
        steps: list[Awaitable[object]] = []
        if active:
            if not active.spec.keeper and not active.spec.storage.existing_claim:
                steps.append(children.ensure_claim(schedulers.volume_claim(owner.key, active.spec)))
            replicas = 0 if plan.stopped else spec.replicas
            steps += [
                self._ensure_deployment(schedulers.scheduler_deployment(owner, active.spec, active.secrets, replicas)),
                children.ensure(schedulers.service(owner, active.spec)),
                children.ensure(schedulers.disruption_budget(owner)),
            ]
        elif plan.stopped and self.deployment:
            # The status was lost, as in a restore from backup, so there is no release to rebuild it from.
            steps.append(children.remove("Deployment", name))
        if self._seen.resolve_job:
            # The deployment has been made again, and takes its alerts back.
            steps.append(self._api.delete(self._seen.resolve_job))
        for kind, wanted, build in (
            ("PodMonitor", spec.monitoring.pod_monitor, pod_monitor),
            ("PrometheusRule", spec.monitoring.prometheus_rule, prometheus_rule),
        ):
            if kind in monitoring_kinds:
                steps.append(children.ensure(build(owner, spec)) if wanted else children.remove(kind, name))
        # Every step ends before the pass does, even when one fails.
        results = await asyncio.gather(*map(_refusal_of, steps), return_exceptions=True)
        if errors := [result for result in results if isinstance(result, BaseException)]:
            raise errors[0]
        return next((result for result in results if isinstance(result, Obstacle)), None)

    async def _ensure_deployment(self, wanted: Json) -> None:
        self.deployment = await self.children.ensure(wanted)

    async def run_schema_job(self, plan: Plan) -> Plan:
        world, releases, mode = self._seen.world, plan.state.releases, plan.job.start
        if plan.job.delete and self._seen.schema_job:
            await self._api.delete(self._seen.schema_job)
        if mode is None:
            return plan
        spec = releases.active.spec if mode == "restore" and releases.active else world.spec
        job = jobs.schema_job(self._owner, spec, mode, inputs=schema_inputs(spec), attempt=plan.state.schema.attempt)
        # The other Jobs follow one whose pod was let in, and which a quota goes on counting for a moment.
        if refused := await _refusal_of(self.children.start_job(job, try_pod=mode == "check")):
            return replace(plan, state=attempt_failed(plan.state, world, refused, mode))
        return plan

    async def run_publish_job(self, plan: Publishing, active: Release | None, sources: Sequence[Source]) -> Publishing:
        if plan.job.delete and self._seen.publish_job:
            await self._api.delete(self._seen.publish_job)
        if plan.job.start and active and (refused := await _refusal_of(self._publish(plan, active, sources))):
            return replace(plan, attempts=failed(plan.attempts, refused, self._seen.world.now), pending=refused)
        return plan

    async def _publish(self, plan: Publishing, active: Release, sources: Sequence[Source]) -> None:
        owner = self._owner
        bundle = Bundle(deployment=str(owner.key), inputs=plan.inputs, workspaces=list(sources))
        parts = jobs.bundle_parts(owner, bundle.pack())
        for part in parts:
            await self.children.overwrite(part)
        for unused in count(len(parts)):
            if not await self.children.remove("ConfigMap", owner.key.child(f"publish-{unused}")):
                break
        await self.children.start_job(jobs.publish_job(owner, active.spec, parts, attempt=plan.attempts.attempt))
