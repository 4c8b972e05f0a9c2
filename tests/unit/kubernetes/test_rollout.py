import random
from dataclasses import replace

import pytest

from noemata.support.times import MINUTE
from noemata_operator.decisions.rollout import State, decide
from noemata_operator.decisions.world import JobSlot
from noemata_operator.resources.status import Obstacle, Releases, SchemaState
from noemata_operator.specs import read_spec, stand_in
from tests.harness.model_cluster import VERSIONS, ModelCluster, record_for, spec_of


@pytest.fixture
def cluster():
    cluster = ModelCluster()
    assert cluster.run() == ["check v1", "upgrade v1", "start v1"]
    assert cluster.obstacle is None
    return cluster


def test_at_rest_nothing_changes(cluster):
    state = cluster.state
    assert (cluster.run(600, step=30), cluster.state) == ([], state)


@pytest.mark.parametrize(
    ("spec", "steps"),
    [
        (spec_of("v2"), ["check v2", "stop v1", "upgrade v2", "start v2"]),
        (spec_of("v1.1"), ["check v1.1", "stop v1", "start v1.1"]),
        (spec_of(retention=30), ["check v1", "upgrade v1", "start v1", "stop v1"]),
        (spec_of("v1.1", retention=30), ["check v1.1", "stop v1", "upgrade v1.1", "start v1.1"]),
        (spec_of(workflows={"concurrency": 2}), ["start v1", "stop v1"]),
        (spec_of(monitoring={"interval": "10s"}), []),
        (spec_of(replicas=0), ["stop v1"]),
    ],
)
def test_the_order_of_a_change(cluster, spec, steps):
    cluster.spec = spec
    assert (cluster.run(), cluster.obstacle) == (steps, None)


def test_a_server_secret_rolls_the_pods_and_an_admin_secret_does_nothing(cluster):
    cluster.admin_version = "2"
    assert cluster.run() == []
    cluster.secrets = "second"
    assert cluster.run() == ["start v1", "stop v1"]


@pytest.mark.parametrize(
    ("fault", "reason", "stalled"),
    [
        *((fault, fault, True) for fault in ("LegacyLayout", "MissingGrant", "LoginRefused", "KeeperMismatch")),
        ("Unreachable", "SchemaJobFailed", False),
        ("Failed", "SchemaJobFailed", False),
    ],
)
def test_a_failed_check_stops_nothing_and_is_retried_for_ever_with_capped_backoff(cluster, fault, reason, stalled):
    cluster.spec, cluster.job_fault = spec_of("v2"), fault
    assert cluster.run(60) == ["check v2"] * 4
    assert (cluster.obstacle.reason, cluster.obstacle.stalled) == (reason, stalled)
    cluster.run(3600, step=60)
    assert cluster.run(183) == ["check v2"] * 3
    cluster.job_fault = None
    assert cluster.run(70)[-1] == "start v2"


def test_a_mended_admin_secret_is_tried_at_once(cluster):
    cluster.spec, cluster.job_fault = spec_of("v2"), "MissingGrant"
    cluster.run(130)
    cluster.job_fault, cluster.admin_version = None, "2"
    assert cluster.run(6)[-1] == "start v2"


def test_an_upgrade_that_keeps_failing_interrupts_the_old_pods_ever_more_rarely(cluster):
    cluster.spec = spec_of("bad-upgrade")
    attempt = ["check bad-upgrade", "stop v1", "upgrade bad-upgrade", "start v1"]
    assert cluster.run(100) == attempt
    assert cluster.run(3500, step=20) == attempt * 4
    assert cluster.images == ["v1"]


def test_an_image_that_never_starts_gives_way_to_the_old_one(cluster):
    cluster.spec = spec_of("crashing")
    assert cluster.run(100) == ["check crashing", "stop v1", "start crashing", "stop crashing", "start v1"]
    assert (cluster.obstacle.reason, cluster.obstacle.stalled) == ("StartFailed", True)
    cluster.spec = spec_of("v1.1")
    assert (cluster.run()[-1], cluster.obstacle) == ("start v1.1", None)


