"""Decides when the workspaces are published, and what each one's status says."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from noemata.publishing.formats import RULE_KIND, Source
from noemata_operator.children.naming import Key
from noemata_operator.decisions.attempts import RECHECK, JobStep, aimed_at, failed, forgiven, job_step
from noemata_operator.decisions.conditions import lost_pod
from noemata_operator.decisions.world import Head, JobView, World
from noemata_operator.resources.fields import digest
from noemata_operator.resources.status import Attempts, Obstacle, Releases

WAITING = Obstacle(
    reason="WaitingForDeployment",
    message="Waiting for the NoemataDeployment to have a store that it can read. Its own status says why.",
)
PUBLISHING = Obstacle(reason="Publishing", message="A Job is checking and publishing the workspaces.")

# The reasons that say what became of a workspace's files, and so stay true while the store cannot be read.
VERDICTS = ("Published", "InvalidFiles", "PathClash", "QueryRefused", "FileDeleted")


@dataclass(frozen=True, slots=True)
class Publishing:
    attempts: Attempts
    job: JobStep
    inputs: str = ""
    head: Head | None = None
    # Why the head is not yet what the workspaces ask for.
    pending: Obstacle | None = None


def decide_publishing(
    key: Key, attempts: Attempts, releases: Releases, sources: Sequence[Source], world: World, conflict: Obstacle | None
) -> Publishing:
    slot, active = world.publish_slot, releases.active
    if active is None or not world.access(active).finds(active.record):
        return Publishing(attempts, job_step(slot, attempts, None), pending=WAITING)
    head = world.access(active).head
    # The version that runs the files checks them, so a new image publishes again.
    teams = [active.spec.teams] if active.spec.teams else []
    inputs = digest(active.spec.image, {source.name: source.digest for source in sources}, *teams)
    ours = head is not None and head.managed_by == str(key)
    current = (ours and head is not None and head.notes.inputs == inputs) if sources else not ours
    verdicts = head.notes.workspaces.values() if head and current and sources else ()
    unsettled = any(verdict.may_pass_later for verdict in verdicts)
    attempts = aimed_at(attempts, digest(inputs, active) if sources or ours else "")
    if (job := slot.job) and job.has_result and job.uid != attempts.job:
        attempts = attempts.model_copy(update={"job": job.uid})
        if job.attempt == attempts.attempt and not current:
            attempts = failed(attempts, _failure(job), world.now)
        elif job.attempt == attempts.attempt and unsettled:
            attempts = failed(attempts, None, world.now, RECHECK)
    if current and not unsettled:
        return Publishing(forgiven(attempts), job_step(slot, attempts, None), inputs, head)
    due = conflict is None and releases.next is None and world.now >= attempts.retry_at
    step = job_step(slot, attempts, "publish" if due else None)
    if current:
        return Publishing(attempts, step, inputs, head)
    return Publishing(attempts, step, inputs, head, conflict or lost_pod(slot) or attempts.failure or PUBLISHING)


def _failure(job: JobView) -> Obstacle:
    if job.obstacle:
        return job.obstacle
    cause = job.message.strip().rstrip(".") or f"its Job exited with status {job.exit_code}"
    if job.exit_code == 0:
        cause = "its Job succeeded, but the store does not show its revision"
    return Obstacle(reason="PublishFailed", message=f"Publishing failed: {cause}. It will be tried again.")


def workspace_obstacle(key: Key, source: Source, head: Head | None, pending: Obstacle | None) -> Obstacle | None:
    """A verdict on these very files stands while other workspaces are being published."""
    verdict = head.notes.workspaces.get(source.name) if head and head.managed_by == str(key) else None
    if verdict is None or verdict.digest != source.digest:
        return pending or PUBLISHING
    if not verdict.problems:
        return None
    if verdict.reason == "FileDeleted":
        fate = "Its workflows run as they did."
    elif verdict.accepted:
        fate = "Its files are published, but not all of them can run."
    else:
        fate = "Its last good files stay published." if verdict.paths else "None of its files are published."
    if verdict.may_pass_later:
        fate += " It is checked again from time to time."
    said = " ".join(verdict.problems)
    if source.folder and re.search(r"cannot log in|error 516", said):
        fate += " The team's login is in the Secret that its querySecretRef names, in the deployment's namespace."
    elif re.search(r"error (60|81):", said) and not source.name.startswith(f"{RULE_KIND}/"):
        fate += " For a table that does not exist yet, set spec.skipQueryCheck."
    return Obstacle(
        reason=verdict.reason or ("PathClash" if verdict.clash else "InvalidFiles"),
        message="\n".join([*verdict.problems, fate]),
        stalled=verdict.reason != "CheckPending",
    )
