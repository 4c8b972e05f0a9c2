from tests.e2e.team import FRAME, login, threshold
from tests.harness.statuses import condition

REF = "@frames/index.workflows.json#hot"


def let_it_run(team):
    before = team.successes("hot")
    team.until(lambda: team.successes("hot") >= before + 3, "three more runs")


def test_from_apply_to_a_prometheus_alert(team, workspace):
    team.kubectl.apply(login("admin", "server"), team.deployment(replicas=2))
    stalled = team.wait_for("MissingGrant", saying=f"GRANT CREATE DATABASE ON {team.store}")
    assert condition(stalled, "Stalled")["status"] == "True"
    assert condition(stalled, "SchemaReady")["status"] == "False"
    assert team.pods() == []
    assert team.get("Deployment", "prod-scheduler") is None

    team.kubectl.apply(login("admin", "migrator"))
    team.kubectl("wait", "--for=condition=Ready", "noematadeployment/prod", "--timeout=4m")
    first = team.serving()
    assert len(first) == 2
    assert all("admin" not in str(pod["spec"]).lower() for pod in first)
    assert all("'name': 'admin'" in str(pod["spec"]) for pod in team.pods("schema"))

    files = {"@frames/index.frame.json": FRAME, "@frames/index.workflows.json": {"hot": threshold()}}
    team.connect(workspace).write(files).noemata("publish")
    let_it_run(team)
    assert team.alerts_logged() == []

    team.expect_alert("web-1")
    let_it_run(team)
    assert [(event["kind"], event["workflow"]) for event in team.alerts_logged()] == [("firing", REF)]

    team.kubectl("delete", "pods", "--selector=app.kubernetes.io/component=scheduler", "--wait=false")
    team.wait_for_new_pods(first, count=2)
    let_it_run(team)
    assert team.alerts_logged() == []

    prometheus, ours = team.stack.prometheus, {"namespace": team.namespace, "noemata_deployment": "prod"}
    team.until(lambda: prometheus.query(f'noemata_workflow_runs_total{{namespace="{team.namespace}"}}'), "a scrape")
    assert prometheus.firing(alertname="NoemataWorkflowRunFailed", **ours) == []
    team.clickhouse.sql(f"DROP TABLE {team.data}.readings")
    [alert] = team.until(lambda: prometheus.firing(alertname="NoemataWorkflowRunFailed", **ours), "the alert")
    assert alert["labels"]["workflow"] == REF
