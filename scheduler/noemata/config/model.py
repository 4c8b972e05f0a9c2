"""The fields of `noemata.json`, and the rules between them."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ByteSize, Field, PrivateAttr, SecretStr, ValidationInfo, model_validator

from noemata.config.delivery import DeliveryConfig, TelemetryConfig
from noemata.config.fields import Count, HttpUrl, LocalPath, PlainName, Section, TlsOptions, duration_field
from noemata.config.metrics import MetricsConfig
from noemata.config.server import ServerConfig
from noemata.config.severity import KNOWN, Ranking, Severities, Severity
from noemata.config.teams import TeamList
from noemata.support.errors import UsageError
from noemata.support.times import Duration

Selection = Literal["non_local", "local", "all"]
# Ten years. A TTL much longer overflows ClickHouse's DateTime, and then deletes at once.
RetentionDays = Annotated[Count, Field(le=3650)]
KEEPER_HOST_PATTERN = r"^(\[[0-9A-Fa-f:]+\]|[A-Za-z0-9_.-]+):[0-9]{1,5}$"


def _host_and_port(text: str) -> str:
    if not re.fullmatch(KEEPER_HOST_PATTERN, text) or not 0 < int(text.rpartition(":")[2]) < 65536:
        raise ValueError('write a host and a port, such as "keeper:9181"')
    return text


def _no_query(url: str) -> str:
    if "?" in url:
        raise ValueError("a URL is logged, so it may have no query; set username, password and database instead")
    return url


class ClickHouseConfig(TlsOptions):
    url: Annotated[HttpUrl, AfterValidator(_no_query)] | None = None
    """ClickHouse's HTTP interface. Without it, queries go to embedded ClickHouse under `.data/`."""
    database: str = Field(default="default", min_length=1)
    """Where a table that names no database is."""
    username: str = "default"
    """The user that runs workflows, which needs no DDL grant."""
    password: SecretStr = SecretStr("")
    admin_username: str | None = None
    """The identity of schema commands. The default is the server's."""
    admin_password: SecretStr = SecretStr("")

    @model_validator(mode="after")
    def _admin_password_has_a_user(self) -> Self:
        if self.admin_password.get_secret_value() and self.admin_username is None:
            raise ValueError("admin_password is set, so admin_username must be too")
        return self


class FileStoreConfig(Section):
    database: PlainName = "noemata"
    run_retention_days: RetentionDays = 7
    """How long run history and legacy run files are kept."""
    schedule_state_retention_days: RetentionDays = 14
    """How long a workflow's state is kept once no schedule uses it."""
    cluster: str | None = Field(default=None, min_length=1)
    """Makes the tables replicated, on this ClickHouse cluster."""


class KeeperConfig(Section):
    via: Literal["direct", "sql"] = "direct"
    """`sql` reaches Keeper through ClickHouse, and uses none of the other fields."""
    hosts: list[Annotated[str, AfterValidator(_host_and_port)]] = Field(default=[])
    """The ensemble that ClickHouse itself uses, each member as `host:port`."""
    path_prefix: str = Field(default="/keeper_map_tables", pattern=r"^(/[^/\s]+)+/?$")
    """ClickHouse's `keeper_map_path_prefix`, after its Keeper `root` if it has one."""
    identity: SecretStr | None = None
    """`user:password`, the same as the `identity` in ClickHouse's config."""
    tls: bool = False
    """Connect with TLS. Giving `ca_file` turns it on too."""
    ca_file: LocalPath | None = None
    """A private certificate authority to trust, in PEM."""
    cert_file: LocalPath | None = None
    """A client certificate, in PEM."""
    key_file: LocalPath | None = None
    """The client certificate's key, in PEM."""

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if self.via == "direct" and not self.hosts:
            raise ValueError('give "hosts", or set "via" to "sql" to reach Keeper through ClickHouse')
        return self


