"""Membership and handover. The times are virtual, so they are exact."""

from collections import Counter

import pytest

from noemata.publishing.revisions import HEAD_PATH
from tests.harness.cluster import REFUSED, START, Fate
from tests.harness.levels import ref
from tests.harness.source import threshold

IDS = [f"w{number}" for number in range(30)]


@pytest.fixture
def replicas(cluster):
    cluster.set_level(9)
    cluster.publish({each: threshold("5s") for each in IDS})
    replicas = [cluster.start() for _ in range(3)]
    cluster.world.run_for(12)
    return replicas


def shared_out(replicas):
    held = sorted(name for each in replicas for name, alerts in each.held.items() if alerts)
    return held == sorted(name for each in replicas for name in each.gauges) == sorted(map(ref, IDS))


def assert_nothing_missed(cluster):
    cluster.world.run_for(7)
    for each in IDS:
        occurrences = [run.occurrence for run in cluster.runs_of(each, "succeeded")]
        assert occurrences == list(range(START, occurrences[-1] + 1, 5000))
        assert cluster.now() - occurrences[-1] < 6000
    assert len(cluster.events) == len(IDS)


def test_after_a_kill_the_others_have_its_workflows_within_6_seconds(cluster, replicas):
    assert shared_out(replicas)
    assert all(each.gauges for each in replicas)
    replicas[0].kill()
    cluster.world.run_until(lambda: shared_out(replicas[1:]), limit=6)
    assert_nothing_missed(cluster)


def test_a_stopped_scheduler_finishes_its_runs_and_hands_over_within_3_seconds(cluster, replicas):
    cluster.query_seconds = lambda workflow: 0.5
    cluster.world.run_for(3.2)
    replicas[0].stop.set()
    cluster.world.run_until(lambda: replicas[0].task.done() and shared_out(replicas[1:]), limit=3)
    assert_nothing_missed(cluster)


def test_a_newcomer_takes_its_share_and_leaves_no_stale_gauge_elsewhere(cluster, replicas):
    replicas.append(cluster.start())
    cluster.world.run_for(2.5)
    assert shared_out(replicas)
    assert replicas[-1].gauges
    assert_nothing_missed(cluster)


def test_a_replica_that_cannot_reach_clickhouse_gives_up_its_share_unless_none_can(cluster, replicas):
    replicas[0].unreachable.add("clickhouse")
    cluster.world.run_until(lambda: shared_out(replicas[1:]) and not replicas[0].held, limit=15)
    for each in replicas:
        each.unreachable.add("clickhouse")
    cluster.world.run_for(30)
    assert {name for each in replicas for name in each.gauges} == set(map(ref, IDS))


def test_open_alerts_stay_held_while_clickhouse_fails_the_replicas_one_by_one(cluster, replicas):
    for each in replicas:
        each.unreachable.add("clickhouse")
        cluster.world.run_for(2)
    cluster.world.run_for(120)
    assert {name for each in replicas for name, alerts in each.held.items() if alerts} == set(map(ref, IDS))
    for each in replicas:
        each.unreachable.clear()
    cluster.world.run_until(lambda: shared_out(replicas), limit=15)


def test_a_keeper_outage_evicts_nobody_and_consumes_no_occurrence(cluster, replicas):
    shares = [set(each.gauges) for each in replicas]
    for each in replicas:
        each.unreachable.add("keeper")
    cluster.world.run_for(40)
    assert shared_out(replicas)
    for each in replicas:
        each.unreachable.clear()
    assert_nothing_missed(cluster)
    assert [set(each.gauges) for each in replicas] == shares
    assert [each.context.members.rejoins for each in replicas] == [0, 0, 0]


def test_a_frozen_runner_cannot_commit_over_its_successor(cluster):
    cluster.levels = lambda time: {"a": 9} if time > START else {"old": 9}
    cluster.publish({"w": threshold("10s", timeout="1m")})
    cluster.fate = lambda process, service, method, arguments: Fate(1, 2) if method == "write" else Fate()
    frozen = cluster.start()
    cluster.world.run_until(lambda: frozen.queries.reads)
    cluster.world.run_for(0.5)
    frozen.pause(24)
    cluster.start()
    cluster.world.run_for(27)
    assert ["lost its lease" in (run.error or "") for run in cluster.runs] == [False, False, True]
    assert cluster.record("w").firing == 1


@pytest.mark.parametrize("fault", ["an admission that lands late", "a release that is lost"])
def test_no_lease_outlives_its_run(cluster, fault):
    cluster.publish({"w": threshold("1m")})
    process = cluster.start()
    cluster.world.run_for(5)
    process.queries.error = "the same error each time"
    cluster.world.run_for(60)
    late = fault == "an admission that lands late"
    faults = [Fate(5 if late else None, fails=True)]

    def fate(_, service, method, arguments):
        if faults and method == "swap" and arguments[0].startswith("r:") and (b"token" in arguments[2]) == late:
            # Its owner then has no reason to look at the record again.
            cluster.world.after(0, lambda: cluster.processes[0].context.definitions.listing.workflows.clear())
            return faults.pop()
        return Fate()

    cluster.fate = fate
    cluster.world.run_for(70)
    assert (faults, cluster.record("w").token) == ([], None)


def test_a_replica_with_a_stale_listing_gives_up_its_share(cluster, replicas):
    def fate(process, service, method, arguments):
        return REFUSED if process is replicas[0] and method == "stat" and HEAD_PATH in arguments[0] else Fate()

    cluster.fate = fate
    cluster.publish({f"new{number}": threshold("5s") for number in range(30)})
    cluster.world.run_for(15)
    assert all(cluster.runs_of(f"new{number}", "succeeded") for number in range(30))


def test_what_a_lagging_replica_fires_for_a_removed_workflow_is_resolved(cluster):
    cluster.publish({f"w{number}": threshold("10s") for number in range(260)})
    lagging, _ = cluster.start(), cluster.start()
    cluster.world.run_for(18.5)
    cluster.fate = lambda process, service, method, arguments: (
        Fate(0, 4) if process is lagging and method == "stat" and HEAD_PATH in arguments[0] else Fate()
    )
    cluster.world.run_for(0.6)
    cluster.publish({})
    cluster.set_level(9)
    cluster.world.run_for(30)
    kinds = Counter(event.kind for event in {event.id: event for event in cluster.events}.values())
    assert kinds["firing"] == kinds["resolved"] > 0
