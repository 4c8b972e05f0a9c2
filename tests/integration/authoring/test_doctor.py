"""`doctor` finds each fault, gives its fix, and pages nobody."""

import asyncio
import re

import pytest

from noemata.app.backends import open_backends
from noemata.coordination import keeper_link
from noemata.state.record import FORMAT, Record
from noemata.state.store import StateStore
from noemata.support import times
from tests.harness.clickhouse import ClickHouse
from tests.harness.levels import FILE, check, ref
from tests.harness.processes import free_port
from tests.harness.receiver import Receiver


def frame(table):
    return {"view": {"tables": [{"from": {"table": table}, "timestamp": "Time"}], "with": {"Now": "max(Level)"}}}


@pytest.fixture
def config(workspace, clickhouse, zookeeper, database, store_database):
    clickhouse.sql("CREATE TABLE levels ENGINE = Memory AS SELECT now() - 5 AS Time, 'a' AS Name, 1 AS Level", database)
    workspace.write({"@frames/index.frame.json": frame("levels"), FILE: {"w": check()}})
    return {
        "fs": "remote",
        "clickhouse": clickhouse.config(database),
        "file_store": {"database": store_database},
        "keeper": {"hosts": [zookeeper.address]},
        "workflows": {"enabled": True},
    }


def faults(workspace, config, **sections):
    workspace.configure(**config | {name: config[name] | changes for name, changes in sections.items()})
    findings = workspace.jsonl("doctor", status=1)
    assert "s3cret" not in str(findings)
    return [(each["check"], each["fix"]) for each in findings if each["status"] == "fault"]


def test_each_fault_of_the_installation_is_one_finding_with_its_fix(workspace, config, monkeypatch):
    assert faults(workspace, config) == [("schema", "run `noemata schema upgrade`")]
    _, (check_name, fix) = faults(workspace, config, clickhouse={"admin_username": None, "admin_password": ""})
    assert check_name == "grants"
    assert "GRANT CREATE" in fix
    workspace.configure(**config).noemata("schema", "upgrade")
    workspace.noemata("publish")
    statuses = {each["check"]: each["status"] for each in workspace.jsonl("doctor")}
    assert {name for name, status in statuses.items() if status != "ok"} == {"workflows", "delivery"}

    for sections, expected_check, expected_fix in [
        ({"clickhouse": {"url": f"http://127.0.0.1:{free_port()}"}}, "clickhouse", "start ClickHouse"),
        ({"clickhouse": {"password": "wrong-s3cret"}}, "clickhouse", "NOEMATA_CLICKHOUSE__PASSWORD"),
        ({"clickhouse": {"database": "test_nowhere"}}, "clickhouse", "set clickhouse.database"),
        ({"file_store": {"run_retention_days": 1}}, "schema", "schema upgrade"),
        ({"keeper": {"path_prefix": "/elsewhere"}}, "keeper", "keeper.path_prefix"),
        ({"workflows": {"selection": "all"}}, "config", "non_local"),
    ]:
        [(check_name, fix)] = faults(workspace, config, **sections)
        assert (check_name, expected_fix in fix) == (expected_check, True), fix
    assert "--keeper HOST:PORT" in workspace.configure(**config | {"keeper": None}).noemata("doctor").stdout
    assert "keeps its records in Keeper" in workspace.noemata("config", "--yes").stderr
    monkeypatch.setattr(keeper_link, "REPLY_SECONDS", 0.2)
    [(check_name, fix)] = faults(workspace, config, keeper={"hosts": [f"127.0.0.1:{free_port()}"]})
    assert (check_name, "keeper.hosts" in fix) == ("keeper", True)


def test_a_missing_grant_is_given_as_a_statement(workspace, config, clickhouse, database, store_database):
    workspace.write({"@frames/index.frame.json": frame(f"{database}.levels")})
    found = dict(faults(workspace, config, clickhouse=clickhouse.config("default", "alice")))
    assert found["grants"] == f"run: GRANT SELECT, INSERT ON {store_database}.* TO alice;"
    assert found["data"] == f"run: GRANT SELECT ON {database}.levels TO alice;"


def test_missing_and_silent_tables_and_a_stopped_scheduler(workspace, config, clickhouse, database):
    config = {"clickhouse": config["clickhouse"], "workflows": config["workflows"]}
    workspace.write({"@frames/b/index.frame.json": frame("gone"), "@frames/b/c.workflows.json": {"x": check()}})
    workspace.configure(**config).noemata("publish")
    clickhouse.sql("TRUNCATE TABLE levels", database)

    async def last_ran_an_hour_ago():
        async with open_backends(workspace.config) as backends:
            store, then = StateStore(ref("w"), backends.storage(backends.store)), times.now() - times.HOUR
            assert await store.replace(await store.record(), Record(format=FORMAT, cursor=then, last_success=then))

    asyncio.run(last_ran_an_hour_ago())
    found = dict(faults(workspace, config))
    assert "noemata up" in found["workflows"]
    assert "correct its name in @frames/b/index.frame.json" in found["data"]
    assert "levels has no row in the last 1d" in workspace.noemata("doctor", status=1).stdout
    assert "overdue" in workspace.noemata("status", "--check", status=1).stdout


async def test_destinations_are_tried_without_an_event(workspace, config):
    async with Receiver() as receiver:
        destinations = [
            {"type": "alertmanager", "urls": [receiver.url, f"http://127.0.0.1:{free_port()}"]},
            {"type": "webhook", "url": f"{receiver.url}/hook"},
            {"type": "webhook", "url": {"env": "UNSET_HOOK"}},
            {"type": "clickhouse", "table": "no_logs"},
        ]
        config = {"clickhouse": config["clickhouse"], "workflows": {"delivery": {"destinations": destinations}}}
        findings = await asyncio.to_thread(workspace.configure(**config).jsonl, "doctor", status=1)
    tried = [(each["message"].split()[0], each["status"]) for each in findings if each["check"] == "delivery"]
    assert tried == [("alertmanager:", "fault"), ("webhook", "ok"), ("webhook-2:", "fault"), ("clickhouse:", "fault")]
    assert sorted(request.body for request in receiver.requests) == [b"", b"[]"]


class Restricted(ClickHouse):
    """`bob` has the profile that is often given to those who only read."""

    def command(self):
        words, users = super().command(), self.folder / "users.xml"
        text = users.read_text().replace("<profiles>", "<profiles><reader><readonly>1</readonly></reader>")
        users.write_text(re.sub(r"(<bob>.*?<profile>)default", r"\1reader", text))
        return words


def test_a_profile_that_forbids_query_settings_is_named(workspace, tmp_path):
    with Restricted(tmp_path / "clickhouse") as clickhouse:
        clickhouse.sql("CREATE DATABASE otel")
        [(_, fix)] = faults(workspace, {"clickhouse": clickhouse.config("otel", "bob")})
    assert "readonly = 0 or 2" in fix
