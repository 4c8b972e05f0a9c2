"""Reduces Kubernetes objects to what decisions need."""

import re
from collections.abc import Sequence
from datetime import datetime

from noemata.support.errors import SchemaOutdatedError, SchemaRefusedError
from noemata.support.times import MINUTE, Millis, from_datetime
from noemata_operator.children.naming import ATTEMPT, COMPONENT, CONTAINER, IMAGE, INPUTS, MODE, Component
from noemata_operator.decisions.world import JobSlot, JobView, Pods
from noemata_operator.resources.fields import Json
from noemata_operator.resources.status import Obstacle

SCHEMA_EXITS = (SchemaOutdatedError.exit_status, SchemaRefusedError.exit_status)
# The schedulers are stopped while an upgrade waits for a node, so it may not wait for as long as it may run.
START_DEADLINE = 2 * MINUTE
LOST_AFTER = MINUTE
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")


def _container(pod: Json) -> Json:
    statuses = pod.get("status", {}).get("containerStatuses", [])
    return next((status for status in statuses if status["name"] == CONTAINER), {})


def _state(pod: Json, name: str, when: str = "state") -> Json:
    state: Json = _container(pod).get(when, {}).get(name, {})
    return state


def _condition(resource: Json, kind: str, status: str = "True") -> Json:
    conditions = resource.get("status", {}).get("conditions", [])
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, status)), {})


def _of(component: Component, pods: Sequence[Json]) -> list[Json]:
    return [pod for pod in pods if pod["metadata"]["labels"].get(COMPONENT) == component]


def _may_run(pod: Json) -> bool:
    if pod.get("status", {}).get("phase") in ("Succeeded", "Failed"):
        return False
    return not (pod["spec"].get("restartPolicy") == "Never" and _state(pod, "terminated"))


def _image(pod: Json) -> str:
    return str(pod["metadata"].get("annotations", {}).get(IMAGE, pod["spec"]["containers"][0]["image"]))


def _cannot_start(pod: Json) -> Obstacle | None:
    sidecars = pod.get("status", {}).get("initContainerStatuses", [])
    states = [(each["image"], each.get("state", {}).get("waiting", {})) for each in sidecars]
    states.append((_image(pod), _state(pod, "waiting")))
    return next(filter(None, (_waiting_in_vain(image, waiting) for image, waiting in states)), None)


def _waiting_in_vain(image: str, waiting: Json) -> Obstacle | None:
    if waiting.get("reason") in _PULL_FAILURES:
        return Obstacle(
            reason="ImagePullFailed",
            message=f"The image {image} cannot be pulled. Check its name and the pods' imagePullSecrets.",
            stalled=True,
        )
    cause = waiting.get("message", "")
    if waiting.get("reason") == "CreateContainerConfigError" and "timed out" not in cause:
        missing = "not found" in cause or "couldn't find key" in cause
        return Obstacle(
            reason="SecretMissing" if missing and "secret" in cause.lower() else "PodInvalid",
            message=f"A pod cannot start: {cause.partition(' (pod:')[0]}. Make what is missing, or correct the spec.",
            stalled=True,
        )
    return None


def slot_view(component: Component, job: Json | None, pods: Sequence[Json], now: Millis) -> JobSlot:
    pods = _of(component, pods)
    running = any(map(_may_run, pods))
    lost = tuple(pod["metadata"]["name"] for pod in pods if _may_run(pod) and _overdue(pod, now - LOST_AFTER))
    if job is None:
        return JobSlot(busy=running, lost=lost)
    metadata = job["metadata"]
    own = [pod for pod in pods if metadata["uid"] in (o["uid"] for o in pod["metadata"].get("ownerReferences", []))]
    ended = _state(own[0], "terminated") if own else {}
    annotations = metadata.get("annotations", {})
    # The Job was read first, so a pod that it has counted as finished is finished, or gone, in `pods` too.
    over = bool(ended or _condition(job, "Complete") or _condition(job, "Failed"))
    view = JobView(
        uid=metadata["uid"],
        mode=annotations.get(MODE, "check"),
        attempt=annotations.get(ATTEMPT, ""),
        inputs=annotations.get(INPUTS, ""),
        deleting="deletionTimestamp" in metadata,
        exit_code=ended.get("exitCode"),
        message=ended.get("message", ""),
        obstacle=None if ended else _job_obstacle(job, own[0] if own else None, now),
    )
    return JobSlot(view, busy=running or not over, lost=lost)


