"""Areas sort a store's files by how long they are kept. Every client must classify a path as the tables do."""

import hashlib
import re
from enum import IntEnum

from noemata.sql.quoting import literal


class Area(IntEnum):
    DEFAULT = 0
    # Nothing writes these any more, but a store that holds them lets them expire.
    WORKFLOW_RUNS = 1
    WORKFLOW_STATE = 2


_GLOBS = {
    Area.WORKFLOW_STATE: "**/.shared/workflows/*/*/state*",
    Area.WORKFLOW_RUNS: "**/.shared/workflows/*/*/runs/**",
}
STATE_GLOB = _GLOBS[Area.WORKFLOW_STATE]
# Written so that Python and ClickHouse read them alike.
_WILDCARDS = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", ".": "[.]"}
_PATTERNS = {
    area: "^" + re.sub(r"\*\*/?|\*|\.", lambda found: _WILDCARDS[found[0]], glob) + "$" for area, glob in _GLOBS.items()
}
_COMPILED = {area: re.compile(pattern, re.DOTALL) for area, pattern in _PATTERNS.items()}

AREA_EXPRESSION = "multiIf({}, 0)".format(
    ", ".join(f"match(path, {literal(pattern)}), {area.value}" for area, pattern in _PATTERNS.items())
)
AREAS_HASH = "sha256:" + hashlib.sha256(AREA_EXPRESSION.encode()).hexdigest()


def area_of(path: str) -> Area:
    return next((area for area, pattern in _COMPILED.items() if pattern.fullmatch(path)), Area.DEFAULT)
