"""The files of a `NoemataWorkspace`, as the draft that they stand for."""

import json
import re
from collections.abc import Mapping
from typing import Any

import yaml

from noemata.support.jsonfile import MAX_DEPTH
from noemata.workspace.names import ROOT, belongs_to_draft, is_local
from noemata.workspace.problems import Problem
from noemata.workspace.reading import MAX_FILE_BYTES

KIND = "NoemataWorkspace"
PUBLISHED_NAMES = (
    "only *.frame, *.workflows, *.templates and access files are published, as .yaml, .yml or .json, and *.rules.yaml"
)
# Aliases let a few lines stand for any number of values.
MAX_VALUES = 1_000_000


def resource_files(files: Mapping[str, Any], folder: str = "") -> tuple[dict[str, bytes], list[Problem]]:
    """`spec.files` as a draft, and the paths that cannot be in one. `folder` is its team's."""
    draft, problems = {}, []
    for name, content in files.items():
        path = (folder or f"{ROOT}/") + name
        if fault := _fault_of(name):
            problems.append(Problem(path, "", fault))
        else:
            draft[path] = json.dumps(content, sort_keys=True).encode()
    return draft, problems


def read_resources(sources: Mapping[str, bytes]) -> tuple[dict[str, bytes], list[Problem]]:
    """The union of every `NoemataWorkspace` in some YAML files, given by name. Other kinds are passed over."""
    draft: dict[str, bytes] = {}
    problems: list[Problem] = []
    for source, content in sources.items():
        try:
            resources = [item for item in _documents(content) if isinstance(item, dict) and item.get("kind") == KIND]
        except ValueError as error:
            problems.append(Problem(source, "", str(error)))
            continue
        if not resources:
            problems.append(Problem(source, "kind", f"the file holds no {KIND}"))
        for resource in resources:
            spec = resource.get("spec")
            if not isinstance(spec, dict) or not isinstance(spec.get("files"), dict):
                problems.append(Problem(source, "spec.files", f"write each file under its path below {ROOT}/"))
                continue
            files, faults = resource_files(spec["files"])
            problems += faults
            problems += (Problem(path, "", "two workspaces have this path") for path in sorted(files.keys() & draft))
            draft |= files
    return draft, problems


def _fault_of(name: str) -> str | None:
    segments = name.split("/")
    if segments[0] == ROOT:
        return f"write the path without {ROOT}/ before it"
    if is_local(name):
        return "a local file is never published"
    if any(not segment or segment.startswith(".") for segment in segments) or re.search(r"[#\\\x00-\x1f]", name):
        return "a path is relative, no part of it starts with a dot, and it has no #, \\ or control character"
    if not belongs_to_draft(f"{ROOT}/{name}"):
        return PUBLISHED_NAMES
    return None


class _Loader(yaml.SafeLoader):
    """Reads as Kubernetes does: keys and dates are text, and 1e-3 is a number."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f'the key "{key.value}" is repeated', problem_mark=key.start_mark)
            seen.add(key.value if isinstance(key, yaml.ScalarNode) else None)
        mapping = super().construct_mapping(node, deep)
        return {key if isinstance(key, str) else json.dumps(key): value for key, value in mapping.items()}


for _tag in ("timestamp", "binary", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+$"), list("-+0123456789")
)


def _documents(content: bytes) -> list[Any]:
    if len(content) > MAX_FILE_BYTES:
        raise ValueError(f"the file is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    try:
        documents = list(yaml.load_all(content, _Loader))
    except yaml.MarkedYAMLError as error:
        where = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(f"{where}not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise ValueError("the file is not UTF-8 text") from None
    except RecursionError:
        raise ValueError(f"nested deeper than the limit of {MAX_DEPTH} levels") from None
    _check_size(documents)
    lists = (item["items"] for item in documents if isinstance(item, dict) and isinstance(item.get("items"), list))
    return documents + [item for items in lists for item in items]


def _check_size(documents: list[Any]) -> None:
    level, values = documents, 0
    for _ in range(MAX_DEPTH + 4):
        containers = [
            item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
        ]
        values += sum(map(len, containers)) + sum(len(item) // 64 for item in level if isinstance(item, str))
        if values > MAX_VALUES:
            raise ValueError(f"it holds more than the limit of {MAX_VALUES:,} values")
        if any(isinstance(item, set | tuple) for item in level):
            raise ValueError("it holds a YAML set or pairs, which JSON has no form for")
        level = [item for container in containers for item in container]
    if level:
        raise ValueError(f"nested deeper than the limit of {MAX_DEPTH} levels")
