"""What the scheduler says about itself."""

import pytest

from noemata.support.errors import NoemataError
from tests.harness.cluster import REFUSED, Fate
from tests.harness.levels import FILE, ref
from tests.harness.source import threshold

QUICK = {"for": "30s"}
OWNED = {"labels": {"team": "payments", "level": "{{ value }}"}}


@pytest.fixture(autouse=True)
def _with_self_alerts(cluster):
    cluster.self_alerts = True


def told(cluster):
    return [(event.name, event.kind) for event in cluster.events if event.name.startswith("Noemata")]


def episode(name):
    return [(name, "firing"), (name, "resolved")]


def test_a_failing_workflow_pages_its_owners_after_five_minutes_and_resolves(cluster):
    cluster.publish({"w": threshold("1m", OWNED)})
    process = cluster.start({"external_labels": {"env": "prod"}})
    process.queries.error = "no such table"
    cluster.world.run_for(295)
    assert cluster.events == []
    cluster.world.run_for(600)
    labels = {"team": "payments", "env": "prod", "workflow": ref("w"), "severity": "critical"}
    assert cluster.alertmanager.alerts() == [labels | {"alertname": "NoemataWorkflowFailing"}]
    assert cluster.events[0].summary == f"{ref('w')} is failing: no such table"
    process.queries.error = None
    cluster.world.run_for(75)
    assert (told(cluster), cluster.alertmanager.alerts()) == (episode("NoemataWorkflowFailing"), [])


@pytest.mark.parametrize(
    ("content", "workflow", "labels"),
    [({"w": threshold("1m", OWNED | {"abov": 1})}, ref("w"), {"team": "payments"}), (b"{ broken", FILE, {})],
)
def test_an_invalid_workflow_or_file_pages_once_from_any_number_of_replicas(cluster, content, workflow, labels):
    cluster.publish(content)
    for _ in range(3):
        cluster.start(self_alerts=QUICK)
    cluster.world.run_for(60)
    [event] = cluster.events
    assert (event.workflow, event.labels, "is invalid" in event.summary) == (workflow, labels, True)


def test_an_overdue_workflow_pages(cluster):
    cluster.publish(
        {name: threshold("1m", {"window": window}, timeout="1h") for name, window in (("a", "1s"), ("b", "2s"))}
    )
    cluster.query_seconds = lambda workflow: 3000
    cluster.start(concurrency=1, self_alerts=QUICK)
    cluster.world.run_for(160)
    assert "is overdue" in cluster.events[0].summary


def test_one_cause_is_one_alert_for_each_team_whatever_the_replicas(cluster):
    cluster.publish({f"w{n}": threshold("10s", {"labels": {"team": f"t{n % 2}"}}) for n in range(60)})
    for _ in range(2):
        cluster.start(self_alerts=QUICK).queries.error = "no such table"
    cluster.world.run_for(100)
    assert sorted(event.labels["team"] for event in cluster.events) == ["t0", "t1"]
    assert len(cluster.alertmanager.alerts()) == 2


@pytest.mark.parametrize(
    ("service", "name"), [("clickhouse", "NoemataClickHouseDown"), ("keeper", "NoemataKeeperDown")]
)
def test_an_outage_is_one_alert_with_one_id_and_the_next_has_another(cluster, service, name):
    cluster.publish({f"w{n}": threshold("1m") for n in range(30)})
    replicas = [cluster.start(self_alerts=QUICK) for _ in range(3)]
    cluster.world.run_for(10)
    for _ in range(2):
        for each in replicas:
            each.unreachable.add(service)
        cluster.world.run_for(300)
        assert [alert["alertname"] for alert in cluster.alertmanager.alerts()] == [name]
        for each in replicas:
            each.unreachable.clear()
        cluster.world.run_for(60)
    assert told(cluster) == episode(name) * 2


def test_commits_that_fail_are_one_alert(cluster):
    cluster.set_level(9)
    cluster.publish({f"w{n}": threshold("10s") for n in range(5)})
    cluster.fate = lambda process, service, method, arguments: REFUSED if method == "write" else Fate()
    cluster.start(self_alerts=QUICK)
    cluster.world.run_for(60)
    assert len(cluster.events) == 1
    del cluster.fate
    cluster.world.run_for(30)
    assert told(cluster) == episode("NoemataCommitsFailing")


