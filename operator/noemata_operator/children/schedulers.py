"""The scheduler pods, and what stands around them."""

from noemata_operator.children.config import scheduler_files, secret_variables, team_files
from noemata_operator.children.naming import METRICS_PORT, SECRETS, Key, Owner, with_given
from noemata_operator.children.pods import WORKSPACE, pod_template
from noemata_operator.resources.deployment import DeploymentSpec
from noemata_operator.resources.fields import Json

# A stopping scheduler gives its runs 25 seconds, then flushes its queue and hands its workflows over.
GRACE_SECONDS = 40
PROGRESS_DEADLINE_SECONDS = 300


def scheduler_deployment(owner: Owner, spec: DeploymentSpec, secrets: str, replicas: int) -> Json:
    selector = {"matchLabels": owner.key.labels("scheduler")}
    spreading = [
        {"maxSkew": 1, "topologyKey": topology, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector}
        for topology in ("kubernetes.io/hostname", "topology.kubernetes.io/zone")
    ]
    template = pod_template(
        owner.key,
        "scheduler",
        spec,
        spec.scheduler_pods,
        args=["serve"],
        variables=secret_variables(spec),
        files=scheduler_files(spec),
        optional_files=team_files(spec),
        volumes=data_volume(owner.key, spec),
        container={
            "ports": [{"name": name, "containerPort": port} for name, port in _ports(spec).items()],
            "startupProbe": _probe("/healthz", period=1, failures=180),
            "readinessProbe": _probe("/readyz", period=2, failures=5),
            "livenessProbe": _probe("/healthz", period=10, failures=6),
        },
        pod={
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "topologySpreadConstraints": spreading,
        },
    )
    template["metadata"]["annotations"][SECRETS] = secrets
    if spec.server.metrics_port:
        template["metadata"]["annotations"][METRICS_PORT] = str(spec.server.metrics_port)
    rolling = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": owner.metadata("scheduler"),
        "spec": {
            "replicas": replicas,
            "selector": selector,
            # Without Keeper, a second process would be refused.
            "strategy": rolling if spec.keeper else {"type": "Recreate"},
            "revisionHistoryLimit": 2,
            "progressDeadlineSeconds": PROGRESS_DEADLINE_SECONDS,
            "template": template,
        },
    }


def data_volume(key: Key, spec: DeploymentSpec) -> dict[str, tuple[str, Json]]:
    claim = {"persistentVolumeClaim": {"claimName": spec.storage.existing_claim or key.child("data")}}
    return {} if spec.keeper else {"data": (f"{WORKSPACE}/.data", claim)}


def _ports(spec: DeploymentSpec) -> dict[str, int]:
    return {"http": spec.server.port} | ({"metrics": spec.server.metrics_port} if spec.server.metrics_port else {})


def _probe(path: str, *, period: int, failures: int) -> Json:
    return {
        "httpGet": {"path": path, "port": "http"},
        "periodSeconds": period,
        "failureThreshold": failures,
        "timeoutSeconds": 5,
    }


def service(owner: Owner, spec: DeploymentSpec) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": with_given(owner.metadata("scheduler"), spec.service.labels, spec.service.annotations),
        "spec": {
            **{name: value for name, value in spec.service.document().items() if name not in ("labels", "annotations")},
            "selector": owner.key.labels("scheduler"),
            "ports": [{"name": name, "port": port, "targetPort": name} for name, port in _ports(spec).items()],
        },
    }


def disruption_budget(owner: Owner) -> Json:
    """`maxUnavailable` never blocks a node's drain, even with one replica."""
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": owner.metadata("scheduler"),
        "spec": {
            "selector": {"matchLabels": owner.key.labels("scheduler")},
            "maxUnavailable": 1,
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        },
    }


def volume_claim(key: Key, spec: DeploymentSpec) -> Json:
    """It has no owner, so that deleting the deployment leaves it."""
    storage_class = spec.storage.storage_class_name
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {
            "name": key.child("data"),
            "namespace": key.namespace,
            "labels": key.labels("scheduler"),
            "annotations": {
                "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
                "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
            },
        },
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": spec.storage.size}},
            **({"storageClassName": storage_class} if storage_class else {}),
        },
    }
