import json
import re

import yaml

from noemata_operator.children.monitoring import MONITORING_API
from noemata_operator.children.naming import Key
from tests.e2e.team import folder_of, login, uids, workspace_resource
from tests.e2e.tenants import Tenant
from tests.harness.node import run
from tests.harness.processes import REPOSITORY
from tests.harness.promql import create_statements

LONGEST_NAME = "9" + ".".join(["a" * 62] * 4) + "a"


def test_without_keeper_and_with_the_longest_name_state_outlives_the_resource(team):
    volume = team.volume()
    deployment = team.deployment(
        LONGEST_NAME,
        keeper=None,
        storage={"storageClassName": volume},
        schedulerPods={
            "labels": {"team": "web"},
            "resources": {"requests": {"cpu": "0.01"}, "limits": {"memory": "1Gi"}},
            "tolerations": [{"key": "spot", "operator": "Exists"}],
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "volumes": [{"name": "extra", "emptyDir": {}}],
            "volumeMounts": [{"name": "extra", "mountPath": "/extra"}],
        },
    )
    assert len(LONGEST_NAME) == 253
    team.kubectl.apply(deployment, workspace_resource(LONGEST_NAME, folder_of("web"), LONGEST_NAME))
    team.wait_for("Ready", LONGEST_NAME)
    team.expect_alert("before")
    key = Key(team.namespace, LONGEST_NAME)
    assert team.get("Deployment", key.child("scheduler"))["spec"]["strategy"] == {"type": "Recreate"}
    assert "#web" in team.kubectl("exec", f"deployment/{key.child('scheduler')}", "--", "noemata", "status")
    assert "needs Keeper" in team.kubectl.refusal("scale", f"nmd/{LONGEST_NAME}", "--replicas=2")
    claims = team.find("PersistentVolumeClaim")

    team.change(LONGEST_NAME, suspend=True)
    team.wait_for("Suspended", LONGEST_NAME)
    team.kubectl("delete", "nmd", LONGEST_NAME, "--cascade=foreground")
    team.until(
        lambda: not any(map(team.find, ("Pod", "Job", "Service", "ConfigMap"), ["app.kubernetes.io/name"] * 4)),
        "the children to go",
    )
    assert uids(team.find("PersistentVolumeClaim")) == uids(claims)

    team.kubectl.apply(deployment)
    team.wait_for("Ready", LONGEST_NAME)
    team.expect_alert("after")
    assert [event["group"]["Host"] for event in team.alerts_logged()] == ["after"]

    team.kubectl("delete", "nmd", LONGEST_NAME)
    [job] = team.until(
        lambda: [pod for pod in team.pods("resolve") if pod["status"]["phase"] == "Succeeded"], "the Job"
    )
    assert team.log(job).count('"reason":"removed"') == 2


def stand_in_crd(kind):
    """The Prometheus Operator's kind, without its schema."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.lower()}s.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def test_monitoring_resources_come_with_their_crds_and_every_query_has_its_metrics(team, tmp_path):
    spec = {"monitoring": {"labels": {"release": "main"}}, "server": {"metricsPort": 9464}}
    team.deploy(workspace_resource("web", folder_of("web")), **spec)
    team.kubectl.apply(stand_in_crd("PodMonitor"), stand_in_crd("PrometheusRule"))
    rule = team.until(lambda: team.get("PrometheusRule", "prod-scheduler"), "the PrometheusRule")
    monitor = team.until(lambda: team.get("PodMonitor", "prod-scheduler"), "the PodMonitor")
    assert rule["metadata"]["labels"]["release"] == monitor["metadata"]["labels"]["release"] == "main"
    [pod] = team.serving()
    assert monitor["spec"]["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    [endpoints] = json.loads(team.kubectl("get", "endpoints", "prod-scheduler", "-o", "json"))["subsets"]
    assert {port["name"]: port["port"] for port in endpoints["ports"]} == {"http": 8080, "metrics": 9464}
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rule["spec"]))
    run("promtool", "check", "rules", tmp_path / "rules.yaml")

    team.expect_alert("web-1")
    dashboard = json.loads((REPOSITORY / "manifests/monitoring/dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    values = {"$namespace": team.namespace, "$deployment": "prod", "$__rate_interval": "1m"}
    for query in queries:
        filled = re.sub(r"\$\w+", lambda variable: values[variable[0]], query)
        team.until(lambda query=filled: team.stack.prometheus.query(query), f"data for {filled}")
    alerts = " ".join(alert["expr"] for alert in rule["spec"]["groups"][0]["rules"])
    for selector in set(re.findall(r"noemata_\w+\{[^}]*\}", alerts)):
        team.until(lambda query=selector: team.stack.prometheus.query(query), f"a series for {selector}")

    team.change(monitoring={"prometheusRule": False})
    team.until(lambda: not team.get("PrometheusRule", "prod-scheduler"), "the PrometheusRule to go")


def test_a_teams_prometheus_rule_fires_and_is_reported_on_by_events(team):
    def rule(name, expr):
        group = {"name": "g", "interval": "2s", "rules": [{"alert": name, "expr": expr, "labels": {"team": "other"}}]}
        metadata = {"name": name, "labels": {"runs-on": team.namespace}}
        return {
            "apiVersion": MONITORING_API,
            "kind": "PrometheusRule",
            "metadata": metadata,
            "spec": {"groups": [group]},
        }

    def events():
        found = tenant.find("Event")
        return {(each["involvedObject"]["name"], each["type"], each["reason"]) for each in found}

    tenant = Tenant(team, "a")
    for statement in create_statements():
        team.clickhouse.sql(statement, tenant.data)
    team.clickhouse.sql(
        "INSERT INTO otel_metrics_gauge (ServiceName, MetricName, TimeUnix, Value) "
        "SELECT 'node', 'load', now() - 120 + number * 60, 9 FROM numbers(20)",
        tenant.data,
    )
    team.kubectl.apply(stand_in_crd("PrometheusRule"))
    team.kubectl("wait", "--for=condition=Established", "crd/prometheusrules.monitoring.coreos.com")
    tenant.kubectl.apply(rule("high", "load > 5"), rule("broken", "load >"))
    team.deploy(
        login("ch-a", tenant.user),
        teams=[tenant.declared(namespaces=[tenant.namespace])],
        enforcedNamespaceLabel="namespace",
        prometheusRules={"selector": {"matchLabels": {"runs-on": team.namespace}}, "namespaceSelector": {}},
        workflows={"delivery": {"destinations": [team.stack.alertmanager.destination()]}},
    )
    [alert] = team.until(tenant.alerts, "the rule's alert")
    enforced = {"team": tenant.namespace, "namespace": tenant.namespace}
    assert alert["labels"] == {"alertname": "high", "job": "node", "exported_team": "other"} | enforced
    told = {("high", "Normal", "Published"), ("broken", "Warning", "InvalidFiles")}
    team.until(lambda: told <= events(), "an Event on each rule")
    assert "status" not in tenant.get("PrometheusRule", "high")

    tenant.kubectl("delete", "prometheusrule", "high", "broken")
    team.until(lambda: not tenant.alerts(), "the alert to end")
