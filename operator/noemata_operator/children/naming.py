"""The names, labels and annotations of children."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from noemata_operator.resources.fields import GROUP, VERSION, Json, digest

Component = Literal["scheduler", "schema", "publish", "resolve"]

OPERATOR = "noemata-operator"
MANAGED_BY = "app.kubernetes.io/managed-by"
INSTANCE = "app.kubernetes.io/instance"
COMPONENT = "app.kubernetes.io/component"
# The owner's whole name, which may be too long for a label.
OWNER = f"{GROUP}/deployment"
CONFIG = f"{GROUP}/config"
# The image as the spec names it: an admission webhook may rewrite the container's.
IMAGE = f"{GROUP}/image"
SECRETS = f"{GROUP}/secrets"
# On a pod whose metrics have a port of their own.
METRICS_PORT = f"{GROUP}/metrics-port"
# The labels and annotations that came from the spec, so that one which leaves it is removed.
GIVEN_KEYS = f"{GROUP}/given-keys"
MODE = f"{GROUP}/mode"
INPUTS = f"{GROUP}/inputs"
ATTEMPT = f"{GROUP}/attempt"
CONTAINER = "noemata"

MAX_LABEL = 63
# Leaves room for the longest suffix, "-scheduler".
MAX_STEM = 52


@dataclass(frozen=True, slots=True, order=True)
class Key:
    """Names a NoemataDeployment."""

    namespace: str
    name: str

    @classmethod
    def of(cls, resource: Json) -> Self:
        return cls(resource["metadata"]["namespace"], resource["metadata"]["name"])

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def instance(self) -> str:
        return self.name if len(self.name) <= MAX_LABEL else self._shortened()

    def child(self, suffix: str) -> str:
        """Fit for a Service, whose names are the strictest."""
        fits = len(self.name) <= MAX_STEM and re.fullmatch(r"[a-z][-a-z0-9]*", self.name)
        return f"{self.name if fits else self._shortened()}-{suffix}"

    def _shortened(self) -> str:
        stem = self.name.replace(".", "-") if self.name[0].isalpha() else f"n{self.name.replace('.', '-')}"
        return f"{stem[: MAX_STEM - 9]}-{digest(self.name)[:8]}"

    def labels(self, component: Component | None = None) -> dict[str, str]:
        labels = {"app.kubernetes.io/name": "noemata", INSTANCE: self.instance, MANAGED_BY: OPERATOR}
        return labels | ({COMPONENT: component} if component else {})

    def selector(self, component: Component | None = None) -> str:
        return ",".join(f"{name}={value}" for name, value in self.labels(component).items())


def deployment_of(workspace: Mapping[str, Any]) -> Key:
    reference = workspace["spec"]["deploymentRef"]
    return Key(reference.get("namespace") or workspace["metadata"]["namespace"], reference["name"])


def with_given(metadata: Json, labels: Mapping[str, str], annotations: Mapping[str, str] = {}) -> Json:
    """The operator's own win."""
    noted = {GIVEN_KEYS: ",".join(sorted({*labels, *annotations}))} if labels or annotations else {}
    return metadata | {
        "labels": {**labels, **metadata["labels"]},
        "annotations": {**annotations, **metadata["annotations"], **noted},
    }


@dataclass(frozen=True, slots=True)
class Owner:
    key: Key
    uid: str

    def metadata(self, component: Component, suffix: str | None = None) -> Json:
        """None of the owner's labels are copied: Argo CD would take the child for one of its own, and prune it."""
        reference = {
            "apiVersion": f"{GROUP}/{VERSION}",
            "kind": "NoemataDeployment",
            "name": self.key.name,
            "uid": self.uid,
            "controller": True,
            "blockOwnerDeletion": True,
        }
        return {
            "name": self.key.child(suffix or component),
            "namespace": self.key.namespace,
            "labels": self.key.labels(component),
            "annotations": {OWNER: self.key.name},
            "ownerReferences": [reference],
        }

    def owns(self, child: Json) -> bool:
        """Either mark is enough, so that a child is still mended after the other was edited away."""
        metadata = child["metadata"]
        labelled = self.key.labels().items() <= metadata.get("labels", {}).items()
        return labelled or any(owner["uid"] == self.uid for owner in metadata.get("ownerReferences", []))
