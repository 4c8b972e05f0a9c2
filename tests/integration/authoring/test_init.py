"""`init` and `config` against a real ClickHouse."""

import pytest
import typer

from noemata.demo.incident import EXAMPLES
from tests.harness.clickhouse import password_of
from tests.harness.processes import free_port

SERVER = {"NOEMATA_CLICKHOUSE__PASSWORD": password_of("server")}
BOTH = SERVER | {"NOEMATA_CLICKHOUSE__ADMIN_PASSWORD": password_of("admin")}


@pytest.fixture
def login(clickhouse):
    return "--url", clickhouse.url, "--username", "server"


@pytest.fixture
def remote(login, store_database):
    return *login, "--fs", "remote", "--store-database", store_database


def test_it_writes_starters_that_run_for_just_the_tables_that_it_finds(workspace, clickhouse, database, login):
    for statement in (EXAMPLES / "tables.sql").read_text().split(";\n")[:2]:
        clickhouse.sql(statement, database)
    clickhouse.sql("INSERT INTO otel_traces (Timestamp) SELECT now() - 60", database)
    done = workspace.noemata("init", "--yes", *login, "--database", database, env=SERVER)
    assert "Found otel_logs, otel_traces." in done.stderr
    assert sorted(path.name for path in (workspace.folder / "@frames").iterdir()) == ["logs", "traces"]
    workspace.noemata("validate", "--online", env=SERVER)


def test_it_applies_the_schema_and_config_applies_a_new_retention(
    workspace, clickhouse, store_database, remote, zookeeper
):
    words = *remote, "--admin-username", "admin", "--keeper", zookeeper.address
    [result] = workspace.jsonl("init", "--yes", *words, env=BOTH)
    assert result["schema"].startswith("upgraded")
    workspace.noemata("schema", "check", env=BOTH)
    workspace.noemata("config", "--yes", "--run-retention-days", 3, env=BOTH)
    assert "toIntervalDay(3)" in clickhouse.sql(f"SHOW CREATE {store_database}.workflow_runs")
    assert "s3cret" not in workspace.config_path.read_text()


def test_a_checkout_of_a_deployment_is_offered_no_scheduling_and_changes_nothing_there(workspace, remote, tmp_path):
    workspace.noemata(
        "init", "--yes", *remote, "--admin-username", "admin", "--run-retention-days", 30, "--starters", "all", env=BOTH
    )
    assert workspace.config.workflows.enabled
    workspace.noemata("publish", env=SERVER)
    checkout = type(workspace)(tmp_path / "checkout")
    done = checkout.noemata("init", "--yes", *remote, env=SERVER)
    assert "the schema matches" in done.stdout
    assert "`noemata publish` replaces" in done.stderr
    assert (checkout.config.workflows.enabled, checkout.config.file_store.run_retention_days) == (False, 30)
    workspace.noemata("config", "--yes", env=SERVER)
    assert workspace.config.workflows.enabled


def test_without_ddl_grants_the_answers_are_saved_and_the_grant_is_named(workspace, remote):
    error = workspace.noemata("init", "--yes", *remote, status=1, env=SERVER).stderr
    assert "GRANT CREATE" in error
    assert "is saved; once that is mended, run `noemata schema upgrade`" in error
    assert workspace.config.fs == "remote"


def test_a_password_is_asked_for_on_a_terminal_used_and_not_saved(workspace, remote, monkeypatch):
    typed = iter(["wrong", password_of("server"), password_of("admin")])
    monkeypatch.setattr(typer, "prompt", lambda *_, hide_input, **__: hide_input and next(typed))
    done = workspace.noemata("init", *remote, "--admin-username", "admin", input="\n" * 20, terminal=True)
    assert "upgraded" in done.stdout
    assert "other commands need it in NOEMATA_CLICKHOUSE__PASSWORD" in done.stderr
    assert "s3cret" not in workspace.config_path.read_text() + done.stdout + done.stderr


def test_a_refused_login_or_no_server_writes_nothing_and_says_what_to_do(workspace, login):
    assert "set NOEMATA_CLICKHOUSE__PASSWORD" in workspace.noemata("init", "--yes", *login, status=1).stderr
    assert (
        "--offline" in workspace.noemata("init", "--yes", "--url", f"http://127.0.0.1:{free_port()}", status=1).stderr
    )
    assert not workspace.folder.exists()
