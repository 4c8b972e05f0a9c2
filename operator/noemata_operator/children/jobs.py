"""The Jobs that check and upgrade the schema, and that publish workspaces.

Each kind has one fixed name, so the API server itself lets only one exist at a time.
"""

import base64
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Literal

from noemata_operator.children.config import connection_files, secret_variables
from noemata_operator.children.naming import ATTEMPT, INPUTS, MODE, Component, Owner
from noemata_operator.children.pods import pod_template
from noemata_operator.resources.deployment import DeploymentSpec
from noemata_operator.resources.fields import Json

# `restore` is an upgrade by the active release, for a store that was lost while a newer spec cannot run.
Mode = Literal["check", "upgrade", "restore", "publish"]

DEADLINE_SECONDS: dict[Mode, int] = {"check": 300, "upgrade": 900, "restore": 900, "publish": 300}
REPORT_FILE = "/dev/termination-log"
BUNDLE_FOLDER = "/etc/noemata/workspaces"
# A ConfigMap holds 1 MiB.
PART_BYTES = 900_000


def schema_job(owner: Owner, spec: DeploymentSpec, mode: Mode, *, inputs: str, attempt: str) -> Json:
    verb = "check" if mode == "check" else "upgrade"
    args = ["schema", verb, "--report", REPORT_FILE, "--deployment", str(owner.key)]
    return _job(owner, "schema", spec, mode, args, {INPUTS: inputs, ATTEMPT: attempt}, {})


def publish_job(owner: Owner, spec: DeploymentSpec, parts: Sequence[Json], *, attempt: str) -> Json:
    bundle = {"projected": {"sources": [{"configMap": {"name": part["metadata"]["name"]}} for part in parts]}}
    args = ["publish_workspaces", BUNDLE_FOLDER, "--report", REPORT_FILE]
    return _job(owner, "publish", spec, "publish", args, {ATTEMPT: attempt}, {"workspaces": (BUNDLE_FOLDER, bundle)})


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
    pull_secrets = [secret.document() for secret in spec.scheduler_pods.image_pull_secrets]
    template = pod_template(
        owner.key,
        component,
        spec,
        spec.job_pods,
        args=args,
        variables=secret_variables(spec, admin=component == "schema"),
        files=connection_files(spec),
        volumes=volumes,
        container={},
        pod={"restartPolicy": "Never", "terminationGracePeriodSeconds": 5, "imagePullSecrets": pull_secrets},
    )
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        # The operator does the retrying, with a fresh look at the world each time.
        "spec": {"backoffLimit": 0, "activeDeadlineSeconds": DEADLINE_SECONDS[mode], "template": template},
    }
