"""Decides which release the pods run, whether they may run, and which schema Job comes next.

A spec goes: check, while the old pods run; stop them, if the image or the layout changes; upgrade, if needed; read the
record; start. All that is remembered between passes is in the status, so the operator may die between any two writes.
"""

from dataclasses import dataclass, replace

from noemata.support.times import MINUTE, SECOND
from noemata_operator.children.jobs import Mode
from noemata_operator.decisions.attempts import DISRUPTIVE, HARMLESS, JobStep, aimed_at, failed, forgiven, job_step
from noemata_operator.decisions.reports import Finding, read_report
from noemata_operator.decisions.world import World, released, same_layout, schema_inputs
from noemata_operator.resources.fields import digest
from noemata_operator.resources.status import Obstacle, Release, Releases, SchemaState

RESTORE_INTERVAL = 30 * SECOND
# One read that finds no record may have met a replica that is catching up.
EMPTY_CONFIRMED_AFTER = 6 * SECOND
# A pod is ready before it has run a workflow, and may fail only then.
PROBATION = 5 * MINUTE


@dataclass(frozen=True, slots=True)
class State:
    schema: SchemaState
    releases: Releases

    def with_schema(self, **changes: object) -> "State":
        return replace(self, schema=self.schema.model_copy(update=changes))

    def with_releases(self, **changes: object) -> "State":
        return replace(self, releases=self.releases.model_copy(update=changes))


@dataclass(frozen=True, slots=True)
class Plan:
    state: State
    # Whether there must be no scheduler pod.
    stopped: bool
    job: JobStep


def decide(state: State, world: World) -> Plan:
    for step in (_follow_spec, _take_result, _verify, _watch_new_pods, _settle_next, _propose, _settle_next, _gate):
        state = step(state, world)
    releases = state.releases
    stopped = releases.gate_closed or (releases.next is not None and _needs_stop(releases, releases.next, world))
    return Plan(state, stopped, job_step(world.schema_slot, state.schema, _job_wanted(state, world, stopped)))


def attempt_failed(state: State, world: World, failure: Obstacle, mode: Mode) -> State:
    """The next attempt starts from a check again, which old pods can outlive."""
    if mode == "restore":
        return state.with_schema(restore_at=world.now + RESTORE_INTERVAL)
    active = state.releases.active
    # Pods that would otherwise be working are stopped for each attempt.
    interrupts = mode == "upgrade" and active and active.spec.image != world.spec.image
    schema = failed(state.schema, failure, world.now, DISRUPTIVE if interrupts else HARMLESS)
    return replace(state, schema=schema).with_schema(verdict=None)


def _follow_spec(state: State, world: World) -> State:
    attempt = digest(released(world.spec), world.access(world.spec).secrets, world.admin_secret_version)
    state = replace(state, schema=aimed_at(state.schema, attempt))
    inputs = schema_inputs(world.spec)
    return state if inputs == state.schema.inputs else state.with_schema(inputs=inputs, verdict=None, record=None)


def _take_result(state: State, world: World) -> State:
    job = world.schema_slot.job
    if job is None or not job.has_result or job.uid == state.schema.job:
        return state
    state = state.with_schema(job=job.uid)
    if job.mode == "restore":
        return state.with_schema(restore_at=world.now + RESTORE_INTERVAL)
    result = read_report(job)
    if not isinstance(result, Finding):
        if job.attempt == state.schema.attempt:
            return attempt_failed(state, world, result, job.mode)
        return state.with_schema(verdict=None) if job.inputs == state.schema.inputs else state
    waiting = state.releases.next
    if waiting and result.verdict == "Matches" and job.inputs == schema_inputs(waiting.spec):
        state = state.with_releases(next=waiting.model_copy(update={"vouched": True, "record": result.record}))
    if job.inputs != state.schema.inputs:
        return state
    return state.with_schema(verdict=result.verdict, record=result.record, failure=None)


def _verify(state: State, world: World) -> State:
    """A finished Job proves nothing: only the record, read as the schedulers will read it, does."""
    schema, access = state.schema, world.access(world.spec)
    if world.pods.last_schema_exit > schema.last_exit:
        state = state.with_schema(last_exit=world.pods.last_schema_exit)
        if schema.verdict == "Verified":
            return state.with_schema(verdict=None)
    if access.obstacle or schema.verdict not in ("Matches", "Verified"):
        return state
    if access.finds(schema.record):
        return state.with_schema(verdict="Verified")
    if schema.verdict == "Verified":
        return state.with_schema(verdict=None)
    mismatch = Obstacle(
        reason="RecordMismatch",
        message="The schema Job succeeded, but the server identity does not read the record that it reported. It will "
        "be tried again. If this lasts, check that clickhouse.url leads to one server, or set fileStore.cluster.",
    )
    return attempt_failed(state, world, mismatch, "check")


def _watch_new_pods(state: State, world: World) -> State:
    """Bring the old image back if the new one's pods never start or soon fail, and the record still allows it."""
    fallback, trouble = state.releases.fallback, world.pods.trouble
    if fallback is None or state.releases.next:
        return state
    until = state.releases.fallback_until or world.now + PROBATION
    if world.spec.replicas == 0 or (world.pods.any_ready and world.now >= until):
        return state.with_releases(fallback=None, fallback_until=0)
    if world.pods.any_ready:
        return state.with_releases(fallback_until=until)
    if trouble is None or not world.access(fallback).finds(fallback.record):
        return state
    state = state.with_releases(next=fallback)
    if state.releases.active and state.releases.active.spec.image != world.spec.image:
        # The spec has moved on, and is not to blame.
        return state
    failure = Obstacle(
        reason="StartFailed",
        message=f"The pods of the new image do not stay up, so {fallback.spec.image} is back. {trouble.message}",
        stalled=True,
    )
    schema = failed(state.schema, failure, world.now, DISRUPTIVE)
    return replace(state, schema=schema).with_schema(verdict=None)


