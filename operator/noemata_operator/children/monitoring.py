"""Resources for the Prometheus Operator."""

import re

from noemata_operator.alerts import RUNBOOK, rule_groups
from noemata_operator.children.naming import METRICS_PORT, Owner, with_given
from noemata_operator.resources.deployment import DeploymentSpec
from noemata_operator.resources.fields import Json

MONITORING_API = "monitoring.coreos.com/v1"
_METRICS_PORT_LABEL = "__meta_kubernetes_pod_annotation_" + re.sub(r"\W", "_", METRICS_PORT)


def pod_monitor(owner: Owner, spec: DeploymentSpec) -> Json:
    """Each pod says where its metrics are, so old and new pods are both scraped while `server.metricsPort` changes."""
    named = {"action": "replace", "targetLabel": "noemata_deployment", "replacement": owner.key.name}
    unless_moved = {"action": "drop", "sourceLabels": [_METRICS_PORT_LABEL], "regex": ".+"}
    endpoints = [
        {"port": port, "path": "/metrics", "interval": spec.monitoring.interval, "relabelings": relabelings}
        for port, relabelings in (("http", [named, unless_moved]), ("metrics", [named]))
    ]
    selector = {"matchLabels": owner.key.labels("scheduler")}
    return _resource("PodMonitor", owner, spec, {"selector": selector, "podMetricsEndpoints": endpoints})


def prometheus_rule(owner: Owner, spec: DeploymentSpec) -> Json:
    groups = rule_groups(owner.key, spec.monitoring.alert_labels, spec.monitoring.runbook_url or RUNBOOK)
    return _resource("PrometheusRule", owner, spec, {"groups": groups})


def _resource(kind: str, owner: Owner, spec: DeploymentSpec, content: Json) -> Json:
    metadata = with_given(owner.metadata("scheduler"), spec.monitoring.labels)
    return {"apiVersion": MONITORING_API, "kind": kind, "metadata": metadata, "spec": content}
