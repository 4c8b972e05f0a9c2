"""Everything on the operator's `/metrics`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from noemata_operator.children.naming import Key

# Not `namespace`, which Prometheus gives to the operator's own.
_LABELS = ["resource_namespace", "noemata_deployment"]


@dataclass(frozen=True, slots=True)
class Health:
    ready: bool
    suspended: bool
    # How many pods should be scheduling.
    schedulers: int


class _Resources(Collector):
    def __init__(self, deployments: Mapping[Key, Health], workspaces: Mapping[Key, Mapping[str, bool]]) -> None:
        self._deployments = deployments
        self._workspaces = workspaces

    def collect(self) -> Iterator[Metric]:
        for name, field, about in (
            ("ready", "ready", "Whether its Ready condition is true."),
            ("suspended", "suspended", "Whether it is suspended."),
            ("desired_schedulers", "schedulers", "Its replicas, or 0 if workflows are not enabled."),
        ):
            family = GaugeMetricFamily(f"noemata_deployment_{name}", about, labels=_LABELS)
            for key, health in self._deployments.items():
                family.add_metric([key.namespace, key.name], getattr(health, field))
            yield family
        family = GaugeMetricFamily("noemata_workspace_ready", "Whether it is Ready.", labels=[*_LABELS, "workspace"])
        for key, workspaces in self._workspaces.items():
            for name, ready in workspaces.items():
                family.add_metric([key.namespace, key.name, name], ready)
        yield family


class OperatorMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.deployments: dict[Key, Health] = {}
        self.workspaces: dict[Key, dict[str, bool]] = {}
        registry.register(_Resources(self.deployments, self.workspaces))
        ProcessCollector(registry=registry)
        self.leader = Gauge("noemata_operator_leader", "Whether this replica holds the Lease.", registry=registry)
        self.queue_depth = Gauge("noemata_operator_queue_depth", "Deployments waiting for a pass.", registry=registry)
        self.duration = Histogram("noemata_operator_reconcile_duration_seconds", "Time of a pass.", registry=registry)
        self.passes = Counter("noemata_operator_reconciles", "Passes that ended.", ["outcome"], registry=registry)
        self.watch_failures = Counter(
            "noemata_operator_watch_failures", "Times that a namespace's watches ended.", _LABELS[:1], registry=registry
        )
        for outcome in ("succeeded", "raced", "failed"):
            self.passes.labels(outcome)
