"""Teams on a real ClickHouse, where each user may read only its own database."""

import asyncio
import json
import urllib.request
from contextlib import ExitStack

import pytest

from noemata.clickhouse.connect import data_database
from noemata.clickhouse.database import UnreachableError
from noemata.config import Config
from noemata.publishing import compiling
from noemata.publishing.formats import Bundle, Notes, Source
from noemata.publishing.revisions import Revisions
from noemata.store.local import LocalStore
from tests.harness.alertmanager import Alertmanager
from tests.harness.clickhouse import RELEASES, ClickHouse, password_of
from tests.harness.levels import FRAME, Levels, check
from tests.harness.processes import free_port, wait_until
from tests.harness.promql import create_statements
from tests.harness.workflows import detector, emit, query, workflow_of

USERS = {name: [f"SELECT ON {name}.*", "CREATE TEMPORARY TABLE ON *.*"] for name in ("pay", "web")}
CHECKS = "index.workflows.json"


@pytest.fixture
def server_with_teams(tmp_path):
    with ExitStack() as stack:

        def started(release):
            server = stack.enter_context(ClickHouse(tmp_path / "clickhouse", users=USERS, release=release))
            for name in USERS:
                server.sql(f"CREATE DATABASE {name}")
                Levels(server, name).set(9)
            return server

        yield started


def team(workspace, name, **fields):
    workspace.write({f"{name}.password": password_of(name).encode()})
    return {"name": name, "username": name, "password": {"file": f"{name}.password"}, "database": name, **fields}


def reading(table):
    return {"view": FRAME["view"] | {"tables": [{"from": {"table": table}}]}}


def as_user(scheduler, user, path, body=None):
    credentials = json.dumps({"username": user, "password": password_of(user)}).encode()
    with urllib.request.urlopen(f"{scheduler.url}/api/v1/session", credentials) as reply:
        headers = {"Authorization": f"Bearer {json.load(reply)['token']}"}
    request = urllib.request.Request(f"{scheduler.url}/api/v1/{path}", body and json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)


def test_each_team_reads_only_its_own_rows_and_a_bad_login_stops_no_other(
    server_with_teams, workspace, start, tmp_path
):
    server = server_with_teams(RELEASES[-1])
    peek = check(execute=[query("rows", "SELECT path FROM noemata.file_blobs"), emit("rows")])
    files = {
        # The same scan for both, which they must not share.
        "@frames/index.frame.json": reading("web.levels"),
        f"@frames/web/{CHECKS}": {f"w{number}": check() for number in range(3)},
        f"@frames/pay/{CHECKS}": {"theirs": check(), "theirs-too": check(), "store": peek},
        "@frames/pay/own/index.frame.json": FRAME,
        f"@frames/pay/own/{CHECKS}": {"own": check()},
        "@frames/access.json": {"trigger": ["*"]},
    }
    with Alertmanager(tmp_path / "alertmanager") as alertmanager:
        delivery = {"destinations": [alertmanager.destination(resend_interval="1s")]}
        workspace.write(files).configure(
            fs="remote",
            clickhouse=server.config(),
            workflows={"enabled": True, "delivery": delivery, "self_alerts": {"for": "1s"}},
            teams=[team(workspace, name, labels={"team": name}) for name in USERS],
        )
        workspace.write({"pay.password": None})
        workspace.noemata("schema", "upgrade")
        workspace.noemata("publish")
        scheduler = start()

        def paged(name):
            return {alert["labels"]["alertname"] for alert in alertmanager.alerts(team=name)}

        wait_until(lambda: paged("web") == {"w0", "w1", "w2"}, "the team with a login to page")
        wait_until(lambda: paged("pay") == {"NoemataWorkflowFailing"}, "the other to hear why it cannot")
        assert "the team pay cannot log in" in workspace.noemata("status").stdout

        team(workspace, "pay")
        wait_until(lambda: "own" in paged("pay"), "the mended login to be used")

        def refused():
            errors = {each["ref"].partition("#")[2]: each["error"] for each in workspace.jsonl("status")}
            return {name for name, error in errors.items() if "497" in str(error)}

        wait_until(lambda: refused() == {"theirs", "theirs-too", "store"}, "the others' rows to be refused")
        assert paged("pay") == {"own", "NoemataWorkflowFailing"}

        theirs = f"@frames/pay/{CHECKS}%23theirs"
        assert "497" in json.dumps(as_user(scheduler, "alice", f"workflow/replay?ref={theirs}"))
        assert "497" in as_user(scheduler, "alice", f"workflow/runs?ref={theirs}", {"params": {}})["run"]["error"]
        assert {each["ref"].split("/")[1] for each in as_user(scheduler, "pay", "workflows")["workflows"]} == {"pay"}
    for command in (["run", "theirs"], ["validate", "--online"], ["backtest", "theirs", "--from=-3s"], ["doctor"]):
        done = workspace.noemata(*command, status=1)
        assert "497" in done.stdout + done.stderr, command
    assert "GRANT SELECT ON web.levels TO pay" in done.stdout
    assert "s3cret" not in scheduler.log.read_text()


