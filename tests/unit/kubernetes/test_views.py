import pytest

from noemata.support.times import MINUTE, parse_time
from noemata_operator.children.naming import COMPONENT, IMAGE, MODE
from noemata_operator.decisions.conditions import lost_pod
from noemata_operator.decisions.views import pods_view, rollout_obstacle, slot_view
from noemata_operator.decisions.world import JobSlot, Pods

CREATED = "2026-03-01T10:00:00Z"
NOW = parse_time(CREATED, relative_to=0)


def pod(component="schema", phase="Running", image="v1", **container):
    return {
        "metadata": {
            "name": "p",
            "namespace": "ns",
            "labels": {COMPONENT: component},
            "annotations": {IMAGE: image},
            "ownerReferences": [{"uid": "job"}],
        },
        "spec": {
            "restartPolicy": "Always" if component == "scheduler" else "Never",
            "containers": [{"image": "mirror"}],
        },
        "status": {"phase": phase, "containerStatuses": [{"name": "sidecar"}, {"name": "noemata", **container}]},
    }


def job(mode="check", ended=None):
    conditions = [{"type": ended, "status": "True", "message": "Too slow"}] if ended else []
    metadata = {"name": "j", "uid": "job", "creationTimestamp": CREATED, "annotations": {MODE: mode}}
    return {"metadata": metadata, "status": {"conditions": conditions}}


def deployment(wanted, generation=1, **status):
    spec = {"replicas": wanted, "template": pod(image="template")}
    return {"metadata": {"generation": generation}, "spec": spec, "status": {"observedGeneration": 1, **status}}


def exited(code):
    return {"terminated": {"exitCode": code, "finishedAt": CREATED, "message": "report"}}


def test_a_job_has_ended_when_its_own_container_has_although_a_sidecar_runs_on():
    slot = slot_view("schema", job(), [pod(state=exited(3))], NOW)
    assert (slot.busy, slot.job.exit_code, slot.job.message) == (False, 3, "report")


def test_a_pod_whose_job_was_deleted_keeps_the_slot_busy():
    assert slot_view("schema", None, [pod(state={"running": {"startedAt": CREATED}})], NOW) == JobSlot(busy=True)


@pytest.mark.parametrize(
    ("the_job", "pods", "minutes", "reason"),
    [
        (job(), [], 1, None),
        (job(), [], 3, "JobNotStarted"),
        (job(), [pod(phase="Pending")], 3, None),
        (job("upgrade"), [pod(phase="Pending")], 3, "JobNotStarted"),
        (job("upgrade"), [pod(state={"running": {"startedAt": CREATED}})], 10, None),
        (job(ended="Failed"), [], 0, "JobLost"),
        (job(ended="Complete"), [], 0, "JobLost"),
        (job(), [pod(state={"waiting": {"reason": "InvalidImageName"}})], 0, "ImagePullFailed"),
        (job(), [pod(state={"waiting": {"reason": "CreateContainerConfigError", "message": "timed out"}})], 0, None),
    ],
)
def test_a_job_that_will_give_no_result(the_job, pods, minutes, reason):
    obstacle = slot_view("schema", the_job, pods, NOW + minutes * MINUTE).job.obstacle
    assert (obstacle and obstacle.reason) == reason


@pytest.mark.parametrize(
    ("the_deployment", "pods", "images"),
    [
        (deployment(0), [], set()),
        (deployment(1), [], {"template"}),
        (deployment(0, generation=2), [], {"template"}),
        (deployment(0, replicas=1), [], {"template"}),
        (None, [pod("scheduler", state=exited(1))], {"v1"}),
        (None, [pod("scheduler", phase="Failed"), pod("schema")], set()),
        (None, [pod("publish")], {"v1"}),
    ],
)
def test_which_images_may_still_run(the_deployment, pods, images):
    assert pods_view(the_deployment, pods, None, JobSlot(), NOW).images == images


def test_only_a_repeated_exit_is_trouble_and_only_a_schema_exit_is_noted():
    once = pods_view(None, [pod("scheduler", state=exited(3), restartCount=0)], None, JobSlot(), NOW)
    assert (once.trouble, once.last_schema_exit) == (None, CREATED)
    twice = pods_view(None, [pod("scheduler", lastState=exited(1), restartCount=1)], None, JobSlot(), NOW)
    assert (twice.trouble.reason, twice.last_schema_exit) == ("SchedulerCrashing", "")


def test_a_rollout_is_over_only_when_no_old_pod_is_left():
    done = {"replicas": 2, "readyReplicas": 2, "updatedReplicas": 2}
    assert rollout_obstacle(deployment(2, **done), 2, Pods()) is None
    assert rollout_obstacle(deployment(2, generation=2, **done), 2, Pods()).reason == "RollingOut"
    assert rollout_obstacle(deployment(2, **done | {"replicas": 3}), 2, Pods()).reason == "RollingOut"


def test_a_pod_is_overdue_only_past_its_grace_period():
    leaving = pod("scheduler")
    leaving["metadata"]["deletionTimestamp"] = CREATED
    assert [pods_view(None, [leaving], None, JobSlot(), at).overdue for at in (NOW - MINUTE, NOW + MINUTE)] == [
        (),
        ("p",),
    ]


def test_a_jobs_pod_on_a_lost_node_is_named_in_a_stall():
    leaving = pod()
    leaving["metadata"]["deletionTimestamp"] = CREATED
    assert lost_pod(slot_view("schema", None, [leaving], NOW + MINUTE)) is None
    obstacle = lost_pod(slot_view("schema", job(ended="Failed"), [leaving], NOW + 2 * MINUTE))
    assert (obstacle.reason, obstacle.stalled, ": p." in obstacle.message) == ("PodLost", True, True)
