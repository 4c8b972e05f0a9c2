"""A workspace's files as JSON objects, each with its local overrides laid over it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from noemata.detectors.threshold import BOUNDS
from noemata.support.jsonfile import JsonFileError, parse_json
from noemata.workspace.draft import FRAME, MAX_FILE_BYTES, ROOT, TEMPLATES, WORKFLOWS, is_local, shared_path
from noemata.workspace.problems import InvalidError, Problem, invalid

# A definition has either of these sets of keys, so an override that gives one drops the other.
_ALTERNATIVES = {"execute": ("use", "with"), "use": ("execute", "with")}


@dataclass(slots=True)
class Document:
    # The shared file's path, whether or not that file exists.
    path: str
    content: dict[str, Any] = field(default_factory=dict)
    # The local file that last set each top-level key.
    overrides: dict[str, str] = field(default_factory=dict)
    # Why one of its files cannot be read, in which case none of it may be used.
    problems: list[Problem] = field(default_factory=list)

    def source_of(self, key: str) -> str:
        return self.overrides.get(key, self.path)


def read_documents(files: Mapping[str, bytes]) -> dict[str, Document]:
    documents: dict[str, Document] = {}
    for path in sorted(files, key=lambda path: (is_local(path), path)):
        if not path.endswith((FRAME, WORKFLOWS, TEMPLATES)):
            continue
        document = documents.setdefault(shared_path(path), Document(shared_path(path)))
        try:
            content = parse_document(path, files[path])
        except InvalidError as error:
            document.problems += error.problems
            continue
        if is_local(path):
            document.overrides |= dict.fromkeys(content, path)
        merge = _merge_frame if path.endswith(FRAME) else _merge_entries
        document.content = merge(document.content, content) if document.content else content
    return documents


def parse_document(path: str, data: bytes) -> dict[str, Any]:
    segments = path.split("/")
    if segments[0] != ROOT or {"", ".", "..", ".shared"} & set(segments) or re.search(r"[#\\\x00-\x1f]", path):
        raise invalid(path, "", f"a path starts with {ROOT}/, and has no #, \\, .., .shared or control character")
    if len(data) > MAX_FILE_BYTES:
        raise invalid(path, "", f"the file is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    try:
        content = parse_json(data, exact=BOUNDS)
        msgspec.json.encode(content)
    except JsonFileError as error:
        raise invalid(path, error.field, str(error)) from None
    except UnicodeEncodeError:
        raise invalid(path, "", "a \\u escape is half of a surrogate pair") from None
    if not isinstance(content, dict):
        raise invalid(path, "", "the file must hold one object, in { }")
    content.pop("$schema", None)
    return content


def _laid_over(base: Any, override: Any) -> Any:
    return base | override if isinstance(base, dict) and isinstance(override, dict) else override


def _merge_entries(base: dict[str, Any], override: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, entry in override.items():
        shared = base.get(key)
        if isinstance(shared, dict) and isinstance(entry, dict):
            dropped = {other for given, others in _ALTERNATIVES.items() if given in entry for other in others}
            shared = {name: value for name, value in shared.items() if name not in dropped}
        merged[key] = _laid_over(shared, entry)
    return merged


def _merge_frame(base: dict[str, Any], override: dict[str, Any]) -> dict[str, Any]:
    merged = base | {key: _laid_over(base.get(key), value) for key, value in override.items()}
    shared, local = base.get("view"), override.get("view")
    if isinstance(shared, dict) and isinstance(local, dict) and "with" in local:
        merged["view"]["with"] = _laid_over(shared.get("with"), local["with"])
    return merged