class Limits(Section):
    """Bounds on each query of a workflow. An unset one is left to the ClickHouse user's profile."""

    max_memory: Annotated[ByteSize, Field(gt=0)] | None = None
    """Bytes, or text such as "2GiB"."""
    max_bytes_to_read: Annotated[ByteSize, Field(gt=0)] | None = None
    """Bytes, or text such as "50GiB"."""
    max_threads: Count | None = None


class SelfAlertsConfig(Section):
    """The alerts that a scheduler raises about itself."""

    enabled: bool = True
    """Whether to alert on failing workflows, ClickHouse, Keeper, commits and destinations."""
    hold: Duration = Field(default="5m", alias="for")  # type: ignore[assignment]
    """How long a fault must last before it fires."""
    severity: Severity = "critical"
    """The severity of those alerts."""
    watchdog: bool = False
    """Whether `NoemataWatchdog` always fires, for a dead man's switch."""


class WorkflowsConfig(Section):
    enabled: bool = False
    """Whether this instance schedules workflows."""
    selection: Selection | None = None
    """Which workflows run. The default is `all` under `fs: local` and `non_local` under `fs: remote`."""
    concurrency: Annotated[Count, Field(le=256)] = 8
    """How many workflow queries run at once."""
    timeout: Duration = duration_field("30s")
    """How long a run, or one batch of it, may take, unless its workflow sets another limit."""
    limits: Limits = Limits()
    max_replica_lag: Duration | None = None
    """A ClickHouse replica that is further behind gives no verdict. The default is each workflow's `delay`."""
    shared_scans: bool = True
    """Whether workflows that read the same rows may share a query."""
    delivery: DeliveryConfig = DeliveryConfig()
    self_alerts: SelfAlertsConfig = SelfAlertsConfig()
    severities: Severities | None = None
    """Mildest first: the three known severities, and your own among them. Any other ranks as `warning`."""

    @property
    def ranking(self) -> Ranking:
        return Ranking(self.severities or KNOWN)


class Config(Section):
    json_schema: str | None = Field(default=None, alias="$schema")
    fs: Literal["local", "remote"] = "local"
    """Where revisions and state are kept: under the workspace, or in ClickHouse."""
    namespace: PlainName = "default"
    """Keeps apart the deployments that share a file store."""
    clickhouse: ClickHouseConfig = ClickHouseConfig()
    metrics: MetricsConfig = MetricsConfig()
    file_store: FileStoreConfig = FileStoreConfig()
    keeper: KeeperConfig | None = None
    """Needed to run more than one scheduler process."""
    server: ServerConfig = ServerConfig()
    workflows: WorkflowsConfig = WorkflowsConfig()
    teams: TeamList = Field(default=[])
    """Folders whose SQL runs as a ClickHouse user of their own, under their own labels and limits."""
    telemetry: TelemetryConfig = TelemetryConfig()

    _workspace: Path = PrivateAttr(default=Path())

    @model_validator(mode="after")
    def _remember_workspace(self, info: ValidationInfo) -> Self:
        self._workspace = (info.context or {}).get("workspace", self._workspace)
        return self

    @model_validator(mode="after")
    def _shared_state_has_a_server(self) -> Self:
        if self.clickhouse.url is None and (self.fs == "remote" or self.keeper):
            needs = 'fs: "remote"' if self.fs == "remote" else "keeper"
            raise ValueError(f"{needs} needs a ClickHouse server; set clickhouse.url")
        return self

    @property
    def workspace(self) -> Path:
        """The config file's folder, which holds `@frames/`."""
        return self._workspace

    @property
    def data_folder(self) -> Path:
        return self._workspace / ".data"

    @property
    def selection(self) -> Selection:
        return self.workflows.selection or ("all" if self.fs == "local" else "non_local")

    @property
    def sessions_database(self) -> str:
        return self.server.sessions_database or self.file_store.database

    def require_schedulable(self) -> None:
        """Only a server that schedules is refused: other commands work with any selection."""
        if self.workflows.enabled and self.fs == "remote" and self.selection != "non_local":
            raise UsageError(
                f'workflows.selection is "{self.selection}", but fs: "remote" has no disk for the state of local '
                'workflows; set it to "non_local"'
            )
