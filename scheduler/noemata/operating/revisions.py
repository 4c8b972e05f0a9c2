"""What each revision changed, and where a revision's files hold some text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from noemata.publishing.revisions import Revision
from noemata.support.times import format_time

# A file that the operator published is one long line.
EXCERPT_MARGIN = 80


@dataclass(frozen=True, slots=True)
class Changes:
    added: list[str]
    changed: list[str]
    removed: list[str]

    @classmethod
    def between(cls, before: Revision | None, after: Revision) -> "Changes":
        old, new = before.files if before else {}, after.files
        changed = [path for path in new if path in old and old[path] != new[path]]
        return cls(sorted(new.keys() - old.keys()), sorted(changed), sorted(old.keys() - new.keys()))

    def marked(self) -> list[str]:
        kinds = (("+", self.added), ("~", self.changed), ("-", self.removed))
        return [f"{mark} {path}" for mark, paths in kinds for path in paths]


@dataclass(frozen=True, slots=True)
class Entry:
    revision: Revision
    current: bool
    # From the revision that was published before it.
    changes: Changes

    def document(self) -> dict[str, Any]:
        return {
            "revision": self.revision.id,
            "created_at": format_time(self.revision.created_at),
            "current": self.current,
            "files": len(self.revision.files),
            "managed_by": self.revision.managed_by,
            "added": self.changes.added,
            "changed": self.changes.changed,
            "removed": self.changes.removed,
        }


def entries(newest_first: Sequence[Revision], current: Revision | None) -> list[Entry]:
    return [
        Entry(revision, current is not None and revision.id == current.id, Changes.between(before, revision))
        for revision, before in zip(newest_first, [*newest_first[1:], None], strict=False)
    ]


@dataclass(frozen=True, slots=True)
class Hit:
    path: str
    line: int
    text: str


def hits(files: Mapping[str, bytes], text: str) -> Iterator[Hit]:
    wanted = text.lower()
    for path, content in files.items():
        for number, line in enumerate(content.decode("utf-8-sig", "replace").split("\n"), 1):
            line = line.strip()
            if (start := line.lower().find(wanted)) >= 0:
                first, last = max(start - EXCERPT_MARGIN, 0), start + len(text) + EXCERPT_MARGIN
                yield Hit(path, number, "…" * (first > 0) + line[first:last] + "…" * (last < len(line)))
