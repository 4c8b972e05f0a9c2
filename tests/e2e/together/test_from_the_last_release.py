import asyncio
import json

import pytest

from noemata.schema.record import SCHEMA_VERSION
from noemata_operator.children.pods import WORKSPACE
from tests.e2e.team import FRAME, threshold, uids, workspace_resource
from tests.e2e.upgrading import never_two_versions
from tests.harness.alertmanager import Alertmanager
from tests.harness.images import CURRENT, RELEASED
from tests.harness.node import NODE_ADDRESS
from tests.harness.receiver import Receiver

HOT = threshold(value="argMax(Value, Timestamp)", severity="critical", labels={"team": "web"})
FILES = {
    "index.frame.json": FRAME,
    "index.workflows.json": {
        "hot": HOT,
        # Both steps are one alert to Alertmanager, which must keep its labels.
        "twice": HOT | {"execute": [HOT["execute"], HOT["execute"]]},
        "new-host": HOT | {"execute": {"@detector/appears": {"group_by": "Host", "lookback": "15m"}}},
    },
}


@pytest.mark.parametrize("with_keeper", [True, False], ids=["keeper", "volume"])
async def test_a_store_and_open_alerts_carry_over(team, tmp_path, with_keeper):
    async with Receiver() as pager:
        with Alertmanager(tmp_path, receiver=pager.url, host=NODE_ADDRESS) as alertmanager:
            records = {} if with_keeper else {"keeper": None, "storage": {"storageClassName": team.volume()}}
            await asyncio.to_thread(carry_over, team, alertmanager, pager, records)


def carry_over(team, alertmanager, pager, records):
    def pages():
        alerts = [alert for request in pager.accepted for alert in request.json["alerts"]]
        return sorted((alert["labels"]["alertname"], alert["labels"].get("Host"), alert["status"]) for alert in alerts)

    def open_alerts():
        found = alertmanager.alerts(Host="hot")
        return {json.dumps(alert["labels"], sort_keys=True): alert["startsAt"] for alert in found}

    def last_sent():
        return min(alert["updatedAt"] for alert in alertmanager.alerts(Host="hot"))

    def report(host, value):
        team.clickhouse.sql(f"INSERT INTO {team.data}.readings VALUES (now64(3), '{host}', {value})")

    def committed(workflow):
        [pod] = team.serving()
        command = ["noemata", "--config", WORKSPACE, "state", "show", workflow]
        return team.kubectl.attempt("exec", pod["metadata"]["name"], "--", *command).stdout

    report("hot", 9)
    report("remembered", 1)
    delivery = {"destinations": [alertmanager.destination(resendInterval="2s"), {"type": "stdout"}]}
    team.deploy(workspace_resource("web", FILES), image=RELEASED, workflows={"delivery": delivery}, **records)
    paged = [("hot", "hot", "firing"), ("twice", "hot", "firing")]
    team.until(lambda: pages() == paged, "the release to page")
    team.until(lambda: "remembered" in committed("new-host"), "the release to remember a host")
    assert team.stored_record().schema_version == 1
    [fired] = [event for event in team.alerts_logged() if event["workflow"].endswith("#hot")]
    before, old = open_alerts(), team.serving()
    # Now only the stored state knows of this host.
    team.clickhouse.sql(f"DELETE FROM {team.data}.readings WHERE Host = 'remembered'")

    team.change(workflows={"selfAlerts": {"for": "1h"}})
    team.wait_for("InvalidConfig", saying="self_alerts")
    assert uids(team.serving()) == uids(old)

    with never_two_versions(team) as images:
        team.change(image=CURRENT)
        team.wait_for_new_pods(old)
        team.wait_for("Ready")
    assert (images, team.stored_record().schema_version) == ([RELEASED, CURRENT], SCHEMA_VERSION)
    sent = max(alert["updatedAt"] for alert in alertmanager.alerts(Host="hot"))
    team.until(lambda: last_sent() > sent, "the new pod to resend the open alerts")
    team.until(lambda: all(team.successes(workflow) >= 2 for workflow in FILES["index.workflows.json"]), "new runs")
    assert (open_alerts(), pages(), team.alerts_logged()) == (before, paged, [])

    report("remembered", 1)
    report("new", 1)
    report("hot", 1)
    paged += [("hot", "hot", "resolved"), ("twice", "hot", "resolved"), ("new-host", "new", "firing")]
    team.until(lambda: len(pages()) >= len(paged) and len(team.alerts_logged()) >= 4, "the last events")
    assert pages() == sorted(paged)
    events = team.alerts_logged()
    assert [event["group"] for event in events if event["kind"] == "appeared"] == [{"Host": "new"}]
    [ended] = [event for event in events if event["workflow"] == fired["workflow"]]
    assert (ended["kind"], ended["reason"], ended["since"]) == ("resolved", "recovered", fired["since"])