def test_a_destination_that_is_down_or_loses_events_is_told_to_the_others(cluster):
    cluster.set_level(9)
    cluster.publish({"w": threshold("1m")})
    process = cluster.start({"retry_for": "1m"}, self_alerts=QUICK)
    process.unreachable.add("webhook")
    cluster.world.run_for(200)
    found = [alert["alertname"] for alert in cluster.alertmanager.alerts(destination="webhook")]
    assert found == ["NoemataDestinationDown", "NoemataDeliveryDropped"]
    process.unreachable.clear()
    cluster.world.run_for(600)
    assert (cluster.alertmanager.alerts(destination="webhook"), len(told(cluster))) == ([], 4)


def test_a_rollout_neither_pages_again_nor_leaves_the_alert_open(cluster):
    cluster.publish({"w": threshold("10s", {"abov": 1})})
    old = cluster.start(self_alerts=QUICK)
    cluster.world.run_for(40)
    new = cluster.start(self_alerts=QUICK)
    cluster.world.run_for(3)
    old.stop.set()
    cluster.world.run_for(60)
    assert len(told(cluster)) == 1
    new.kill()
    cluster.publish({"w": threshold("10s")})
    cluster.start(self_alerts=QUICK)
    cluster.world.run_for(140)
    assert (told(cluster), cluster.alertmanager.alerts()) == (episode("NoemataWorkflowFailing"), [])


def test_the_watchdog_fires_at_once_until_the_scheduler_dies_and_the_rest_can_be_turned_off(cluster):
    cluster.publish(b"{ broken")
    process = cluster.start(self_alerts={"enabled": False, "watchdog": True})
    for seconds in (1, 600):
        cluster.world.run_for(seconds)
        assert cluster.alertmanager.alerts() == [{"alertname": "NoemataWatchdog", "severity": "info"}]
    process.kill()
    cluster.world.run_for(121)
    assert cluster.alertmanager.alerts() == []


def fail_while(process, condition):
    read = process.queries.read_together

    async def failing(reads, callers, deadline):
        if any(condition(caller.ref) for caller in callers):
            raise NoemataError("memory limit exceeded")
        return await read(reads, callers, deadline)

    process.queries.read_together = failing


@pytest.mark.parametrize(
    ("neighbour_fails", "alerts"), [(lambda minute: minute % 4 == 3, 1), (lambda minute: minute > 9, 2)]
)
def test_a_neighbour_with_the_same_error_neither_hides_nor_resolves_an_alert(cluster, neighbour_fails, alerts):
    cluster.publish({"dead": threshold("1m"), "neighbour": threshold("1m")})
    fail_while(cluster.start(), lambda name: "dead" in name or neighbour_fails(cluster.world.now // 60))
    cluster.world.run_for(1200)
    assert (told(cluster), cluster.events[0].workflow) == ([("NoemataWorkflowFailing", "firing")] * alerts, ref("dead"))


def test_one_cause_under_very_many_label_sets_is_one_alert_with_the_labels_in_common(cluster):
    cluster.publish({f"w{n}": threshold("1m", {"labels": {"team": "a", "service": f"s{n}"}}) for n in range(200)})
    cluster.start(self_alerts=QUICK).queries.error = "no such table"
    cluster.world.run_for(60)
    [event] = cluster.events
    assert (event.title, sorted(event.labels)) == ("200 workflows cannot alert", ["cause", "team"])


def test_a_failed_trigger_of_an_unscheduled_workflow_pages_nobody(cluster):
    cluster.publish({"w": threshold(schedule=False)})
    process = cluster.start(self_alerts=QUICK)
    cluster.world.run_for(3)
    process.queries.error = "no such table"
    assert process.call(process.operations.trigger(ref("w"))).record.outcome == "failed"
    cluster.world.run_for(60)
    assert cluster.events == []


def test_a_restart_while_clickhouse_hangs_is_no_recovery(cluster):
    cluster.publish({"w": threshold("1m")})
    first = cluster.start(self_alerts=QUICK)
    cluster.world.run_for(10)
    cluster.fate = lambda process, service, *_: Fate(None, 20, fails=True) if service == "clickhouse" else Fate()
    cluster.world.run_for(90)
    first.kill()
    cluster.start(self_alerts=QUICK)
    cluster.world.run_for(300)
    assert told(cluster) == [("NoemataClickHouseDown", "firing")]


def test_a_resolution_that_waits_for_its_destination_outlives_a_rollout(cluster):
    cluster.publish({"w": threshold("10s")})
    old = cluster.start(self_alerts=QUICK)
    old.queries.error = "no such table"
    cluster.world.run_for(40)
    old.queries.error = None
    old.unreachable.add("webhook")
    cluster.world.run_for(25)
    cluster.start(self_alerts=QUICK)
    old.stop.set()
    cluster.world.run_for(20)
    assert told(cluster) == episode("NoemataWorkflowFailing")