TIMED = {"view": {"tables": [{"from": {"table": "timed"}, "timestamp": "At"}]}, "settings": {"max_staleness": "1m"}}
RULE = {"groups": [{"name": "g", "rules": [{"alert": "Down", "expr": "up == 0"}]}]}
GOOD = {
    "threshold": detector("threshold", value="max(Errors)", above=1, group_by="Name"),
    "no-groups": detector("threshold", value="count()", below=1),
    "appears": detector("appears", group_by="Name", lookback="7d"),
    "disappears": detector("disappears", group_by="Name", after="5m"),
    "change": detector("value_change", value="Errors", group_by="Name"),
    "steps": [query("a", "SELECT Name FROM view"), query("b", "SELECT Name FROM a"), emit("b", key="Name")],
    "needs-a-row": [
        query("a", "SELECT groupArray(Name) AS names, count() AS n FROM view"),
        query("b", "SELECT has((SELECT names FROM a), 'a'), intDiv(1, (SELECT sum(n) FROM a))"),
        emit("b"),
    ],
    "needs-a-row-from-first": [
        query("a", "SELECT count() AS n FROM view"),
        query("b", "SELECT intDiv(1, (FROM a SELECT sum(n)))"),
        emit("b"),
    ],
    "throws-on-any-row": detector("threshold", value="max(throwIf(Errors >= 0))", above=1, group_by="Name"),
}
BAD = {
    "value": (detector("threshold", value="max(Erors)", above=1), "Erors"),
    "filter": (detector("threshold", value="count()", above=1, where="Nmae = 'a'"), "Nmae"),
    "group": (detector("appears", group_by="Nmae"), "Nmae"),
    "type": (detector("threshold", value="sum(Name)", above=1), "String"),
    "later-step": ([query("a", "SELECT Name FROM view"), query("b", "SELECT Nmae FROM a"), emit("b")], "Nmae"),
    "later-type": ([query("a", "SELECT Errors FROM view"), query("b", "SELECT Errors > 'x' FROM a"), emit("b")], "53"),
    "later-zone": ([query("a", "SELECT 1"), query("b", "SELECT now('Europe/Berln') FROM a"), emit("b")], "Berln"),
    "key": ([query("a", "SELECT Name FROM view"), emit("a", key="Nmae")], "Nmae"),
    "table": ([query("a", "SELECT 1 FROM absent"), emit("a")], "absent"),
    "grant": ([query("a", "SELECT Level FROM web.levels"), emit("a")], "497"),
}


@pytest.mark.parametrize("release", [RELEASES[0], RELEASES[-1]])
async def test_the_publishing_job_compiles_each_workflow_as_its_team_and_reads_no_row(
    server_with_teams, release, workspace, tmp_path
):
    server = server_with_teams(release)
    server.sql("CREATE TABLE pay.timed ENGINE = MergeTree ORDER BY At AS SELECT now() - 90 At, 'a' Name, 1 Errors")
    for statement in create_statements():
        server.sql(statement, "pay")
    teams = [team(workspace, "pay"), team(workspace, "web", database="pay"), team(workspace, "locked", username="pay")]
    workspace.configure(clickhouse=server.config(), teams=teams)

    def source(name, files, folder="pay"):
        return Source(name, "digest", files, f"@frames/{folder}/")

    def of_steps(name, execute):
        return source(name, {f"{name}.frame.json": TIMED, f"{name}.workflows.json": {"w": check(execute=execute)}})

    sources = [
        of_steps(name, execute) for name, execute in (GOOD | {name: bad[0] for name, bad in BAD.items()}).items()
    ]
    sources += [source(f"rule-of-{folder}", {"x.rules.yaml": RULE}, folder) for folder in ("pay", "web", "locked")]
    (tmp_path / "part-0000").write_bytes(Bundle(deployment="ns/prod", inputs="i", workspaces=sources).pack())
    await asyncio.to_thread(workspace.noemata, "publish_workspaces", tmp_path)

    verdicts = Notes.of((await Revisions(LocalStore(workspace.folder)).current()).notes).workspaces
    expected = {name: bad[1] for name, bad in BAD.items()} | {"rule-of-web": "497", "rule-of-locked": "516"}
    refused = {name: verdict for name, verdict in verdicts.items() if not verdict.accepted}
    assert refused.keys() == expected.keys(), {name: verdict.problems for name, verdict in refused.items()}
    for name, verdict in refused.items():
        assert (verdict.reason, expected[name] in verdict.problems[0]) == ("QueryRefused", True), verdict.problems


async def test_only_a_slow_subquery_passes_for_lack_of_time(server_with_teams, monkeypatch):
    monkeypatch.setattr(compiling, "WORKFLOW_SECONDS", 1)
    monkeypatch.setattr(compiling, "PING_SECONDS", 60)
    server = server_with_teams(RELEASES[-1])
    endless = "SELECT (SELECT sum(sleep(0.2)) FROM numbers(1e12)) AS x"
    config = Config.model_validate({"clickhouse": server.config("pay", "pay")})
    database = data_database(config)

    def problem_of(sql):
        return compiling.Compiler(database, config).problem_of(workflow_of([query("a", sql), emit("a")]))

    try:
        assert await problem_of(endless) is None
        answer = database.query

        def stalling(sql, *arguments, **options):
            return asyncio.Event().wait() if "levels" in sql else answer(sql, *arguments, **options)

        monkeypatch.setattr(database, "query", stalling)
        with pytest.raises(compiling.NoVerdictError):
            await problem_of("SELECT Name FROM levels")
        monkeypatch.setattr(compiling, "PING_SECONDS", 0.1)
        monkeypatch.setattr(database, "query", lambda *_, **__: asyncio.Event().wait())
        with pytest.raises(UnreachableError):
            await problem_of(endless)
    finally:
        await database.close()


def test_an_unreachable_clickhouse_is_no_verdict(workspace, tmp_path):
    workspace.configure(clickhouse={"url": f"http://127.0.0.1:{free_port()}"})
    sources = [Source("w", "digest", {"index.frame.json": FRAME, CHECKS: {"w": check()}})]
    (tmp_path / "part-0000").write_bytes(Bundle(deployment="ns/prod", inputs="i", workspaces=sources).pack())
    assert "cannot reach ClickHouse" in workspace.noemata("publish_workspaces", tmp_path, status=1).stderr
    assert workspace.jsonl("revisions") == []
