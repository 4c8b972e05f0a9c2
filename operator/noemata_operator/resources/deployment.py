"""The spec of a NoemataDeployment."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from noemata.config.delivery import LABEL_PATTERN
from noemata.config.metrics import MetricsConfig
from noemata.config.model import ClickHouseConfig, FileStoreConfig, KeeperConfig, WorkflowsConfig
from noemata.config.model import Limits as LimitsConfig
from noemata.config.server import ServerConfig
from noemata_operator.resources.derived import derived_from
from noemata_operator.resources.destinations import Delivery, Telemetry
from noemata_operator.resources.fields import (
    ONE_AUTHORITY,
    Count,
    LoginRef,
    Model,
    ObjectName,
    PlainName,
    Quantity,
    SecretKeyRef,
    TlsRefs,
    Url,
    rules,
)
from noemata_operator.resources.pods import PodSettings
from noemata_operator.resources.teams import PrometheusRules, Team

RetentionDays = Annotated[Count, Field(le=3650)]
KeeperHost = Annotated[
    str,
    Field(
        max_length=260,
        json_schema_extra=rules(
            ("self.matches('^[^/, ]+:[0-9]{1,5}$')", 'write a host and a port, such as "keeper:9181"')
        ),
    ),
]
NEEDS_KEEPER = (
    "more than one replica needs Keeper; set keeper.hosts or keeper.via on a new deployment, or replicas to 1"
)
_MOVES_STATE = "cannot change, because workflow state would be left behind; make a new NoemataDeployment"


def _stays_as_it_is(optional: str) -> tuple[str, str]:
    new, old = f"self.{optional}", f"oldSelf.{optional}"
    return f"has({new}) ? has({old}) && {new} == {old} : !has({old})", f"{optional} {_MOVES_STATE}"


@derived_from(ClickHouseConfig, without=["username", "admin_username"])
class ClickHouse(TlsRefs):
    url: Url
    """ClickHouse's HTTP interface. The operator reads the schema record there too."""
    server_secret_ref: LoginRef
    """The ClickHouse user of the schedulers, which needs no DDL grant. Changing the Secret rolls the pods."""
    admin_secret_ref: LoginRef | None = None
    """The ClickHouse user of schema Jobs, which no other pod gets. The default is the schedulers' user."""


@derived_from(FileStoreConfig)
class FileStore(Model):
    database: PlainName = "noemata"
    """The database that holds revisions and workflow state. It cannot change."""
    run_retention_days: RetentionDays = 7
    """How long run history is kept."""
    schedule_state_retention_days: RetentionDays = 14
    """How long a workflow's state is kept once no schedule uses it."""
    cluster: str | None = Field(default=None, min_length=1, max_length=253)
    """Makes the tables replicated, on this ClickHouse cluster. It cannot change."""


@derived_from(KeeperConfig)
class Keeper(TlsRefs):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("self.via == 'sql' || (has(self.hosts) && size(self.hosts) > 0)", "give hosts, or set via to sql"),
            ONE_AUTHORITY,
        )
    )

    via: Literal["direct", "sql"] = "direct"
    """`sql` reaches Keeper through ClickHouse, and uses none of the other fields. It may change while pods run."""
    hosts: list[KeeperHost] = Field(default=[], max_length=15)
    """The ensemble that ClickHouse itself uses, each member as `host:port`. Required unless `via` is `sql`."""
    path_prefix: str = Field(default="/keeper_map_tables", pattern=r"^(/[^/\s]+)+/?$", max_length=253)
    """ClickHouse's `keeper_map_path_prefix`, after its Keeper `root` if it has one. It cannot change under `direct`."""
    identity_secret_ref: SecretKeyRef | None = None
    """`user:password`, the same as the `identity` in ClickHouse's config."""
    tls: bool = False
    """Connect with TLS. Giving a certificate authority turns it on too."""


@derived_from(LimitsConfig)
class Limits(Model):
    max_threads: Count | None = None
    """How many threads one query may use."""


@derived_from(WorkflowsConfig)
class Workflows(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "!self.?enabled.orValue(false) || self.?selection.orValue('non_local') == 'non_local'",
                "pods have no disk for the state of local workflows; set selection to non_local",
            )
        )
    )

    enabled: bool = False
    """Whether the pods schedule workflows."""
    selection: Literal["non_local", "local", "all"] = "non_local"
    """Which workflows run. Only `non_local` can be scheduled."""
    limits: Limits = Limits()
    """Bounds on each query. An unset one is left to the ClickHouse user's profile."""
    delivery: Delivery = Delivery()
    """Where events go."""


@derived_from(MetricsConfig)
class Metrics(Model):
    pass


@derived_from(ServerConfig, without=["host"])
class Server(Model):
    port: int = Field(default=8080, ge=1024, le=65535)
    """The port of the pages, the API and by default the metrics, on the pods and their Service."""
    metrics_port: int | None = Field(default=None, ge=1024, le=65535)
    """Moves `/metrics` to a port of its own, named `metrics` on the pods and their Service. The monitors follow."""
    sessions_database: PlainName | None = None
    """The database of the sessions table. The default is the file store's."""


