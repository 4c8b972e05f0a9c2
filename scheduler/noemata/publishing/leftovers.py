"""Keeps the files of a deleted workspace whose loss would silently change what another's workflows mean."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from noemata.workspace.access import is_access_file
from noemata.workspace.names import WORKFLOWS, canonical, is_kind, is_rule_file
from noemata.workspace.rule_files import as_one_object
from noemata.workspace.teams import Teams
from noemata.workspace.workflow import Workflow

_Object = dict[str, Any]
# Takes a group and one of its rules.
_RuleTest = Callable[[_Object, _Object], bool]


def still_needed(left: Mapping[str, bytes], workflows: Iterable[Workflow], paths: Collection[str]) -> dict[str, bytes]:
    """`workflows` and `paths` are those that stay.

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


def without_alerts(files: Mapping[str, bytes]) -> dict[str, bytes]:
    return {
        path: _without(content, lambda _, rule: not rule.get("record")) if is_rule_file(path) else content
        for path, content in files.items()
    }


def beside(
    left: Mapping[str, bytes], files: Mapping[str, bytes], before: Mapping[str, bytes], teams: Teams
) -> dict[str, bytes]:
    """What `files` do not replace. `before` are the files that they follow."""
    taken = {canonical(path) for path in files} if left else set()
    kept = {path: content for path, content in left.items() if canonical(path) not in taken}
    for path in filter(is_rule_file, kept):
        homes = "", teams.folder_of(path)
        seen = {other: files[other] for other in files if is_rule_file(other) and teams.folder_of(other) in homes}
        kept[path] = _without(kept[path], _is_replaced_by(seen, before))
    return kept


def _is_replaced_by(files: Mapping[str, bytes], before: Mapping[str, bytes]) -> _RuleTest:
    """A rule of the same name that was there all along records other series, unless it is a copy."""
    copies: list[tuple[str, Any]] = []
    added: set[str] = set()
    for path, content in files.items():
        recorded = _recorded(content)
        copies += recorded
        added |= {series for series, _ in recorded} - {series for series, _ in _recorded(before.get(path, b"{}"))}
    return lambda group, rule: (series := _series(group, rule)) in added or (series, rule.get("expr")) in copies


def _series(group: _Object, rule: _Object) -> str:
    return json.dumps([rule.get("record"), group.get("labels") or {}, rule.get("labels") or {}], sort_keys=True)


# Each trial of a change asks again, about nearly the same files.
@lru_cache(maxsize=4096)
def _recorded(content: bytes) -> Sequence[tuple[str, Any]]:
    return [
        (_series(group, rule), rule.get("expr"))
        for group in _groups(_parsed(content))
        for rule in group["rules"]
        if isinstance(rule, dict) and rule.get("record")
    ]


def _without(content: bytes, unwanted: _RuleTest) -> bytes:
    document, has_changed = _parsed(content), False
    for group in _groups(document):
        rules = [rule for rule in group["rules"] if not (isinstance(rule, dict) and unwanted(group, rule))]
        has_changed, group["rules"] = has_changed or rules != group["rules"], rules
    return json.dumps(document, sort_keys=True).encode() if has_changed else content


def _parsed(content: bytes) -> Any:
    """None for a file that cannot be read, which the catalog reports."""
    with suppress(ValueError):
        return as_one_object(content)


def _groups(value: Any) -> Iterator[_Object]:
    if isinstance(value, dict) and isinstance(value.get("rules"), list):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _groups(item)


def file_is_gone(path: str) -> str:
    mend = "add a file at that path"
    if is_rule_file(path):
        mend += ", add a rule that records the same name and labels"
    return f"{path}: its workspace is gone, and it stays published only for these workflows; {mend}, or stop using it"
