"""The Jobs that check and upgrade the schema, that publish workspaces, and that resolve a deleted deployment's alerts.

Each kind has one fixed name, so the API server itself lets only one exist at a time.
"""

import base64
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Literal

from noemata_operator.children.config import connection_files, scheduler_files, secret_variables, team_files
from noemata_operator.children.naming import ATTEMPT, INPUTS, MODE, Component, Key, Owner
from noemata_operator.children.pods import pod_template
from noemata_operator.children.schedulers import data_volume
from noemata_operator.resources.deployment import DeploymentSpec
from noemata_operator.resources.fields import Json

# `restore` is an upgrade by the active release, for a store that was lost while a newer spec cannot run.
Mode = Literal["check", "upgrade", "restore", "publish"]

DEADLINE_SECONDS: dict[Mode, int] = {"check": 300, "upgrade": 900, "restore": 900, "publish": 300}
RESOLVE_SECONDS = 600
REPORT_FILE = "/dev/termination-log"
BUNDLE_FOLDER = "/etc/noemata/workspaces"
# A ConfigMap holds 1 MiB.
PART_BYTES = 900_000
_INHERITED = ("imagePullSecrets", "nodeSelector", "tolerations")


def schema_job(owner: Owner, spec: DeploymentSpec, mode: Mode, *, inputs: str, attempt: str) -> Json:
    verb = "check" if mode == "check" else "upgrade"
    args = ["schema", verb, "--report", REPORT_FILE, "--deployment", str(owner.key)]
    return _job(owner, "schema", spec, mode, args, {INPUTS: inputs, ATTEMPT: attempt}, {})


def publish_job(owner: Owner, spec: DeploymentSpec, parts: Sequence[Json], *, attempt: str) -> Json:
    bundle = {"projected": {"sources": [{"configMap": {"name": part["metadata"]["name"]}} for part in parts]}}
    args = ["publish_workspaces", BUNDLE_FOLDER, "--report", REPORT_FILE]
    return _job(owner, "publish", spec, "publish", args, {ATTEMPT: attempt}, {"workspaces": (BUNDLE_FOLDER, bundle)})


def resolve_job(key: Key, spec: DeploymentSpec) -> Json:
    """Its deployment is gone, so it has no owner, and removes itself. It reaches destinations as a scheduler did."""
    template = pod_template(
        key,
        "resolve",
        spec,
        spec.scheduler_pods,
        args=["resolve_all"],
        variables=secret_variables(spec),
        files=scheduler_files(spec),
        volumes=data_volume(key, spec),
        container={},
        pod={"restartPolicy": "Never", "terminationGracePeriodSeconds": 5},
    )
    limits = {"backoffLimit": 1, "activeDeadlineSeconds": RESOLVE_SECONDS, "ttlSecondsAfterFinished": RESOLVE_SECONDS}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": key.child("resolve"), "namespace": key.namespace, "labels": key.labels("resolve")},
        "spec": {**limits, "template": template},
    }


def bundle_parts(owner: Owner, bundle: bytes) -> list[Json]:
    return [
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": owner.metadata("publish", f"publish-{number}"),
            "binaryData": {f"part-{number:04}": base64.b64encode(bundle[start : start + PART_BYTES]).decode()},
        }
        for number, start in zip(count(), range(0, len(bundle), PART_BYTES))
    ]


def _job(
    owner: Owner,
    component: Component,
    spec: DeploymentSpec,
    mode: Mode,
    args: Sequence[str],
    annotations: Mapping[str, str],
    volumes: Mapping[str, tuple[str, Json]],
) -> Json:
    metadata = owner.metadata(component)
    metadata["annotations"] |= {MODE: mode, **annotations}
    of_schedulers = spec.scheduler_pods.document()
    inherited = {name: of_schedulers[name] for name in _INHERITED if name in of_schedulers}
    template = pod_template(
        owner.key,
        component,
        spec,
        spec.job_pods,
        args=args,
        variables=secret_variables(spec, admin=component == "schema"),
        files=connection_files(spec),
        optional_files=team_files(spec) if component == "publish" else (),
        volumes=volumes,
        container={},
        pod={"restartPolicy": "Never", "terminationGracePeriodSeconds": 5, **inherited},
    )
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        # The operator does the retrying, with a fresh look at the world each time.
        "spec": {"backoffLimit": 0, "activeDeadlineSeconds": DEADLINE_SECONDS[mode], "template": template},
    }