def test_going_back_before_the_upgrade_starts_leaves_the_record_alone(cluster):
    cluster.spec = spec_of("v2")
    cluster.run(2)
    assert cluster.images == []
    cluster.spec = spec_of("v1")
    assert sorted(cluster.run()) == ["check v1", "start v1"]
    assert cluster.record["schema_version"] == 1


@pytest.mark.parametrize(
    ("then", "runs", "reason"), [("v1", "v2", "NewerRecord"), ("missing", "v2", "ImagePullFailed")]
)
def test_once_an_upgrade_has_started_its_image_runs_until_a_better_one_can(cluster, then, runs, reason):
    cluster.spec = spec_of("v2")
    cluster.run_until("upgrade v2")
    cluster.spec = spec_of(then)
    cluster.run()
    assert (cluster.images, cluster.obstacle.reason) == ([runs], reason)


@pytest.mark.parametrize("image", ["v1.1", "v2"])
@pytest.mark.parametrize(
    ("field", "lingering", "gone"), [("overdue", ("lost",), ()), ("publish_slot", JobSlot(busy=True), JobSlot())]
)
def test_the_old_pods_work_on_while_a_new_image_could_not_start_anyway(cluster, image, field, lingering, gone):
    cluster.spec = spec_of(image)
    setattr(cluster, field, lingering)
    assert cluster.run() == [f"check {image}"]
    assert not cluster.obstacle.stalled
    setattr(cluster, field, gone)
    assert cluster.run()[-1] == f"start {image}"


@pytest.mark.parametrize(("after", "runs"), [(60, "v1"), (400, "v1.1")])
def test_the_old_image_comes_back_for_a_while_after_the_new_one_was_ready(cluster, after, runs):
    cluster.spec = spec_of("v1.1")
    cluster.run()
    cluster.run(after, step=20)
    cluster.crashing.add("v1.1")
    cluster.run()
    assert cluster.images == [runs]


def test_one_read_that_finds_no_record_stops_nothing_but_lasting_ones_do(cluster):
    record, cluster.record = cluster.record, None
    cluster.operate()
    cluster.record = record
    assert cluster.run() == []
    cluster.record, cluster.job_fault = None, "LoginRefused"
    assert "stop v1" in cluster.run(10)


@pytest.mark.parametrize(("started", "runs"), [(False, "v1"), (True, "v2")])
def test_a_spec_that_turns_invalid_during_an_upgrade_leaves_schedulers_and_a_store(cluster, started, runs):
    cluster.spec = spec_of("v2", replicas=1)
    cluster.run_until("upgrade v2") if started else cluster.run(2)
    assert cluster.images == []
    invalid = {"spec": spec_of("v3", replicas=2).document()}
    cluster.objection = read_spec(invalid)
    for record_lost in (False, True):
        cluster.record = None if record_lost else cluster.record
        for _ in range(20):
            cluster.spec = stand_in(invalid, cluster.state.releases)
            cluster.run(1)
        assert (cluster.images, cluster.spec.replicas, cluster.obstacle.reason) == ([runs], 1, "InvalidSpec")
        assert cluster.record == record_for(spec_of(runs))


def test_a_stale_check_is_replaced_without_waiting_for_it(cluster):
    cluster.spec = spec_of("v2")
    cluster.run_until("check v2")
    cluster.spec = spec_of("v3")
    cluster.operate()
    cluster.operate()
    assert cluster.history == ["check v2", "check v3"]


def test_a_job_whose_word_the_store_does_not_bear_out_opens_no_gate():
    cluster = ModelCluster()
    cluster.run_until("upgrade v1")
    cluster.run_job()
    cluster.record = None
    assert (cluster.run(3), cluster.obstacle.reason) == ([], "RecordMismatch")
    assert cluster.run() == ["check v1", "upgrade v1", "start v1"]


def test_a_lost_report_means_a_new_attempt():
    cluster = ModelCluster()
    cluster.run_until("check v1")
    cluster.run_job()
    cluster.job.view = replace(cluster.job.view, message="")
    assert (cluster.run(3), cluster.obstacle.reason) == ([], "SchemaJobFailed")
    assert cluster.run() == ["check v1", "upgrade v1", "start v1"]


