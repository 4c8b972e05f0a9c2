"""What one pass observed, reduced to what decisions need."""

from collections.abc import Mapping
from dataclasses import dataclass

from noemata.publishing.formats import Notes
from noemata.support.times import Millis
from noemata_operator.children.jobs import Mode
from noemata_operator.children.newer_keys import newer_keys
from noemata_operator.resources.deployment import DeploymentSpec, Monitoring
from noemata_operator.resources.fields import Json, digest
from noemata_operator.resources.status import Obstacle, Release

RETENTION_FIELDS = ("run_retention_days", "schedule_state_retention_days")
# ClickHouse answered, but not with a record. The schema Job can tell why.
RECORD_UNREADABLE = "RecordUnreadable"
_DEFAULT_MONITORING = Monitoring()


@dataclass(frozen=True, slots=True)
class Head:
    """The store's current revision."""

    id: str
    managed_by: str | None
    notes: Notes


@dataclass(frozen=True, slots=True)
class Access:
    """What one spec's Secrets hold, and what its server identity sees in the store."""

    secrets: str = ""
    obstacle: Obstacle | None = None
    # Without `written_by`, so that equal records match.
    record: Json | None = None
    written_by: str | None = None
    head: Head | None = None
    store_id: str | None = None

    def finds(self, record: Json | None) -> bool:
        return self.obstacle is None and self.record is not None and self.record == record


@dataclass(frozen=True, slots=True)
class JobView:
    uid: str
    mode: Mode
    attempt: str
    inputs: str = ""
    deleting: bool = False
    # Of Noemata's container, not of the Job, which an injected sidecar may keep running.
    exit_code: int | None = None
    message: str = ""
    # Why it will never give an exit code.
    obstacle: Obstacle | None = None

    @property
    def has_result(self) -> bool:
        return self.exit_code is not None or self.obstacle is not None


@dataclass(frozen=True, slots=True)
class JobSlot:
    """The one Job of a kind."""

    job: JobView | None = None
    # Whether a pod of this kind runs or may yet run, with or without its Job.
    busy: bool = False
    # Its pods that should have been gone long ago, as on a lost node.
    lost: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Pods:
    # The images of every scheduler or publisher that runs or may yet run.
    images: frozenset[str] = frozenset()
    names: tuple[str, ...] = ()
    # Schedulers that should have been gone by now, as on a lost node.
    overdue: tuple[str, ...] = ()
    # The images of the schedulers and publishers that should have been gone long ago.
    lost_images: frozenset[str] = frozenset()
    any_ready: bool = False
    trouble: Obstacle | None = None
    last_schema_exit: str = ""
    # Why one has no node, which an autoscaler may yet mend.
    unscheduled: str = ""


@dataclass(frozen=True, slots=True)
class World:
    now: Millis
    spec: DeploymentSpec
    # By `access_key`, for the spec and for each release.
    accesses: Mapping[str, Access]
    admin_secret_version: str = ""
    schema_slot: JobSlot = JobSlot()
    publish_slot: JobSlot = JobSlot()
    pods: Pods = Pods()
    # Why the spec may not be acted on, whatever its schema: it is invalid, has a conflict, or is refused.
    objection: Obstacle | None = None

    def access(self, of: DeploymentSpec | Release) -> Access:
        return self.accesses[access_key(of.spec if isinstance(of, Release) else of)]

    @property
    def blocker(self) -> Obstacle | None:
        """What stops even a schema Job."""
        obstacle = self.access(self.spec).obstacle
        return obstacle if obstacle and obstacle.reason != RECORD_UNREADABLE else self.objection


def released(spec: DeploymentSpec) -> DeploymentSpec:
    """Without the fields that take effect at once, even while the rest is held back."""
    return spec.model_copy(update={"replicas": 1, "suspend": False, "monitoring": _DEFAULT_MONITORING})


def access_key(spec: DeploymentSpec) -> str:
    return digest(released(spec))


def schema_inputs(spec: DeploymentSpec) -> str:
    """A check also shows whether the image can read the config, while the old pods still run."""
    hosts = spec.keeper and spec.keeper.hosts
    return digest(
        spec.image, spec.clickhouse.url, spec.file_store, hosts, spec.server.sessions_database, *newer_keys(spec)
    )


def same_layout(first: Json, second: Json) -> bool:
    """Whether two records differ in no more than retention."""
    return all(first.get(name) == second.get(name) for name in {*first, *second} - {*RETENTION_FIELDS})
