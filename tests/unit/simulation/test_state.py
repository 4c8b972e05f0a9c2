"""What a run starts from, and what it leaves."""

import json

import pytest

from noemata.coordination.coordinator import Entry
from noemata.scheduling.operations import NotRunnableError
from noemata.scheduling.trigger import BusyError
from noemata.state.refs import record_key, state_folder
from noemata.store.files import File, content_hash
from noemata.support.errors import UsageError
from noemata.support.times import HOUR
from tests.harness.cluster import REFUSED, START, Fate
from tests.harness.levels import ref
from tests.harness.source import appears, threshold

REPLACED = ["firing", ("resolved", "removed"), "firing"]


@pytest.fixture
def process(cluster):
    """A scheduler whose one workflow, due each minute, has just fired."""
    cluster.set_level(9)
    cluster.publish({"w": threshold("1m")})
    process = cluster.start()
    cluster.world.run_for(5)
    return process


def payload_of(cluster):
    return cluster.record("w").payload.file(state_folder(ref("w")))


def rewrite_record(cluster, **changes):
    entry = cluster.coordinator.entries[record_key(ref("w"))]
    value = json.dumps(json.loads(entry.value) | changes).encode()
    cluster.coordinator.entries[record_key(ref("w"))] = Entry(value, entry.version + 10)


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


@pytest.mark.parametrize("damage", ["versions", "blobs"])
def test_a_missing_payload_fails_runs_for_an_hour_and_then_starts_empty(cluster, process, damage):
    process.stop.set()
    cluster.world.run_for(1)
    del getattr(cluster.store, damage)[payload_of(cluster) if damage == "blobs" else payload_of(cluster).path]
    cluster.start()
    cluster.world.run_for(3600)
    assert {run.error for run in cluster.runs[1:]} == {
        f"the state payload {cluster.record('w').payload.file(state_folder(ref('w'))).path} is missing or corrupt"
    }
    assert (cluster.kinds(), cluster.lost) == (["firing"], [])
    cluster.world.run_for(130)
    assert (cluster.kinds(), cluster.lost, cluster.runs[-1].outcome) == (["firing", "firing"], [ref("w")], "succeeded")


def test_the_owner_resolves_the_alerts_of_state_that_it_gives_up(cluster, process):
    del cluster.store.versions[payload_of(cluster).path]
    cluster.world.run_for(3750)
    assert cluster.kinds() == REPLACED


def test_a_scheduled_workflow_keeps_its_state_for_longer_than_the_retention(cluster):
    cluster.retention = 2 * HOUR
    cluster.levels = lambda time: {"old": 1} | ({"new": 1} if time > START + 2 * HOUR else {})
    cluster.publish({"w": appears("3h", "4h", "4h")})
    cluster.start()
    for _ in range(4):
        cluster.world.run_for(2750)
        cluster.expire()
    assert [(event.kind, event.group) for event in cluster.events] == [("appeared", {"Name": "new"})]


def test_the_state_of_an_unscheduled_workflow_expires_and_its_alerts_are_resolved(cluster):
    cluster.retention = 600_000
    cluster.set_level(9)
    cluster.publish({"w": threshold(schedule=False)})
    process = cluster.start()
    cluster.world.run_for(1)
    process.call(process.operations.trigger(ref("w")))
    cluster.world.run_for(670)
    assert (cluster.kinds(), process.held[ref("w")], cluster.record("w").payload) == (REPLACED[:2], [], None)


def test_the_record_of_a_removed_workflow_is_deleted_after_the_retention_and_a_disabled_ones_stays(cluster):
    cluster.retention = HOUR
    cluster.publish({name: threshold("1m") for name in ("gone", "off", "back")})
    cluster.start()
    cluster.world.run_for(5)
    cluster.publish({"off": threshold("1m", enabled=False)})
    cluster.world.run_for(1800)
    cluster.publish({"off": threshold("1m", enabled=False), "back": threshold("1h")})
    assert cluster.record("gone").cursor == START
    cluster.world.run_for(2 * 3600)
    keys = {key for key in cluster.coordinator.entries if key.startswith("r:")}
    assert (keys, cluster.record("back").removed_since) == ({record_key(ref("off")), record_key(ref("back"))}, None)


def test_a_pending_alert_does_not_survive_a_long_stop(cluster):
    cluster.set_level(9)
    cluster.publish(
        {"w": threshold(detector={"for": "10m"}, schedule={"every": "1m", "catch_up": {"max_occurrences": 1}})}
    )
    first = cluster.start()
    cluster.world.run_for(65)
    first.stop.set()
    cluster.world.run_for(86_400)
    cluster.start()
    cluster.world.run_for(540)
    assert cluster.kinds() == []
    cluster.world.run_for(65)
    assert cluster.kinds() == ["firing"]


@pytest.mark.parametrize("kept", [0, 0.3, 0.9])
def test_a_reset_mends_a_truncated_record_and_resolves_its_alerts(cluster, process, kept):
    entry = cluster.coordinator.entries[record_key(ref("w"))]
    cluster.coordinator.entries[record_key(ref("w"))] = Entry(entry.value[: int(len(entry.value) * kept)], 99)
    cluster.world.run_for(70)
    assert "noemata state reset" in process.call(process.operations.status(ref("w"))).record.error
    process.call(process.operations.reset(ref("w")))
    cluster.world.run_for(60)
    assert cluster.kinds() == REPLACED
    assert len({run.occurrence for run in cluster.runs}) == len(cluster.runs)


def test_a_reset_while_no_scheduler_runs_is_resolved_by_the_next_one(cluster, process):
    process.kill()
    cluster.world.call(cluster.operations().reset(ref("w")))
    cluster.start()
    cluster.world.run_for(10)
    assert (cluster.kinds(), cluster.alertmanager.alerts()) == (REPLACED[:2], [])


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
    path = payload_of(cluster).path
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
    assert len(cluster.runs) == 1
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
    rewrite_record(cluster, format=3)
    cluster.world.run_for(130)
    assert (len(cluster.runs), cluster.record("w").format, process.gauges[ref("w")]["failing"]) == (1, 3, True)


def test_a_reset_resolves_at_once_and_keeps_the_cursor(cluster, process):
    process.call(process.operations.reset(ref("w")))
    cluster.world.run_for(3)
    assert (cluster.kinds(), len(cluster.runs), process.held[ref("w")]) == (REPLACED[:2], 1, [])
    cluster.world.run_for(60)
    assert cluster.kinds() == REPLACED


def test_a_reset_beside_a_live_run_wins(cluster, process):
    cluster.query_seconds = lambda workflow: 10
    cluster.levels = lambda time: {"a": 9, "b": 9}
    cluster.world.run_for(60)
    process.call(process.operations.reset(ref("w")))
    cluster.world.run_for(10)
    assert "lost its lease" in cluster.runs[-1].error
    assert (cluster.record("w").payload, cluster.kinds()) == (None, REPLACED[:2])


def test_a_trigger_on_any_replica_commits_and_leaves_the_cursor(cluster, process):
    replicas = [process, cluster.start()]
    cluster.world.run_for(3)
    for replica, level in zip(replicas * 2, (1, 9, 9, 1), strict=True):
        cluster.set_level(level)
        result = replica.call(replica.operations.trigger(ref("w")))
        cluster.world.run_for(2)
        assert (result.record.trigger, result.record.outcome) == ("manual", "succeeded")
        assert sum(len(each.held[ref("w")]) for each in replicas) == (level > 5)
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
