"""The status of both resources. It is also the operator's only memory, so its fields are a stored format."""

from typing import Annotated, Literal

from pydantic import Field, WithJsonSchema

from noemata_operator.resources.deployment import DeploymentSpec
from noemata_operator.resources.fields import Model, Opaque

Phase = Literal["Pending", "Upgrading", "Progressing", "Ready", "Stalled", "Suspended"]
Verdict = Literal["NeedsUpgrade", "Matches", "Verified"]


class Condition(Model):
    type: str
    """What the condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """Why, in one word."""
    message: str
    """What is happening, and what to do."""
    observed_generation: int
    """The generation that it describes."""
    last_transition_time: str = Field(json_schema_extra={"format": "date-time"})
    """When `status` last changed."""

    @property
    def claim(self) -> tuple[str, Literal["True", "False", "Unknown"], str, str]:
        return self.type, self.status, self.reason, self.message


class Obstacle(Model):
    """Why something is not ready."""

    reason: str
    """Why, in one word."""
    message: str
    """What is happening, and what to do."""
    stalled: bool = False
    """Whether it needs a person."""


class Attempts(Model):
    attempt: str = ""
    """A hash of all that the Job depends on. When it changes, the next attempt does not wait."""
    job: str = ""
    """The UID of the last Job whose result was taken."""
    failure: Obstacle | None = None
    """Why the last attempt failed."""
    failures: int = 0
    """How many attempts have failed in a row."""
    retry_at: int = 0
    """When to try again, in Unix milliseconds."""


class SchemaState(Attempts):
    inputs: str = ""
    """A hash of the fields that decide which schema is needed."""
    record: Opaque | None = None
    """The schema record that the image needs, as its Job reported it."""
    verdict: Verdict | None = None
    """What the Job said, or `Verified` once the operator has read the same record from the store."""
    last_exit: str = ""
    """When a scheduler last exited for its schema."""
    restore_at: int = 0
    """When the active release may next try to make a lost store again, in Unix milliseconds."""


class Release(Model):
    spec: Annotated[DeploymentSpec, WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})]
    """The fields that its pods are made from."""
    secrets: str
    """A salted hash of the Secrets that its pods read at start."""
    record: Opaque
    """The schema record that it needs."""
    vouched: bool = True
    """Whether a schema Job has found the store fit for it."""


class Releases(Model):
    active: Release | None = None
    """What the pods run. It stays while a newer spec is being checked, or cannot run."""
    next: Release | None = None
    """What waits for the old pods to stop, or for the schema upgrade."""
    fallback: Release | None = None
    """What comes back if the pods of a new image never start, or soon stop."""
    fallback_until: int = 0
    """When the new image's pods will have been ready for long enough, in Unix milliseconds."""
    empty_since: int = 0
    """Since when the store has shown no record under running pods, in Unix milliseconds."""
    gate_closed: bool = False
    """Whether the stored record, when last read, did not match the active release."""


Conditions = Annotated[
    list[Condition],
    Field(json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}),
]


class BaseStatus(Model):
    observed_generation: int = -1
    """The generation that this status describes."""
    conditions: Conditions = Field(default=[])
    """`Ready`, `Reconciling` and `Stalled`, on a deployment `SchemaReady`, and on a workspace `Healthy`."""
    revision: str | None = None
    """The current revision in the file store."""


class DeploymentStatus(BaseStatus):
    phase: Phase | None = None
    """The conditions in one word."""
    image: str | None = None
    """The image that the schedulers run."""
    replicas: int = 0
    """How many scheduler pods there are."""
    ready_replicas: int = 0
    """How many of them are ready."""
    updated_replicas: int = 0
    """How many of them have the latest settings."""
    selector: str | None = None
    """The schedulers' label selector, for the scale subresource."""
    store_id: str | None = None
    """The id that the file store at `clickhouse.url` holds, by which deployments that share it are found."""
    schema_state: SchemaState = Field(default=SchemaState(), alias="schema")
    """What is known about the schema that the spec needs."""
    releases: Releases = Releases()
    """Which spec the pods are made from."""
    publishing: Attempts = Attempts()
    """How publishing the workspaces is going."""
    children: dict[str, str] = Field(default={})
    """For each child, hashes of what was last sent and of what the API server stored."""


class WorkspaceStatus(BaseStatus):
    team: str | None = None
    """The team whose folder its files are in."""
    workflows: int | None = None
    """How many of its workflows are published."""
    failing: int | None = None
    """How many of them are invalid, or failed their last run. The `Healthy` condition says why."""
