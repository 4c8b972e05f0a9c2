"""What users may set on the pods that the operator makes."""

from typing import Annotated, Literal

from pydantic import Field

from noemata_operator.resources.fields import Model, NameRef, ObjectName, Opaque, Quantity, rules

_NOT_CONFIG = rules(
    (
        "!self.matches('^(?i)noemata_')",
        "NOEMATA_* variables would override the spec unseen by the operator; set the spec's own field",
    )
)


class Resources(Model):
    requests: dict[str, Quantity] = Field(default={})
    """What the container is sure to get."""
    limits: dict[str, Quantity] = Field(default={})
    """The most that the container may use."""


class EnvVar(Model):
    name: Annotated[str, Field(min_length=1, max_length=253, json_schema_extra=_NOT_CONFIG)]
    """The variable's name, which may not start with `NOEMATA_`."""
    value: str | None = None
    """Its value."""
    value_from: Opaque | None = None
    """Where its value comes from, as in a container."""


class Toleration(Model):
    key: str | None = None
    """The taint's key."""
    operator: Literal["Exists", "Equal"] | None = None
    """How the value is compared."""
    value: str | None = None
    """The taint's value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """The taint's effect."""
    toleration_seconds: int | None = None
    """How long a `NoExecute` taint is tolerated."""


class PodSettings(Model):
    labels: dict[str, str] = Field(default={})
    """More labels for the pods. The operator's own win."""
    annotations: dict[str, str] = Field(default={})
    """More annotations for the pods. The operator's own win."""
    resources: Resources | None = None
    """The container's resources. The default requests 50m of CPU and 128Mi of memory, with no limit."""
    env: list[EnvVar] = Field(default=[], max_length=100)
    """More environment variables."""
    sidecars: list[Opaque] = Field(default=[], max_length=10)
    """More containers. They start before Noemata's and stop after it, so they never keep a Job from ending."""
    volumes: list[Opaque] = Field(default=[])
    """More volumes, as in a pod."""
    volume_mounts: list[Opaque] = Field(default=[])
    """More mounts, as in a container."""
    node_selector: dict[str, str] = Field(default={})
    """Labels that a node must have. Jobs that have none use the schedulers'."""
    affinity: Opaque | None = None
    """Affinity, as in a pod."""
    tolerations: list[Toleration] = Field(default=[])
    """Taints that the pods tolerate. Jobs that have none use the schedulers'."""
    topology_spread_constraints: list[Opaque] = Field(default=[])
    """As in a pod. By default, schedulers prefer different nodes and zones."""
    priority_class_name: ObjectName | None = None
    """The pods' PriorityClass."""
    service_account_name: ObjectName | None = None
    """The pods' ServiceAccount. They need no Kubernetes permission, and its token is not mounted."""
    image_pull_secrets: list[NameRef] = Field(default=[])
    """Secrets for pulling the image. Jobs that have none use the schedulers'."""
    security_context: Opaque | None = None
    """Replaces the pod's security context, whose default passes the `restricted` Pod Security level."""
