"""One scheduler process, as a user starts it."""

import json

import pytest

from tests.harness.levels import FILE, FRAME, check, ref
from tests.harness.processes import PATIENCE, wait_until
from tests.harness.scheduler import SchedulerProcess

DRAFT = {"@frames/index.frame.json": FRAME, FILE: {"w": check()}}
ENABLED = {"enabled": True}


def kinds(scheduler, workflow=None):
    return [event["kind"] for event in scheduler.events() if workflow in (None, event["workflow"])]


def wait_for_runs(scheduler, count=2, **labels):
    before = scheduler.runs(**labels)
    wait_until(lambda: scheduler.runs(**labels) >= before + count, f"{count} more runs")


@pytest.mark.parametrize(("fs", "keeper"), [("local", False), ("local", True), ("remote", False), ("remote", True)])
def test_an_alert_fires_once_over_a_restart_and_resolves(
    workspace, start, levels, clickhouse, zookeeper, store_database, fs, keeper
):
    workspace.write(DRAFT).configure(
        fs=fs,
        clickhouse=clickhouse.config(levels.database),
        file_store={"database": store_database},
        keeper={"hosts": [zookeeper.address]} if keeper else None,
        workflows=ENABLED,
    )
    levels.set(9)
    scheduler = start("up")
    workspace.noemata("publish")
    wait_until(lambda: scheduler.metric("noemata_workflow_firing_instances") == 1, "the alert")
    assert scheduler.status("/healthz") == 200
    assert any(workspace.folder.rglob("state-*-*.bin")) == (fs == "local")
    assert scheduler.terminate() == 0
    wait_for_runs(scheduler.start())
    levels.set(1)
    wait_until(lambda: "resolved" in kinds(scheduler), "the resolution")
    assert kinds(scheduler) == ["firing", "resolved"]

    folder = "@frames/.shared/workflows/checks.workflows.json/w"
    wait_until(lambda: not list(workspace.folder.glob(f"{folder}/state-*-*.bin")), "superseded payloads to be deleted")
    record = workspace.folder / f".data/coordination/{store_database}/default/{folder}/schedule.json"
    assert record.exists() != keeper
    assert "s3cret" not in scheduler.log.read_text()


def test_embedded_clickhouse_needs_no_server_and_a_second_scheduler_is_refused(workspace, start):
    frame = {"view": {"tables": [{"from": {"sql": "SELECT 'a' AS Name, 9 AS Level"}}], "with": {"Now": "max(Level)"}}}
    workspace.write(DRAFT | {"@frames/index.frame.json": frame}).configure(workflows=ENABLED).noemata("publish")
    scheduler = start()
    wait_until(lambda: kinds(scheduler) == ["firing"], "the alert")
    assert "another scheduler" in workspace.noemata("serve", status=1, env={"NOEMATA_SERVER__PORT": "0"}).stderr


def test_local_edits_act_at_once_and_shared_ones_after_publish(workspace, start, levels, clickhouse):
    workspace.write(DRAFT).configure(clickhouse=clickhouse.config(levels.database), workflows=ENABLED)
    workspace.noemata("publish")
    levels.set(3)
    scheduler = start()
    touchy = check(execute={"@detector/threshold": {"value": "Now", "above": 1, "group_by": "Name"}})
    workspace.write({"@frames/checks.local.workflows.json": {"w": touchy}, FILE: {"w": touchy}})
    [event] = wait_until(scheduler.events, "the local alert")
    assert event["workflow"].startswith(ref("w") + "@local-")
    wait_for_runs(scheduler, workflow=ref("w"))
    assert kinds(scheduler, ref("w")) == []

    assert workspace.jsonl("publish")[0]["files"] == 2
    wait_until(lambda: kinds(scheduler, ref("w")) == ["firing"], "the shared alert")

    workspace.write({"@frames/checks.local.workflows.json": b"{ half typed"})
    wait_until(lambda: scheduler.metric("noemata_workflow_invalid"), "the invalid file")
    wait_for_runs(scheduler, workflow=ref("w"))
    assert kinds(scheduler, event["workflow"]) == ["firing"]
    workspace.write({"@frames/checks.local.workflows.json": None})
    wait_until(lambda: kinds(scheduler, event["workflow"]) == ["firing", "resolved"], "the local alert to go")


@pytest.mark.parametrize(("selection", "scoped"), [("local", True), ("non_local", False)])
def test_a_selection_runs_only_its_own(workspace, start, levels, clickhouse, selection, scoped):
    workspace.write(DRAFT | {"@frames/.local/mine.workflows.json": {"w": check()}})
    workspace.configure(clickhouse=clickhouse.config(levels.database), workflows=ENABLED | {"selection": selection})
    workspace.noemata("publish")
    levels.set(9)
    scheduler = start()
    wait_for_runs(scheduler, 3)
    assert ["@local-" in event["workflow"] for event in scheduler.events()] == [scoped]


