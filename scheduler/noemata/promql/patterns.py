"""Regular expressions. Go, ClickHouse and this module all use RE2's syntax, and take linear time."""

import re
from functools import lru_cache
from itertools import takewhile
from typing import Any

import re2

from noemata.promql.errors import PromqlError

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False
_REFERENCE = re.compile(r"\$(?:(\$)|\{(\w+)\}|(\w+))")


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> Any:
    try:
        return re2.compile(pattern, _OPTIONS)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise PromqlError(f"{pattern!r:.200} is not a regular expression: {reason:.200}") from None


def anchored(pattern: str) -> str:
    """As PromQL reads it. Group 1 is the whole text."""
    # Alone too, or "a)|(b" would pass.
    compiled(pattern)
    # ClickHouse first looks for a piece of text that it takes every match to have, and is wrong about patterns such as
    # abcé? and []ab]c. It does not try when the flags mention case.
    return f"(?s-i)^({pattern})$"


def matches(pattern: str, text: str) -> bool:
    return compiled(anchored(pattern)).search(text) is not None


def alternatives(pattern: str) -> list[str] | None:
    """The only texts that match, if the pattern just lists them."""
    return pattern.split("|") if re.fullmatch(r"[\w:|]+", pattern, re.ASCII) else None


def prefix(pattern: str) -> str:
    """What every match starts with."""
    try:
        lowest, highest = compiled(pattern).possiblematchrange(100)
    except re2.error:
        return ""
    return bytes(a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(lowest, highest, strict=False))).decode(
        errors="ignore"
    )


def expansion(template: str, pattern: str) -> list[str | int]:
    """A replacement's pieces: text, and the numbers of groups. As in Go, a group that does not exist is empty."""
    regex = compiled(pattern)
    pieces: list[str | int] = []
    position = 0
    for found in _REFERENCE.finditer(template):
        pieces.append(template[position : found.start()] + (found[1] or ""))
        name, position = found[2] or found[3] or "", found.end()
        number = int(name) if re.fullmatch(r"0|[1-9][0-9]{0,7}", name) else regex.groupindex.get(name)
        if number is not None and number <= regex.groups:
            pieces.append(number)
    return [piece for piece in (*pieces, template[position:]) if piece != ""]
