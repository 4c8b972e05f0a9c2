"""Writes a folder's files as a NoemataWorkspace."""

import json
import re
from collections.abc import Mapping

import yaml

from noemata.support.errors import NoemataError, UsageError
from noemata.workspace.names import ROOT, is_rule_file
from noemata.workspace.reading import parse_document
from noemata.workspace.rule_files import as_one_object

# etcd takes 1.5 MiB, and the API server adds about as much again as the files, to track who set each field.
MAX_BYTES = 700_000
# Client-side `kubectl apply` copies the resource into an annotation, and those hold 256 KiB.
CLIENT_SIDE_BYTES = 250_000


class BlockDumper(yaml.SafeDumper):
    """Keeps SQL of several lines readable, and uses no anchors."""

    def ignore_aliases(self, data: object) -> bool:
        return True


def _text(dumper: BlockDumper, text: str) -> yaml.ScalarNode:
    # Kubernetes reads more words as booleans and numbers than PyYAML does, such as `y` and `1e3`.
    ambiguous = re.fullmatch(r"[yYnN]|[-+.0-9][-+._0-9a-fA-FoOxX]*", text)
    style = '"' if re.search("[\x85\u2028\u2029]", text) else "|" if "\n" in text else "'" if ambiguous else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


BlockDumper.add_representer(str, _text)


def kubernetes_name(flag: str, name: str) -> str:
    if len(name) > 253 or not re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*", name):
        raise UsageError(f"{flag}: {name!r} is not a Kubernetes name; use lower-case letters, digits and -")
    return name


def workspace_resource(
    files: Mapping[str, bytes], name: str, deployment: Mapping[str, str], namespace: str | None
) -> dict[str, object]:
    parsed = {path.removeprefix(f"{ROOT}/"): _exact(_content(path, files[path])) for path in sorted(files)}
    resource: dict[str, object] = {
        "apiVersion": "noemata.io/v1alpha1",
        "kind": "NoemataWorkspace",
        "metadata": {"name": name, **({"namespace": namespace} if namespace else {})},
        "spec": {"deploymentRef": dict(deployment), "files": parsed},
    }
    if (size := size_of(resource)) > MAX_BYTES:
        raise NoemataError(
            f"the files take {size} bytes, over the limit of {MAX_BYTES} for one resource; make one for each part of "
            "the workspace, with --folder and --name"
        )
    return resource


def _content(path: str, data: bytes) -> object:
    return as_one_object(data) if is_rule_file(path) else parse_document(path, data)


def _exact(value: object) -> object:
    """Kubernetes rounds a whole number that has no room in an Int64, so such a one goes as text."""
    match value:
        case dict():
            return {name: _exact(item) for name, item in value.items()}
        case list():
            return [_exact(item) for item in value]
        case int() if not -(2**63) <= value < 2**63 and float(str(value)) != value:
            return str(value)
    return value


def size_of(resource: Mapping[str, object]) -> int:
    return len(json.dumps(resource, separators=(",", ":")))


def as_yaml(resource: Mapping[str, object]) -> str:
    return yaml.dump(resource, Dumper=BlockDumper, sort_keys=False, allow_unicode=True, width=120)