@pytest.mark.parametrize(("workflows", "words"), [({}, ["serve"]), (ENABLED, ["up", "--edit"])])
def test_a_server_that_does_not_schedule_claims_and_sends_nothing(
    workspace, start, levels, clickhouse, workflows, words
):
    workspace.write(DRAFT).configure(clickhouse=clickhouse.config(levels.database), workflows=workflows)
    workspace.noemata("publish")
    levels.set(9)
    idle = start(*words)
    workspace.configure(clickhouse=clickhouse.config(levels.database), workflows=ENABLED)
    working = start()
    wait_for_runs(working, 3)
    assert (kinds(working), kinds(idle), idle.runs()) == (["firing"], [], 0)


def test_an_invalid_or_empty_draft_is_not_published(workspace):
    workspace.configure()
    assert "--allow-empty" in workspace.noemata("publish", status=1).stderr
    workspace.write(DRAFT | {FILE: {"w": check(schedule={"every": "soon"})}})
    assert f"{FILE}: w.schedule.every" in workspace.noemata("publish", status=1).stderr
    assert not (workspace.folder / ".shared").exists()


def test_a_failed_run_is_counted_and_a_dropped_store_stops_the_server(
    workspace, start, levels, clickhouse, zookeeper, store_database
):
    workspace.write(DRAFT).configure(
        fs="remote",
        clickhouse=clickhouse.config(levels.database),
        file_store={"database": store_database},
        keeper={"hosts": [zookeeper.address]},
        workflows=ENABLED,
    )
    scheduler = start("up")
    [published] = workspace.jsonl("publish")
    levels.sql("DROP TABLE levels")
    wait_until(lambda: scheduler.runs("failed", workflow=ref("w")), "a failed run")
    history = f"SELECT revision, error FROM {store_database}.workflow_runs WHERE outcome = 'failed' LIMIT 1"
    [run] = wait_until(lambda: clickhouse.rows(history), "the run's record")
    assert run["revision"] == published["revision"]
    assert "levels" in run["error"]
    [row] = clickhouse.rows(f"SELECT value FROM {store_database}.coordination_default WHERE key LIKE 'r:%'")
    assert "levels" in json.loads(row["value"])["error"]

    clickhouse.sql(f"DROP DATABASE {store_database} SYNC")
    assert scheduler.process.wait(PATIENCE) == 3
    assert "noemata schema upgrade" in scheduler.log.read_text()


def test_a_record_that_cannot_be_written_fails_loudly_and_alone(workspace, start, levels, clickhouse):
    long_id = "ж" * 100
    workspace.write(DRAFT | {FILE: {"w": check(), long_id: check()}})
    workspace.configure(clickhouse=clickhouse.config(levels.database), workflows=ENABLED | {"concurrency": 1})
    workspace.write({".data/coordination/noemata/default/@frames/.shared/workflows/checks.workflows.json/w": b""})
    workspace.noemata("publish")
    scheduler = start()
    wait_for_runs(scheduler, workflow=ref(long_id))
    assert scheduler.metric("noemata_workflow_last_run_failed", workflow=ref("w")) == 1
    assert any("schedule.json" in line["error"] for line in scheduler.logs() if line["event"] == "workflow.stuck")


def test_a_checkout_does_not_upgrade_its_deployment(workspace, clickhouse, store_database):
    config = {"fs": "remote", "clickhouse": clickhouse.config(), "server": {"port": 0}}
    workspace.configure(**config, file_store={"database": store_database}).noemata("schema", "upgrade")
    workspace.configure(**config, file_store={"database": store_database, "run_retention_days": 1})
    assert "run_retention_days 7, not 1" in workspace.noemata("up", "--edit", status=3).stderr


def test_it_is_not_ready_until_keeper_has_answered(workspace, tmp_path, clickhouse, zookeeper, store_database):
    config = {"fs": "remote", "clickhouse": clickhouse.config(), "file_store": {"database": store_database}}
    workspace.configure(**config, keeper={"hosts": [zookeeper.address]}).noemata("schema", "upgrade")
    workspace.configure(**config, keeper={"hosts": ["127.0.0.1:1"]}, workflows=ENABLED)
    scheduler = SchedulerProcess(tmp_path / "scheduler", workspace)
    scheduler.process = scheduler.spawn()
    try:
        wait_until(lambda: "server.started" in scheduler.log.read_text(), "the start")
        assert (scheduler.status("/healthz"), scheduler.status("/readyz")) == (200, 503)
    finally:
        scheduler.kill()
