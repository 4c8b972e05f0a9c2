"""What a run starts from, and what it leaves."""

import json

import pytest

from noemata.coordination.coordinator import Entry
from noemata.scheduling.operations import NotRunnableError
from noemata.scheduling.trigger import BusyError
from noemata.state.refs import record_key, state_folder
from noemata.store.files import File, content_hash
from noemata.support.errors import UsageError
from tests.harness.cluster import REFUSED, START, Fate
from tests.harness.levels import ref
from tests.harness.source import threshold

REPLACED = ["firing", ("resolved", "removed"), "firing"]


@pytest.fixture
def process(cluster):
    """A scheduler whose one workflow, due each minute, has just fired."""
    cluster.set_level(9)
    cluster.publish({"w": threshold("1m")})
    process = cluster.start()
    cluster.world.run_for(5)
    return process


def payloads(cluster):
    return [path for path in cluster.store.versions if "/state-" in path]


def rewrite_record(cluster, **changes):
    entry = cluster.coordinator.entries[record_key(ref("w"))]
    value = json.dumps(json.loads(entry.value) | changes).encode()
    cluster.coordinator.entries[record_key(ref("w"))] = Entry(value, entry.version + 1)


def test_each_publication_writes_a_new_payload(cluster, process):
    cluster.world.run_for(120)
    assert len(payloads(cluster)) == 3
    assert all(
        path.startswith("@frames/.shared/workflows/checks.workflows.json/w/state-") for path in payloads(cluster)
    )


def test_an_edit_keeps_the_state(cluster, process):
    cluster.publish({"w": threshold("1m", {"above": 10})})
    cluster.world.run_for(60)
    assert cluster.kinds() == ["firing", ("resolved", "recovered")]


def test_a_version_bump_starts_empty_once_a_run_succeeds(cluster, process):
    cluster.publish({"w": threshold("1m", version=2)})
    process.queries.error = "broken"
    cluster.world.run_for(60)
    assert (cluster.kinds(), len(process.held[ref("w")])) == (["firing"], 1)
    process.queries.error = None
    cluster.world.run_for(120)
    assert (cluster.kinds(), cluster.record("w").version) == (REPLACED, 2)
    assert len({event.id for event in cluster.events}) == 3


def test_a_rename_starts_a_new_chain(cluster, process):
    cluster.publish({"renamed": threshold("1m")})
    cluster.world.run_for(5)
    seen = {(event.workflow, event.kind) for event in cluster.events[1:]}
    assert seen == {(ref("w"), "resolved"), (ref("renamed"), "firing")}


def test_a_finding_that_was_not_published_is_repeated_with_its_id(cluster, process):
    cluster.set_level(1)
    cluster.fate = lambda process, service, method, arguments: REFUSED if method == "write" else Fate()
    cluster.world.run_for(60)
    del cluster.fate
    cluster.world.run_for(60)
    _, first, repeated = cluster.events
    assert (first.id, first.time + 60_000) == (repeated.id, repeated.time)


@pytest.mark.parametrize("damage", ["versions", "blobs"])
def test_a_missing_payload_fails_runs_for_an_hour_and_then_starts_empty(cluster, process, damage):
    process.stop.set()
    cluster.world.run_for(1)
    table = getattr(cluster.store, damage)
    del table[next(key for key in table if "/state-" in str(key))]
    cluster.start()
    cluster.world.run_for(3600)
    assert {run.error for run in cluster.runs[1:]} == {
        f"the state payload {cluster.record('w').payload.file(state_folder(ref('w'))).path} is missing or corrupt"
    }
    assert (cluster.kinds(), cluster.lost) == (["firing"], [])
    cluster.world.run_for(130)
    assert (cluster.kinds(), cluster.lost, cluster.runs[-1].outcome) == (["firing", "firing"], [ref("w")], "succeeded")


def test_the_owner_resolves_the_alerts_of_state_that_it_gives_up(cluster, process):
    del cluster.store.versions[payloads(cluster)[0]]
    cluster.world.run_for(3750)
    assert cluster.kinds() == REPLACED


def test_the_alerts_of_expired_state_are_resolved(cluster):
    cluster.retention = 600_000
    cluster.set_level(9)
    cluster.publish({"w": threshold("1d")})
    process = cluster.start()
    cluster.world.run_for(670)
    assert (cluster.kinds(), process.held[ref("w")]) == (REPLACED[:2], [])


@pytest.mark.parametrize(("before", "during"), [(9, 1), (1, 9)])
def test_an_unpublished_transition_that_does_not_hold_is_taken_back(cluster, process, before, during):
    cluster.set_level(before)
    cluster.world.run_for(60)
    cluster.events.clear()
    cluster.set_level(during)
    cluster.fate = lambda process, service, method, arguments: REFUSED if method == "write" else Fate()
    cluster.world.run_for(60)
    del cluster.fate
    cluster.set_level(before)
    cluster.world.run_for(120)
    assert [event.kind for event in cluster.events] == [
        "firing" if level > 5 else "resolved" for level in (during, before)
    ]
    assert len({event.id for event in cluster.events}) == 2


def test_a_reset_whose_notice_is_lost_still_resolves(cluster, process):
    cluster.publish({"w": threshold("1d")})
    cluster.world.run_for(2)
    cluster.fate = lambda process, service, method, arguments: REFUSED if arguments[0] == "notices" else Fate()
    process.call(process.operations.reset(ref("w")))
    cluster.world.run_for(62)
    assert cluster.kinds() == REPLACED[:2]