def _job_obstacle(job: Json, pod: Json | None, now: Millis) -> Obstacle | None:
    metadata = job["metadata"]
    if end := _condition(job, "Failed") or _condition(job, "Complete"):
        cause = end.get("message", "").rstrip(".") if end["type"] == "Failed" else "its pod is gone"
        return Obstacle(
            reason="JobLost", message=f"Job {metadata['name']} ended with no result: {cause}. It will be tried again."
        )
    if pod and (obstacle := _cannot_start(pod)):
        return obstacle
    age = now - _instant(metadata["creationTimestamp"])
    urgent = pod is None or metadata.get("annotations", {}).get(MODE) == "upgrade"
    if urgent and age > START_DEADLINE and not (pod and _state(pod, "running")):
        cause = _condition(pod or {}, "PodScheduled", "False").get("message", "")
        return Obstacle(
            reason="JobNotStarted",
            message=f"The pod of Job {metadata['name']} did not start in time, and will be tried again. Check quotas, "
            f"spec.jobPods and the Job's Events. {cause}".strip(),
        )
    return None


def pods_view(
    deployment: Json | None, pods: Sequence[Json], publish_job: Json | None, publishing: JobSlot, now: Millis
) -> Pods:
    schedulers = [pod for pod in _of("scheduler", pods) if _may_run(pod)]
    live = schedulers + [pod for pod in _of("publish", pods) if _may_run(pod)]
    images = {_image(pod) for pod in live}
    # A controller that has not caught up may still make pods.
    if deployment and (deployment["spec"]["replicas"] or not _observed(deployment) or counts(deployment)[0]):
        images.add(_image(deployment["spec"]["template"]))
    if publish_job and publishing.busy:
        images.add(_image(publish_job["spec"]["template"]))
    staying = [pod for pod in schedulers if "deletionTimestamp" not in pod["metadata"]]
    ends = [_state(pod, "terminated", when) for pod in staying for when in ("state", "lastState")]
    return Pods(
        images=frozenset(images),
        names=tuple(sorted(pod["metadata"]["name"] for pod in live)),
        overdue=tuple(sorted(pod["metadata"]["name"] for pod in schedulers if _overdue(pod, now))),
        lost_images=frozenset(_image(pod) for pod in live if _overdue(pod, now - LOST_AFTER)),
        any_ready=any(_container(pod).get("ready") for pod in staying),
        trouble=next(filter(None, map(_pod_trouble, staying)), None) or _deployment_trouble(deployment),
        last_schema_exit=max((end["finishedAt"] for end in ends if end.get("exitCode") in SCHEMA_EXITS), default=""),
        unscheduled=max((_condition(pod, "PodScheduled", "False").get("message", "") for pod in staying), default=""),
    )


def _overdue(pod: Json, now: Millis) -> bool:
    deadline = pod["metadata"].get("deletionTimestamp")
    return deadline is not None and now > _instant(deadline)


def _instant(timestamp: str) -> Millis:
    return from_datetime(datetime.fromisoformat(timestamp))


def _pod_trouble(pod: Json) -> Obstacle | None:
    container, name = _container(pod), pod["metadata"]["name"]
    end = _state(pod, "terminated") or _state(pod, "terminated", "lastState")
    exits = container.get("restartCount", 0) + (0 if _state(pod, "running") else 1)
    if end and exits >= 2 and not container.get("ready"):
        return Obstacle(
            reason="SchedulerCrashing",
            message=f"Pod {name} keeps exiting, with status {end['exitCode']} ({end.get('reason', 'Error')}). See "
            f"`kubectl logs --previous -n {pod['metadata']['namespace']} {name}`.",
        )
    return _cannot_start(pod)


def _deployment_trouble(deployment: Json | None) -> Obstacle | None:
    if deployment is None or not _observed(deployment):
        return None
    if refusal := _condition(deployment, "ReplicaFailure"):
        # Each attempt names another pod, and the status must not change with it.
        cause = re.sub(r'^pods "[^"]+" is forbidden: ', "", refusal.get("message", ""))
        return Obstacle(reason="PodsRefused", message=f"Kubernetes refuses the pods: {cause}", stalled=True)
    if _condition(deployment, "Progressing", "False"):
        return Obstacle(
            reason="RolloutStuck",
            message="The new pods have not become ready. `kubectl describe pod` and their logs say why.",
        )
    return None


def _observed(deployment: Json) -> bool:
    return bool(deployment.get("status", {}).get("observedGeneration", 0) >= deployment["metadata"]["generation"])


def counts(deployment: Json | None) -> tuple[int, int, int]:
    """How many pods there are, how many are ready, and how many are up to date."""
    status = (deployment or {}).get("status", {})
    return status.get("replicas", 0), status.get("readyReplicas", 0), status.get("updatedReplicas", 0)


def rollout_obstacle(deployment: Json | None, wanted: int, pods: Pods) -> Obstacle | None:
    if deployment and _observed(deployment) and counts(deployment) == (wanted,) * 3:
        return None
    total, ready, updated = counts(deployment)
    message = f"Waiting for {wanted} scheduler pods: there are {total}, with {updated} up to date and {ready} ready."
    obstacle = pods.trouble or Obstacle(reason="RollingOut", message=message)
    return obstacle.model_copy(update={"message": f"{obstacle.message} {pods.unscheduled}".strip()})