class Storage(Model):
    size: Quantity = "1Gi"
    """The size of the volume. It can only grow."""
    storage_class_name: ObjectName | None = None
    """The StorageClass of a new volume. The default is the cluster's."""
    existing_claim: ObjectName | None = None
    """A PersistentVolumeClaim to use, in place of one that the operator makes."""


class Service(Model):
    type: Literal["ClusterIP", "NodePort", "LoadBalancer"] = "ClusterIP"
    """As in a Service."""
    labels: dict[str, str] = Field(default={})
    """More labels. The operator's own win."""
    annotations: dict[str, str] = Field(default={})
    """More annotations. The operator's own win."""
    load_balancer_class: str | None = None
    """As in a Service."""
    load_balancer_source_ranges: list[str] = Field(default=[])
    """As in a Service."""
    external_traffic_policy: Literal["Cluster", "Local"] | None = None
    """As in a Service."""


class Monitoring(Model):
    pod_monitor: bool = True
    """Make a PodMonitor, if the cluster has that CRD."""
    prometheus_rule: bool = True
    """Make a PrometheusRule, if the cluster has that CRD."""
    interval: str = Field(default="30s", pattern=r"^[1-9][0-9]?s$|^[12]m$")
    """How often Prometheus scrapes the pods: at most 2m, so that the alerts see two samples."""
    labels: dict[str, str] = Field(default={})
    """Labels on both, for your Prometheus to select them by."""
    alert_labels: dict[str, str] = Field(default={})
    """Labels on every alert of the PrometheusRule, for routing."""
    runbook_url: Url | None = None
    """Where you serve `docs/runbook.md`, for the `runbook_url` of those alerts."""


class DeploymentSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("self.replicas <= 1 || has(self.keeper)", NEEDS_KEEPER),
            ("self.fileStore.database == oldSelf.fileStore.database", f"fileStore.database {_MOVES_STATE}"),
            ("self.__namespace__ == oldSelf.__namespace__", f"namespace {_MOVES_STATE}"),
            ("has(self.keeper) == has(oldSelf.keeper)", f"whether there is a keeper {_MOVES_STATE}"),
            (
                "!has(self.keeper) || !has(oldSelf.keeper) || self.keeper.pathPrefix == oldSelf.keeper.pathPrefix"
                " || self.keeper.via == 'sql' || oldSelf.keeper.via == 'sql'",
                f"keeper.pathPrefix {_MOVES_STATE}",
            ),
            _stays_as_it_is("fileStore.cluster"),
            _stays_as_it_is("storage.existingClaim"),
        )
    )

    image: str = Field(pattern=r"^\S+$", max_length=1024)
    """The image of the schedulers and Jobs. Use a tag that never moves, or a digest."""
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    """When a node pulls the image."""
    replicas: int = Field(default=1, ge=0, le=100)
    """How many scheduler pods run. More than one needs `keeper`."""
    suspend: bool = False
    """The operator changes nothing while this is true, and the pods run on. To stop them, set `replicas` to 0."""
    namespace: PlainName = "default"
    """Keeps apart the deployments that share a file store. It is not a Kubernetes namespace, and cannot change."""
    clickhouse: ClickHouse
    """The ClickHouse that holds the data and the file store."""
    file_store: FileStore = FileStore()
    """Where revisions and workflow state are kept, and for how long."""
    keeper: Keeper | None = None
    """Coordinates the replicas. It cannot be added or removed later."""
    workflows: Workflows = Workflows()
    """Scheduling and delivery."""
    teams: list[Team] = Field(default=[], max_length=200)
    """Who may run workflows from other namespaces, each in a folder and as a ClickHouse user of its own."""
    enforced_namespace_label: str | None = Field(default=None, pattern=LABEL_PATTERN, max_length=63)
    """A label for every alert, which holds the namespace of its workspace or PrometheusRule."""
    prometheus_rules: PrometheusRules | None = None
    """Runs the cluster's PrometheusRule resources."""
    metrics: Metrics = Metrics()
    """The tables of the OpenTelemetry collector's ClickHouse exporter, which PromQL reads."""
    server: Server = Server()
    """The HTTP listener."""
    service: Service = Service()
    """The schedulers' Service."""
    telemetry: Telemetry = Telemetry()
    """Logs, run records and spans."""
    storage: Storage = Storage()
    """The volume for workflows' records when there is no Keeper. It outlives this resource."""
    monitoring: Monitoring = Monitoring()
    """Resources for the Prometheus Operator."""
    scheduler_pods: PodSettings = PodSettings()
    """Settings for the scheduler pods."""
    job_pods: PodSettings = PodSettings()
    """Settings for the pods of schema and publishing Jobs."""