def test_a_stopping_scheduler_finishes_a_triggered_run(cluster, process):
    cluster.query_seconds = lambda workflow: 10
    cluster.set_level(1)
    triggered = process.loop.create_task(process.operations.trigger(ref("w")))
    cluster.world.run_for(1)
    process.stop.set()
    cluster.world.run_until(process.task.done)
    assert cluster.kinds() == ["firing", ("resolved", "recovered")]
    cluster.world.run_until(triggered.done)


def test_a_cursor_in_the_future_shows_as_failing(cluster, process, caplog):
    process.skew = 8 * 3_600_000
    cluster.world.run_for(5)
    process.skew = 0
    cluster.world.run_for(70)
    assert process.gauges[ref("w")]["failing"]
    assert sum("lies in the future" in getattr(record, "error", "") for record in caplog.records) == 1


def test_a_payload_that_comes_back_is_used_and_restarts_the_hour(cluster, process):
    [path] = payloads(cluster)
    version = cluster.store.versions.pop(path)
    cluster.world.run_for(60)
    assert cluster.record("w").missing_since
    cluster.store.versions[path] = version
    process.queries.error = "another fault"
    cluster.world.run_for(60)
    assert (cluster.record("w").missing_since, cluster.kinds()) == (None, ["firing"])


def test_an_unreachable_store_never_resets_state_or_lets_alerts_go(cluster, process):
    process.unreachable.add("clickhouse")
    cluster.world.run_for(3900)
    assert {run.outcome for run in cluster.runs[1:]} == {"failed"}
    assert len(process.held[ref("w")]) == 1
    process.unreachable.clear()
    cluster.world.run_for(60)
    assert (cluster.kinds(), cluster.lost, cluster.runs[-1].outcome) == (["firing"], [], "succeeded")


def test_an_unknown_payload_format_never_resets_state_but_a_reset_does(cluster, process):
    content, folder = b"noemata-state 99\n", state_folder(ref("w"))
    rewrite_record(cluster, payload={"hash": content_hash(content), "written_at": START}, nonce="newer")
    cluster.world.call(cluster.store.write([File(cluster.record("w").payload.file(folder).path, content, START)]))
    cluster.world.run_for(3900)
    assert all("cannot read" in run.error for run in cluster.runs[1:])
    process.call(process.operations.reset(ref("w")))
    cluster.world.run_for(60)
    assert (cluster.runs[-1].outcome, cluster.lost) == ("succeeded", [])


def test_a_record_of_an_unknown_format_is_left_alone_and_shows_as_failing(cluster, process):
    rewrite_record(cluster, format=2)
    cluster.world.run_for(130)
    assert (len(cluster.runs), cluster.record("w").format, process.gauges[ref("w")]["failing"]) == (1, 2, True)


def test_a_reset_resolves_at_once_and_keeps_the_cursor(cluster, process):
    process.call(process.operations.reset(ref("w")))
    cluster.world.run_for(3)
    assert (cluster.kinds(), len(cluster.runs), process.held[ref("w")]) == (REPLACED[:2], 1, [])
    cluster.world.run_for(60)
    assert cluster.kinds() == REPLACED


def test_a_reset_beside_a_live_run_wins(cluster, process):
    cluster.query_seconds = lambda workflow: 10
    cluster.world.run_for(60)
    process.call(process.operations.reset(ref("w")))
    cluster.world.run_for(10)
    assert "lost its lease" in cluster.runs[-1].error
    assert (cluster.record("w").payload, cluster.kinds()) == (None, REPLACED[:2])


def test_a_trigger_on_any_replica_publishes_and_leaves_the_cursor(cluster, process):
    replicas = [process, cluster.start()]
    cluster.world.run_for(3)
    for replica, level in zip(replicas * 2, (1, 9, 9, 1), strict=True):
        cluster.set_level(level)
        result = replica.call(replica.operations.trigger(ref("w")))
        cluster.world.run_for(2)
        assert (result.record.trigger, result.record.outcome) == ("manual", "succeeded")
        assert [len(each.held[ref("w")]) for each in replicas if ref("w") in each.held] == [level > 5]
    assert (len(cluster.events), cluster.record("w").cursor) == (4, START)


def test_a_trigger_obeys_the_lease(cluster, process):
    cluster.query_seconds = lambda workflow: 25
    cluster.world.run_for(57)
    with pytest.raises(BusyError):
        process.call(process.operations.trigger(ref("w")))


def test_a_trigger_runs_an_unscheduled_workflow_but_no_disabled_one(cluster, process):
    cluster.publish({"manual": threshold(schedule=False), "off": threshold(enabled=False)})
    assert [event.kind for event in process.call(process.operations.trigger(ref("manual"))).events] == ["firing"]
    with pytest.raises(NotRunnableError, match="disabled"):
        process.call(process.operations.trigger(ref("off")))
    with pytest.raises(UsageError, match="takes no param"):
        process.call(process.operations.trigger(ref("manual"), {"Name": "x"}))


def test_operations_read_past_the_schedulers_cache(cluster, process):
    status = process.call(process.operations.status(ref("w")))
    cluster.calls.clear()
    for _ in range(2):
        assert len(process.call(process.operations.open_alerts(status))) == 1
    assert cluster.calls["clickhouse", "read"] == 2
