"""Keeps the files of a deleted workspace whose loss would silently change what another's workflows mean."""

import json
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from noemata.workspace.access import is_access_file
from noemata.workspace.names import WORKFLOWS, canonical, is_kind, is_rule_file
from noemata.workspace.rule_files import as_one_object
from noemata.workspace.teams import Teams
from noemata.workspace.workflow import Workflow


def still_needed(left: Mapping[str, bytes], workflows: Iterable[Workflow], paths: Collection[str]) -> dict[str, bytes]:
    """`workflows` and `paths` are those of the workspaces that stay.

    A workflow could otherwise use a higher frame or template, or find no recorded series, and a folder could be open.
    """
    if not left:
        return {}
    used = {path for workflow in workflows for path in workflow.uses}
    guarded = [path for path in paths if is_kind(path, WORKFLOWS) or is_rule_file(path)]

    def guards(path: str) -> bool:
        folder = path.rpartition("/")[0] + "/"
        return is_access_file(path) and any(other.startswith(folder) for other in guarded)

    return {path: content for path, content in left.items() if path in used or guards(path)}


def beside(left: Mapping[str, bytes], files: Mapping[str, bytes], teams: Teams) -> dict[str, bytes]:
    """What these files do not replace. Of a rule file, that is the recording rules whose names they lack."""
    taken = {canonical(path) for path in files} if left else set()
    kept = {path: content for path, content in left.items() if canonical(path) not in taken}
    for path in filter(is_rule_file, kept):
        homes = "", teams.folder_of(path)
        seen = (other for other in files if is_rule_file(other) and teams.folder_of(other) in homes)
        # A file that cannot be read is reported by the catalog.
        with suppress(ValueError):
            recorded = {name for other in seen for name in _recorded(as_one_object(files[other]))}
            kept[path] = json.dumps(_only_recordings(as_one_object(kept[path]), recorded), sort_keys=True).encode()
    return kept


def _recorded(value: Any) -> Iterable[str]:
    if isinstance(value, dict) and isinstance(value.get("record"), str):
        return [value["record"]]
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [name for item in items for name in _recorded(item)]


def _only_recordings(value: Any, but: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {key: _only_recordings(item, but) for key, item in value.items()}
    if isinstance(value, list):
        unwanted = [
            item for item in value if isinstance(item, dict) and (item.get("alert") or str(item.get("record")) in but)
        ]
        return [_only_recordings(item, but) for item in value if item not in unwanted]
    return value


def file_is_gone(path: str) -> str:
    mend = "record its series in another file" if is_rule_file(path) else "add a file at that path"
    return f"{path}: its workspace is gone, and it stays published only for these workflows; {mend}, or stop using it"