def _propose(state: State, world: World) -> State:
    schema, releases, access = state.schema, state.releases, world.access(world.spec)
    if releases.next or world.blocker or schema.record is None or world.schema_slot.busy:
        return state
    if world.pods.images - {world.spec.image} and (world.pods.overdue or world.publish_slot.busy):
        # A new image would have to wait for these too, so the schedulers may as well work meanwhile.
        return state
    wanted = Release(spec=released(world.spec), secrets=access.secrets, record=schema.record)
    if schema.verdict == "NeedsUpgrade":
        return state.with_releases(next=wanted.model_copy(update={"vouched": False}))
    if schema.verdict != "Verified" or access.obstacle:
        return state
    if wanted != releases.active:
        return state.with_releases(next=wanted)
    return state if releases.fallback else replace(state, schema=forgiven(schema))


def _settle_next(state: State, world: World) -> State:
    """Make the waiting release active, give it up, or let it wait."""
    waiting, active = state.releases.next, state.releases.active
    if waiting is None:
        return state
    access, is_retreat = world.access(waiting), waiting == state.releases.fallback
    is_held_up = world.pods.lost_images - {waiting.spec.image}
    if is_held_up and not is_retreat and active and world.access(active).finds(active.record):
        # A pod on a lost node may never go, and the release that it belongs to can run beside it.
        return state if world.schema_slot.busy else state.with_releases(next=None)
    if active is None and world.objection and not world.schema_slot.busy:
        # A store that has just been made may turn out to be another deployment's too.
        return state.with_releases(next=None)
    if not waiting.vouched:
        still_wanted = state.schema.verdict == "NeedsUpgrade" and schema_inputs(waiting.spec) == state.schema.inputs
        if world.schema_slot.busy or (still_wanted and not world.blocker):
            return state
        if active is None or world.access(active).finds(active.record):
            return state.with_releases(next=None)
    if access.obstacle:
        # What the store holds is unknown. Waiting is safe, unless the active release can see that it may run.
        usable = active is not None and world.access(active).finds(active.record)
        return state.with_releases(next=None) if usable or active is None else state
    if not access.finds(waiting.record):
        return state.with_releases(next=None)
    # Even an upgrade whose report was lost has written its record, and then only its own release can run.
    waiting = waiting.model_copy(update={"vouched": True})
    # The image that comes back has the same schema, so it need not wait for a lost pod.
    if world.pods.images - {waiting.spec.image} - (world.pods.lost_images if is_retreat else set()):
        return state.with_releases(next=waiting)
    fallback = state.releases.fallback or active
    if state.releases.fallback_until and active and waiting != fallback and active.spec.image != waiting.spec.image:
        # The image that is being replaced has been ready, and is the more recent.
        fallback = active
    if fallback and (fallback.spec.image == waiting.spec.image or fallback.record != waiting.record):
        fallback = None
    return replace(state, releases=Releases(active=waiting, fallback=fallback))


def _gate(state: State, world: World) -> State:
    active, waiting = state.releases.active, state.releases.next
    if active is None or (access := world.access(active)).obstacle:
        # A record that cannot be read stops nothing.
        return state
    if access.record is None and world.pods.any_ready:
        since = state.releases.empty_since or world.now
        if world.now - since < EMPTY_CONFIRMED_AFTER:
            return state.with_releases(empty_since=since)
    elif state.releases.empty_since:
        state = state.with_releases(empty_since=0)
    changing_retention = waiting is not None and access.record == waiting.record and _rolls(active, waiting)
    return state.with_releases(gate_closed=not access.finds(active.record) and not changing_retention)


def _rolls(active: Release, waiting: Release) -> bool:
    """Whether the pods can stay through this upgrade: the spec asked for it, and no stored format changes."""
    asked = schema_inputs(active.spec) != schema_inputs(waiting.spec)
    return asked and active.spec.image == waiting.spec.image and same_layout(active.record, waiting.record)


def _needs_stop(releases: Releases, waiting: Release, world: World) -> bool:
    if world.pods.images - {waiting.spec.image}:
        return True
    active = releases.active
    if waiting.vouched:
        return active is not None and active.spec.image != waiting.spec.image
    return active is None or not _rolls(active, waiting)


def _job_wanted(state: State, world: World, stopped: bool) -> Mode | None:
    schema, active, waiting = state.schema, state.releases.active, state.releases.next
    if waiting:
        return "upgrade" if not waiting.vouched and not (stopped and world.pods.images) else None
    differs = active is not None and schema_inputs(active.spec) != schema.inputs
    held_back = world.objection or (differs and (schema.failure or world.blocker))
    if active and held_back and _store_is_behind(active, world) and world.now >= schema.restore_at:
        return None if world.pods.images else "restore"
    return "check" if schema.verdict is None and not world.blocker and world.now >= schema.retry_at else None


def _store_is_behind(release: Release, world: World) -> bool:
    access = world.access(release)
    return not access.obstacle and (access.record or {}).get("schema_version", 0) < release.record["schema_version"]
