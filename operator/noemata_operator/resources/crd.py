"""Turns the models into CustomResourceDefinitions."""

from pydantic import BaseModel

from noemata_operator.resources.deployment import DeploymentSpec
from noemata_operator.resources.fields import GROUP, VERSION, Json
from noemata_operator.resources.status import DeploymentStatus, WorkspaceStatus
from noemata_operator.resources.workspace import WorkspaceSpec

_READY = '.status.conditions[?(@.type=="Ready")]'


def deployment_crd() -> Json:
    scale = {
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".status.selector",
    }
    return _crd(
        "NoemataDeployment",
        "nmd",
        "Runs Noemata schedulers on a ClickHouse, and lets them start only on a schema that matches them.",
        DeploymentSpec,
        DeploymentStatus,
        columns=[
            _column("Phase", ".status.phase"),
            _column("Desired", ".spec.replicas", "integer"),
            _column("Available", ".status.readyReplicas", "integer"),
            _column("Image", ".status.image", priority=1),
        ],
        extra={"subresources": {"status": {}, "scale": scale}, "selectableFields": [{"jsonPath": ".spec.namespace"}]},
    )


def workspace_crd() -> Json:
    return _crd(
        "NoemataWorkspace",
        "nmw",
        "Frames and workflows for a NoemataDeployment. All of a deployment's workspaces make one revision.",
        WorkspaceSpec,
        WorkspaceStatus,
        columns=[
            _column("Deployment", ".spec.deploymentRef.name"),
            _column("Revision", ".status.revision"),
            _column("Workflows", ".status.workflows", "integer"),
            _column("Failing", ".status.failing", "integer"),
            _column("Team", ".status.team", priority=1),
        ],
        extra={"subresources": {"status": {}}, "selectableFields": [{"jsonPath": ".spec.deploymentRef.name"}]},
    )


def _column(name: str, path: str, kind: str = "string", **more: int) -> Json:
    return {"name": name, "type": kind, "jsonPath": path, **more}


def _crd(
    kind: str, short: str, about: str, spec: type[BaseModel], status: type[BaseModel], columns: list[Json], extra: Json
) -> Json:
    status_schema = _schema_of(status, defaults=False)
    # Without these defaults, Flux takes a resource that nothing has looked at yet as healthy.
    status_schema["properties"]["observedGeneration"]["default"] = -1
    schema = {
        "type": "object",
        "description": about,
        "required": ["spec"],
        "properties": {
            "spec": _schema_of(spec, defaults=True) | {"description": "What is wanted."},
            "status": status_schema | {"description": "What the operator found.", "default": {}},
        },
    }
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        **extra,
        "additionalPrinterColumns": [
            _column("Ready", f"{_READY}.status"),
            _column("Reason", f"{_READY}.reason"),
            *columns,
            _column("Message", f"{_READY}.message", priority=1),
            _column("Age", ".metadata.creationTimestamp", "date"),
        ],
        "schema": {"openAPIV3Schema": schema},
    }
    plural = f"{kind.lower()}s"
    names = {"kind": kind, "plural": plural, "singular": kind.lower(), "shortNames": [short], "categories": ["noemata"]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}"},
        "spec": {"group": GROUP, "scope": "Namespaced", "names": names, "versions": [version]},
    }


def _schema_of(model: type[BaseModel], *, defaults: bool) -> Json:
    """Kubernetes wants a structural schema: no references, no nulls and no titles."""
    root = model.model_json_schema()
    definitions = root.pop("$defs")

    def structural(written: Json) -> Json:
        schema = dict(written)
        if "anyOf" in schema:
            [present] = [choice for choice in schema.pop("anyOf") if choice != {"type": "null"}]
            return structural(present | schema)
        if "$ref" in schema:
            return structural(definitions[schema.pop("$ref").rpartition("/")[2]] | schema)
        schema.pop("title", None)
        default = schema.pop("default", None)
        if defaults and default not in (None, [], {}):
            # A section's own fields carry their defaults.
            schema["default"] = {} if "properties" in schema else _without_blanks(default)
        if "properties" in schema:
            schema["properties"] = {name: structural(field) for name, field in schema["properties"].items()}
        return schema | {key: structural(schema[key]) for key in ("items", "additionalProperties") if key in schema}

    return structural(root)


def _without_blanks(default: object) -> object:
    if isinstance(default, list):
        return [{key: value for key, value in item.items() if value} for item in default]
    return default
