"""Words a status, in the conditions that kstatus reads."""

from collections.abc import Sequence
from typing import Literal

from noemata.support.times import SECOND, Millis, format_time
from noemata_operator.decisions.rollout import Plan
from noemata_operator.decisions.world import JobSlot, World, released
from noemata_operator.resources.deployment import DeploymentSpec
from noemata_operator.resources.status import Condition, Obstacle, Phase

Truth = Literal["True", "False", "Unknown"]
# A condition's type, status, reason and message.
Claim = tuple[str, Truth, str, str]
MAX_MESSAGE = 4000


def schema_obstacle(plan: Plan, world: World) -> Obstacle | None:
    """Why the pods do not yet run the spec on a schema that was seen to match it."""
    schema, releases, image = plan.state.schema, plan.state.releases, world.spec.image
    if held := lost_pod(world.schema_slot) or world.blocker or schema.failure:
        running = releases.active and not plan.stopped and world.pods.any_ready
        note = " The schedulers that were running go on as they were." if running else ""
        return held.model_copy(update={"message": held.message + note})
    if releases.next and plan.stopped and world.pods.images:
        return _waiting_for(world.pods.names, releases.next.spec.image)
    if schema.verdict and world.pods.overdue and world.pods.images - {image}:
        return _waiting_for(world.pods.overdue, image)
    if releases.next and not releases.next.vouched:
        return Obstacle(
            reason="UpgradingSchema", message=f"A Job is upgrading the schema for {releases.next.spec.image}."
        )
    if schema.verdict is None or schema.verdict == "NeedsUpgrade":
        return Obstacle(reason="CheckingSchema", message=f"A Job is checking the schema for {image}.")
    if unreadable := world.access(world.spec).obstacle:
        return unreadable
    wanted = released(world.spec), world.access(world.spec).secrets
    if releases.next or not releases.active or (releases.active.spec, releases.active.secrets) != wanted:
        return Obstacle(reason="CheckingSchema", message="Waiting for an earlier Job to end.")
    return None


def lost_pod(slot: JobSlot) -> Obstacle | None:
    """It may still be running, so no other Job may start."""
    if not slot.lost:
        return None
    message = f"A Job's pod does not end: {', '.join(slot.lost)}. Delete its Node if that is lost, or force-delete it."
    return Obstacle(reason="PodLost", message=message, stalled=True)


def _waiting_for(pods: Sequence[str], image: str) -> Obstacle:
    return Obstacle(
        reason="StoppingSchedulers",
        message=f"Waiting for the old pods to be gone before {image} starts: {', '.join(pods[:5])}. If one's node is "
        "lost, delete that Node or force-delete the pod.",
    )


def schema_claim(plan: Plan, world: World) -> Claim:
    obstacle = schema_obstacle(plan, world)
    if obstacle is None or (plan.state.schema.verdict == "Verified" and not world.access(world.spec).obstacle):
        return "SchemaReady", "True", "RecordMatches", "The stored record matches the image and the retention."
    unknown = world.access(world.spec).obstacle or obstacle.reason == "CheckingSchema"
    return "SchemaReady", "Unknown" if unknown else "False", obstacle.reason, obstacle.message


def all_well(spec: DeploymentSpec) -> str:
    message = f"The schema matches, and {spec.replicas} of {spec.replicas} pods are ready."
    return message if spec.workflows.enabled else f"{message} They run no workflows: spec.workflows.enabled is false."


def phase_of(obstacle: Obstacle | None, plan: Plan) -> Phase:
    if obstacle is None:
        return "Ready"
    if obstacle.stalled:
        return "Stalled"
    if plan.state.releases.active is None:
        return "Pending"
    return "Upgrading" if plan.state.releases.next else "Progressing"


def readiness(obstacle: Obstacle | None, reason: str = "", message: str = "") -> list[Claim]:
    """Exactly one of the three is true. `reason` and `message` are for when nothing is in the way."""
    holds = "Ready" if obstacle is None else "Stalled" if obstacle.stalled else "Reconciling"
    if obstacle:
        reason, message = obstacle.reason, obstacle.message
    return [
        (kind, "True" if kind == holds else "False", reason, message if kind in ("Ready", holds) else "")
        for kind in ("Ready", "Reconciling", "Stalled")
    ]


def suspension(*, ready: bool) -> list[Claim]:
    message = "spec.suspend is true, so the operator changes nothing. Set it to false to go on."
    return [
        ("Ready", "True" if ready else "False", "Suspended", message),
        ("Reconciling", "False", "Suspended", ""),
        ("Stalled", "False", "Suspended", ""),
        ("SchemaReady", "Unknown", "Suspended", message),
    ]


def invalidity(obstacle: Obstacle) -> list[Claim]:
    return [*readiness(obstacle), ("SchemaReady", "Unknown", obstacle.reason, obstacle.message)]


def stamped(claims: Sequence[Claim], before: Sequence[Condition], generation: int, now: Millis) -> list[Condition]:
    """The same claims give the same conditions, so that a resource at rest is never written."""
    since = {(old.type, old.status): old.last_transition_time for old in before}
    return [
        Condition(
            type=kind,
            status=status,
            reason=reason,
            message=message[:MAX_MESSAGE],
            observed_generation=generation,
            last_transition_time=since.get((kind, status), format_time(now - now % SECOND)),
        )
        for kind, status, reason, message in claims
    ]
