"""The commands of someone on call, beside a real scheduler."""

import pytest

from tests.harness.levels import FILE, FRAME, Levels, check, ref
from tests.harness.processes import wait_until
from tests.harness.scheduler import SchedulerProcess

ON_WINDOWS = '{\r\n"w": {"title": "Épuisé", "schedule": false,\r\n"execute": {"@expr/query": {"sql": "SELECT 1"}}}}'
LOUD = {"value": "Now", "above": 5, "group_by": "Name", "summary": "level\x1b[2J\nok {{ value }}"}


@pytest.fixture(params=["local", "remote"])
def deployed(request, workspace, clickhouse, zookeeper, database, store_database):
    keeper = {"keeper": {"hosts": [zookeeper.address]}} if request.param == "remote" else {}
    workspace.configure(
        fs=request.param,
        clickhouse=clickhouse.config(database),
        file_store={"database": store_database},
        workflows={"enabled": True},
        **keeper,
    )
    workspace.write({"@frames/index.frame.json": FRAME}).noemata("schema", "upgrade")
    return workspace


def test_status_state_history_and_a_reset_beside_a_live_scheduler(deployed, clickhouse, database, tmp_path):
    Levels(clickhouse, database).set(9)
    broken = check(execute={"@expr/query": {"sql": "SELECT * FROM gone"}})
    deployed.write({FILE: {"high": check(execute={"@detector/threshold": LOUD}), "broken": broken}})
    assert "need `noemata publish`" in deployed.noemata("status").stderr
    [published] = deployed.jsonl("publish")
    assert deployed.jsonl("state", "show", "high")[0]["state"] is None

    def standings():
        return {each["ref"].partition("#")[2]: each for each in deployed.jsonl("status")}

    with SchedulerProcess(tmp_path / "scheduler", deployed) as scheduler:
        wait_until(lambda: standings()["high"]["firing"] and standings()["broken"]["error"], "both outcomes")
        found = standings()
        assert (found["high"]["health"], found["broken"]["health"]) == ("ok", "failing")
        assert found["high"]["alerts"][0]["id"] == scheduler.events()[0]["id"]
        text = deployed.noemata("status", "--check", status=1).stdout
        assert "level\\x1b[2J\\nok 9" in text
        [step] = deployed.jsonl("state", "show", "checks.workflows.json#high")[0]["state"]["steps"].values()
        assert step["open_alerts"][0]["group"] == {"Name": "a"}

        [run, *_] = wait_until(lambda: deployed.jsonl("history", ref("high")), "a recorded run")
        assert (run["outcome"], run["revision"]) == ("succeeded", published["revision"])
        verdict = deployed.jsonl("history", "high", "--at", run["window_end"])[-1]
        assert (verdict["verdict"], verdict["value"]) == ("firing", 9)
        assert "gone" in wait_until(lambda: deployed.noemata("history", "broken").stdout, "the failed run")

        deployed.noemata("state", "reset", "high", input="n\n", terminal=True, status=1)
        deployed.noemata("state", "reset", "high")
        wait_until(lambda: len(scheduler.events()) >= 3, "the alert to resolve and fire anew")
    events = scheduler.events()
    assert [(each["kind"], each["reason"]) for each in events] == [
        ("firing", None),
        ("resolved", "removed"),
        ("firing", None),
    ]
    assert events[0]["id"] != events[2]["id"]


def test_revisions_search_and_rollback(deployed):
    assert "nothing is published" in deployed.noemata("revisions").stderr
    deployed.noemata("search", "x", status=1)
    [first] = deployed.write({FILE: {"w": check(title="100%_Épuisé")}}).jsonl("publish")
    deployed.write({FILE: ON_WINDOWS.encode()})
    [second] = deployed.write({"@frames/index.frame.json": None}).jsonl("publish")
    newest, oldest = deployed.jsonl("revisions")
    assert (newest["revision"], newest["current"], oldest["current"]) == (second["revision"], True, False)
    assert (newest["changed"], newest["removed"]) == ([FILE], ["@frames/index.frame.json"])

    [hit] = deployed.jsonl("search", "éPUISÉ")
    assert (hit["path"], hit["line"]) == (FILE, 2)
    assert deployed.jsonl("search", "100%_") == deployed.jsonl("search", "' OR 1 --") == []
    assert len(deployed.jsonl("search", "100%_", "--revision", first["revision"])) == 1
    deployed.noemata("search", " ", status=2)

    assert (
        f"`noemata rollback {second['revision']}` undoes" in deployed.noemata("rollback", first["revision"][:8]).stdout
    )
    assert [each["revision"] for each in deployed.jsonl("revisions", "--limit", 1) if each["current"]] == [
        first["revision"]
    ]
    assert deployed.jsonl("status")[0]["title"] == "100%_Épuisé"
    for unknown in ("", "../head", "zzz"):
        assert "there is no revision" in deployed.noemata("rollback", unknown, status=2).stderr


def test_short_names_reach_shared_local_and_invalid_workflows(workspace, clickhouse):
    workspace.configure(clickhouse=clickhouse.config())
    workspace.write({"@frames/index.frame.json": FRAME, FILE: {"w": check(), "twin": check()}})
    workspace.write({"@frames/b/c.workflows.json": {"twin": check()}}).noemata("publish")
    workspace.write({"@frames/checks.local.workflows.json": {"w": {"title": "Mine"}, "bad": {"schedule": 1}}})

    def meant(name):
        return workspace.jsonl("state", "show", name)[0]["ref"]

    assert meant("w") == meant("./@frames/checks.workflows.json#w") == ref("w")
    assert meant("w@local").startswith(ref("w@local-"))
    assert meant("bad").startswith(ref("bad@local-"))
    assert "name one" in workspace.noemata("history", "twin", status=2).stderr
    assert 'did you mean "twin"' in workspace.noemata("state", "reset", "twon", status=2).stderr