def test_an_unreadable_record_stops_nothing_and_starts_nothing_new(cluster):
    cluster.reachable, cluster.spec = False, spec_of("v2")
    assert (cluster.run(300, step=10), cluster.obstacle.reason) == ([], "ClickHouseUnreachable")


def test_a_dropped_store_closes_the_gate_until_it_is_made_again(cluster):
    cluster.record = None
    assert cluster.run() == ["check v1", "stop v1", "upgrade v1", "start v1"]


def test_a_dropped_store_is_made_again_while_a_new_image_cannot_run(cluster):
    cluster.spec = spec_of("missing")
    cluster.run()
    cluster.record = None
    assert [step for step in cluster.run() if "missing" not in step] == ["stop v1", "restore v1", "start v1"]


def test_a_scheduler_that_exits_for_its_schema_causes_one_check(cluster):
    cluster.last_exit = "2026-03-01T10:00:00Z"
    assert cluster.run(300, step=10) == ["check v1"]


def test_with_its_status_lost_it_checks_again_and_stops_nothing(cluster):
    world = cluster.world()
    plan = decide(State(SchemaState(), Releases()), replace(world, schema_slot=JobSlot()))
    assert (plan.stopped, plan.job.start) == (False, "check")


def test_an_objection_starts_no_job_and_adopts_no_spec(cluster):
    cluster.spec = spec_of(retention=30)
    plan = decide(cluster.state, replace(cluster.world(), objection=Obstacle(reason="RetentionConflict", message="")))
    assert (plan.stopped, plan.job.start, plan.state.releases) == (False, None, cluster.state.releases)


@pytest.mark.parametrize("seeds", [range(60), range(100, 120)], ids=str)
def test_whatever_happens_in_whatever_order_it_ends_in_the_right_state(seeds):
    """The model itself asserts, at each step, that two versions never run and that pods start only on a match."""
    for seed in seeds:
        chance, cluster = random.Random(seed), ModelCluster()
        for _ in range(150):
            disturb(cluster, chance)
        cluster.reachable, cluster.job_fault = True, None
        cluster.now += 61 * MINUTE
        cluster.run(40)
        stored = (cluster.record or {}).get("schema_version", 0)
        if cluster.spec.image.startswith("v") and VERSIONS[cluster.spec.image] >= stored:
            assert (cluster.images, cluster.obstacle) == ([cluster.spec.image], None), seed
            assert cluster.record == record_for(cluster.spec), seed
        else:
            assert cluster.obstacle or cluster.spec.image in ("crashing", "bad-upgrade"), seed
            active = cluster.state.releases.active
            assert cluster.images or not (active and active.record == cluster.record), seed


def disturb(cluster, chance):
    roll = chance.random()
    if roll < 0.45:
        cluster.operate(writes=chance.choice([0, 1, 2, 3, 4, 4, 4, 4]))
    elif roll < 0.85:
        chance.choice([cluster.start_pod, cluster.stop_pods, cluster.run_job, cluster.tick])()
        cluster.now += chance.choice([0, 0, MINUTE])
    elif roll < 0.92:
        cluster.spec = spec_of(chance.choice(list(VERSIONS)), retention=chance.choice([7, 7, 30]))
    elif roll < 0.93:
        cluster.record = None
    elif roll < 0.95:
        cluster.job = None
    elif roll < 0.99:
        cluster.reachable = chance.random() < 0.7
    else:
        cluster.secrets += "!"


@pytest.mark.parametrize("image", ["v1.1", "v2"])
def test_the_old_pods_come_back_when_one_is_lost_while_they_stop(cluster, image):
    cluster.spec = spec_of(image)
    while cluster.wanted:
        cluster.tick()
        cluster.operate()
    cluster.stop_pods()
    cluster.lost, cluster.overdue = frozenset({"v1"}), ("lost",)
    cluster.run(600)
    assert (cluster.images, cluster.obstacle.reason) == (["v1"], "StoppingSchedulers")
    cluster.lost, cluster.overdue = frozenset(), ()
    assert cluster.run()[-1] == f"start {image}"
