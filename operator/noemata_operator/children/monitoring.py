"""Resources for the Prometheus Operator."""

from noemata_operator.alerts import rule_groups
from noemata_operator.children.naming import Owner
from noemata_operator.resources.deployment import DeploymentSpec
from noemata_operator.resources.fields import Json

MONITORING_API = "monitoring.coreos.com/v1"


def pod_monitor(owner: Owner, spec: DeploymentSpec) -> Json:
    endpoint = {
        "port": "http",
        "path": "/metrics",
        "interval": spec.monitoring.interval,
        "relabelings": [{"action": "replace", "targetLabel": "noemata_deployment", "replacement": owner.key.name}],
    }
    selector = {"matchLabels": owner.key.labels("scheduler")}
    return _resource("PodMonitor", owner, spec, {"selector": selector, "podMetricsEndpoints": [endpoint]})


def prometheus_rule(owner: Owner, spec: DeploymentSpec) -> Json:
    return _resource("PrometheusRule", owner, spec, {"groups": rule_groups(owner.key, spec.monitoring.alert_labels)})


def _resource(kind: str, owner: Owner, spec: DeploymentSpec, content: Json) -> Json:
    metadata = owner.metadata("scheduler")
    metadata["labels"] = spec.monitoring.labels | metadata["labels"]
    return {"apiVersion": MONITORING_API, "kind": kind, "metadata": metadata, "spec": content}
