"""Finds the frame that a folder or a name leads to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from noemata.workspace.names import FRAME, ROOT, canonical


class AmbiguousRouteError(ValueError):
    pass


@dataclass(frozen=True, slots=True)
class Match:
    path: str
    # What the route's concrete segments give to the frame's {Name} segments.
    params: dict[str, str]


@dataclass(slots=True)
class _Node:
    paths: list[str] = field(default_factory=list)
    literal: dict[str, "_Node"] = field(default_factory=dict)
    dynamic: "_Node | None" = None


def param_of(segment: str) -> str | None:
    return segment[1:-1] if segment.startswith("{") and segment.endswith("}") else None


def route_of(frame: str) -> list[str]:
    return canonical(frame).removesuffix(FRAME).removesuffix("/index").split("/")


def rooted(name: str, folder: str) -> str:
    """A name as a file in `folder` may write it, as a path from `@frames`."""
    segments = folder.split("/") if name.startswith(("./", "../")) else [] if name.split("/")[0] == ROOT else [ROOT]
    for segment in name.split("/"):
        if segment == "..":
            segments = segments[:-1]
        elif segment not in ("", "."):
            segments.append(segment)
    return "/".join(segments)


def meanings(name: str, folder: str, home: str) -> list[str]:
    """As `rooted`. In a team's folder, `home`, a name from the top is looked for there first."""
    path = rooted(name, folder)
    is_from_the_top = bool(home) and f"{folder}/".startswith(home) and not name.startswith(("./", "../"))
    return [home + path.removeprefix(f"{ROOT}/"), path] if is_from_the_top and not path.startswith(home) else [path]


class Routes:
    def __init__(self, frames: Iterable[str]) -> None:
        self._frames = {canonical(path): path for path in frames}
        self._root = _Node()
        for path in sorted(self._frames.values()):
            node = self._root
            for segment in route_of(path):
                if param_of(segment) is None:
                    node = node.literal.setdefault(segment, _Node())
                else:
                    node.dynamic = node = node.dynamic or _Node()
            node.paths.append(path)

    def named(self, name: str) -> Match | None:
        if path := self._frames.get(canonical(name)):
            return Match(path, {})
        return self._match(route_of(name))

    def borrowed_by(self, stem: str) -> Match | None:
        """`stem` is a file's path without its kind. Its own frame comes first, then its folder's nearest."""
        if path := self._frames.get(stem + FRAME):
            return Match(path, {})
        folder = stem.split("/")[:-1]
        return next(filter(None, (self._match(folder[:length]) for length in range(len(folder), 0, -1))), None)

    def _match(self, route: Sequence[str]) -> Match | None:
        paths = _search(self._root, route)
        if not paths:
            return None
        if len(paths) > 1:
            raise AmbiguousRouteError(f"{' and '.join(paths)} have the same route; rename or remove one")
        pairs = zip(map(param_of, route_of(paths[0])), route, strict=True)
        return Match(paths[0], {name: segment for name, segment in pairs if name and param_of(segment) is None})


def _search(node: _Node | None, route: Sequence[str]) -> list[str]:
    if node is None or not route:
        return node.paths if node else []
    return _search(node.literal.get(route[0]), route[1:]) or _search(node.dynamic, route[1:])
