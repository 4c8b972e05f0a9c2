"""What the pods of schedulers and of Jobs have in common."""

import json
from collections.abc import Collection, Mapping, Sequence

from noemata_operator.children.config import SECRETS_FOLDER, SecretItem, config_document
from noemata_operator.children.naming import CONFIG, CONTAINER, IMAGE, OWNER, Component, Key
from noemata_operator.resources.deployment import DeploymentSpec
from noemata_operator.resources.fields import Json
from noemata_operator.resources.pods import PodSettings, Resources

WORKSPACE = "/var/lib/noemata"
USER = 65532
DEFAULT_RESOURCES = Resources(requests={"cpu": "50m", "memory": "128Mi"})
POD_SECURITY = {"runAsNonRoot": True, "fsGroup": USER, "seccompProfile": {"type": "RuntimeDefault"}}
CONTAINER_SECURITY = {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}
_PASSED_ON = (
    "nodeSelector",
    "affinity",
    "tolerations",
    "topologySpreadConstraints",
    "priorityClassName",
    "serviceAccountName",
    "imagePullSecrets",
    "securityContext",
)


def pod_template(
    key: Key,
    component: Component,
    spec: DeploymentSpec,
    settings: PodSettings,
    *,
    args: Sequence[str],
    variables: Mapping[str, SecretItem],
    files: Collection[SecretItem],
    optional_files: Collection[SecretItem] = (),
    volumes: Mapping[str, tuple[str, Json]],
    container: Json,
    pod: Json,
) -> Json:
    """`volumes` gives a mount path and a source by name. `pod` holds defaults, which the user's settings replace.

    The config travels in an annotation, not in a ConfigMap. It is then a part of the template: a pod that restarts
    during an upgrade keeps the config of its own version, and a change rolls the pods.
    """
    config_file = {"path": "noemata.json", "fieldRef": {"fieldPath": f"metadata.annotations['{CONFIG}']"}}
    mounted: dict[str, tuple[str, Json]] = {
        "config": (WORKSPACE, {"downwardAPI": {"items": [config_file]}}),
        "data": (f"{WORKSPACE}/.data", {"emptyDir": {}}),
        "tmp": ("/tmp", {"emptyDir": {}}),
        **volumes,
    }
    if sources := [_projection(item, optional=item not in files) for item in sorted({*files, *optional_files})]:
        mounted["secrets"] = (SECRETS_FOLDER, {"projected": {"sources": sources}})
    given = settings.document()
    return {
        "metadata": {
            "labels": settings.labels | key.labels(component),
            "annotations": settings.annotations
            | {OWNER: key.name, IMAGE: spec.image, CONFIG: json.dumps(config_document(spec), sort_keys=True)},
        },
        "spec": {
            "automountServiceAccountToken": False,
            # A Service named "noemata" would otherwise set NOEMATA_* variables.
            "enableServiceLinks": False,
            "securityContext": POD_SECURITY,
            **pod,
            **{field: given[field] for field in _PASSED_ON if field in given},
            "volumes": [{"name": f"noemata-{name}", **source} for name, (_, source) in mounted.items()]
            + settings.volumes,
            **({"initContainers": [*map(_sidecar, settings.sidecars)]} if settings.sidecars else {}),
            "containers": [
                {
                    "name": CONTAINER,
                    "image": spec.image,
                    "imagePullPolicy": spec.image_pull_policy,
                    "args": ["--config", f"{WORKSPACE}/noemata.json", *args],
                    "env": [
                        {"name": name, "valueFrom": {"secretKeyRef": {"name": item.name, "key": item.key}}}
                        for name, item in variables.items()
                    ]
                    + given.get("env", []),
                    "resources": (settings.resources or DEFAULT_RESOURCES).document(),
                    "securityContext": CONTAINER_SECURITY,
                    "volumeMounts": [
                        {"name": f"noemata-{name}", "mountPath": path} for name, (path, _) in mounted.items()
                    ]
                    + settings.volume_mounts,
                    **container,
                }
            ],
        },
    }


def _projection(item: SecretItem, *, optional: bool) -> Json:
    source = {"name": item.name, "items": [{"key": item.key, "path": item.file}]}
    return {"secret" if item.kind == "Secret" else "configMap": source | ({"optional": True} if optional else {})}


def _sidecar(container: Json) -> Json:
    return {"securityContext": CONTAINER_SECURITY, **container, "restartPolicy": "Always"}
