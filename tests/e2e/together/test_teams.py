"""One deployment, and two teams in namespaces of their own."""

from noemata.workspace.names import ROOT
from tests.e2e.team import FRAME, folder_of, login, threshold, workspace_resource
from tests.e2e.tenants import FILES, Tenant
from tests.harness.statuses import argo_tool_health, condition


def test_two_teams_can_neither_read_silence_nor_starve_each_other(team):
    alertmanager, a, b = team.stack.alertmanager, Tenant(team, "a"), Tenant(team, "b")
    team.kubectl.apply(login("ch-a", a.user), login("ch-b", b.user))
    b.kubectl("label", "namespace", b.namespace, f"owner={b.namespace}")
    teams = [
        a.declared(namespaces=[a.namespace], limits={"maxTimeout": "20s", "minInterval": "2s"}),
        b.declared(namespaceSelector={"matchLabels": {"owner": b.namespace}}),
        {"name": "no-secret", "querySecretRef": {"name": "absent"}},
    ]
    delivery = {"destinations": [alertmanager.destination(resendInterval="2s")]}
    b.breach("b-1")
    b.publish("checks", FILES)
    team.deploy(teams=teams, enforcedNamespaceLabel="namespace", workflows={"concurrency": 4, "delivery": delivery})
    assert b.wait_for_workspace("checks")["status"]["team"] == "b"
    [alert] = team.until(b.alerts, "b's alert")
    assert alert["labels"] == {
        "alertname": "hot",
        "severity": "warning",
        "workflow": f"{ROOT}/b/index.workflows.json#hot",
        "Host": "b-1",
        "team": b.namespace,
        "namespace": b.namespace,
        "noemata_namespace": team.namespace,
        "noemata_deployment": "prod",
    }

    # Reading: refused when it is published, and failing if it opts out of that check.
    def reading(table):
        steps = [{"id": "rows", "@expr/query": {"sql": f"SELECT * FROM {table}"}}, {"@action/emit": {"from": "rows"}}]
        return {f"{table}.workflows.json": {"peek": threshold() | {"execute": steps}}}

    a.publish("their-rows", reading(f"{b.data}.readings"))
    a.publish("store", reading(f"{team.store}.file_blobs"), skipQueryCheck=True)
    # Silencing: by a file in their folder, and by an alert with their labels.
    forged = {"team": b.namespace, "namespace": b.namespace}
    silent = FRAME | {"view": FRAME["view"] | {"where": "0"}}
    own = {"index.frame.json": FRAME, "index.workflows.json": {"hot": threshold(labels=forged)}}
    a.breach("b-1")
    a.publish("silence", own | {"b/index.frame.json": silent})
    # Starving: more stuck queries than there are slots, each on a source of its own.
    stuck = "SELECT sleepEachRow(0.00004) AS Value, 'h' AS Host FROM numbers(100000000) WHERE Value = 0"
    files = {}
    for number in range(6):
        view = {"tables": [{"from": {"sql": f"{stuck} AND {number} < 9"}}]}
        files |= {f"s{number}.frame.json": {"view": view}, f"s{number}.workflows.json": {"stuck": threshold()}}
    a.publish("starve", files)
    a.publish("too-often", {"x.workflows.json": {"w": threshold() | {"schedule": {"every": "1s"}}}})

    a.wait_for_workspace("their-rows", "QueryRefused", saying="Not enough privileges")
    a.wait_for_workspace("too-often", "InvalidFiles", saying="the limit of the team a is 2s")
    a.wait_for_failing("store", 1, saying="Not enough privileges")
    [forgery] = team.until(a.alerts, "a's alert")
    assert (forgery["labels"]["namespace"], forgery["labels"]["exported_team"]) == (a.namespace, b.namespace)

    running = f"SELECT count() FROM system.processes WHERE user = '{a.user}' AND query LIKE '%sleepEachRow%'"
    team.until(lambda: int(team.clickhouse.sql(running)) >= 2, "a's stuck queries")
    b.breach("b-2")
    team.until(lambda: len(b.alerts()) == 2, "b's second alert")
    assert [each["startsAt"] for each in b.alerts(Host="b-1")] == [alert["startsAt"]]
    assert b.wait_for_failing("checks", 0)["status"]["workflows"] == 1

    def runs(ending):
        columns = "toFloat64(started_at) AS start, start + duration_seconds AS end"
        return team.clickhouse.rows(f"SELECT {columns} FROM {team.store}.workflow_runs WHERE workflow LIKE '%{ending}'")

    stuck_runs = team.until(lambda: runs("#stuck"), "a's queries to time out")
    end = min(each["end"] for each in stuck_runs)
    start = end - 10
    # By then, a has had the time to take every slot that it can get.
    assert [each for each in runs("/b/index.workflows.json#hot") if start < each["start"] and each["end"] < end]

    # A namespace that no team selects any more, and one that is deleted.
    b.kubectl("label", "namespace", b.namespace, "owner-")
    a.kubectl("delete", "namespace", a.namespace, "--wait=false")
    b.wait_for_workspace("checks", "NamespaceNotSelected")
    team.until(lambda: not a.alerts() and not b.alerts(), "their alerts to end")


def test_a_typo_is_red_while_the_old_rule_pages_and_so_is_a_table_that_vanishes(team):
    team.deploy(workspace_resource("web", folder_of("web")))
    team.wait_for_workspace("web")
    team.kubectl.apply(workspace_resource("web", folder_of("web", value="max(Erors)")))
    refused = team.wait_for_workspace("web", "QueryRefused", saying="Erors")
    assert argo_tool_health(refused)[0] == "Degraded"
    team.expect_alert("web-1")

    team.clickhouse.sql(f"RENAME TABLE {team.data}.readings TO {team.data}.later")
    later = {"view": {"tables": [{"from": {"table": "later"}, "timestamp": "Timestamp"}]}}
    team.kubectl.apply(
        workspace_resource("web", folder_of("web")),
        workspace_resource("db", folder_of("db") | {"db/index.frame.json": later}),
    )
    team.wait_for_workspace("db")
    failing = team.wait_for_failing("web", 1, saying="readings")
    assert (condition(failing, "Ready")["status"], argo_tool_health(failing)[0]) == ("True", "Degraded")
    assert team.kubectl("get", "nmw", "web").splitlines()[1].split()[5:7] == ["1", "1"]
    assert "web/index.workflows.json#web: ClickHouse error 60" in team.kubectl("describe", "nmw", "web")

    team.clickhouse.sql(f"CREATE TABLE {team.data}.readings AS {team.data}.later")
    assert argo_tool_health(team.wait_for_failing("web", 0))[0] == "Healthy"


def test_a_namespaces_usual_roles_reach_workspaces_and_no_deployment(team):
    def allowed(role):
        team.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")
        asked = [(verb, kind) for verb in ("list", "patch") for kind in ("noemataworkspaces", "noematadeployments")]
        return [each for each in asked if team.kubectl.attempt("auth", "can-i", *each, f"--as={role}").returncode == 0]

    both = [("list", "noemataworkspaces"), ("patch", "noemataworkspaces")]
    assert [allowed(role) for role in ("admin", "edit", "view")] == [both, both, both[:1]]
