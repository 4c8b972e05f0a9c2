"""The refs that a definition's `renamed_from` names."""

import unicodedata
from collections.abc import Sequence
from typing import Any

from noemata.workspace.names import ROOT, WORKFLOWS, canonical, shared_path
from noemata.workspace.routes import meanings

MAX_OLD_NAMES = 8


def old_ref(name: str, ref: str, home: str = "") -> str:
    """`name` is an id in the same file, a ref, or the path of a file in which the workflow had the same id."""
    own_path, _, own_id = ref.partition("#")
    name = unicodedata.normalize("NFC", name.strip())
    path, has_both, key = name.partition("#")
    if not has_both:
        path, key = (name, own_id) if canonical(name).endswith(WORKFLOWS) else (own_path, name)
    elif not path:
        path = own_path
    path = shared_path(canonical(meanings(path, own_path.rpartition("/")[0], home)[0]))
    if not (key and path.endswith(WORKFLOWS)) or "/" in key:
        raise ValueError(f"{name!r} is not an id or a ref; write errors, or {ROOT}/shop/checks.workflows.yaml#errors")
    return f"{path}#{key}"


def check_old_name(name: str) -> str:
    old_ref(name, f"{ROOT}/index{WORKFLOWS}#id")
    return name


def old_refs(written: Any, ref: str, home: str = "") -> Sequence[str]:
    """Those that can be read, because a definition with a fault in it must not cost the old one its open alerts."""
    names = written.get("renamed_from") if isinstance(written, dict) else None
    refs = []
    for name in names[:MAX_OLD_NAMES] if isinstance(names, list) else [names]:
        try:
            refs.append(old_ref(name, ref, home) if isinstance(name, str) else ref)
        except ValueError:
            continue
    return [old for old in dict.fromkeys(refs) if old != ref]
