"""Finds the plain `column = constant` in a filter, which a shared scan can turn into a group key."""

import re
from functools import lru_cache
from typing import NamedTuple

from noemata.sql.snippets import Snippet, expression
from noemata.sql.tokens import Token, join, tokenize

# Matched against one letter a token: n a name, s a string, d digits, c CAST, and symbols as they are.
_OPERAND = r"n(?:\.n)*(?:\[s\])?"
_CONSTANT = r"s|-?d|c\(s,s\)"
_EQUALITIES = [
    re.compile(rf"(?P<operand>{_OPERAND})=(?P<constant>{_CONSTANT})"),
    re.compile(rf"(?P<constant>{_CONSTANT})=(?P<operand>{_OPERAND})"),
]
# ClickHouse turns several equalities into IN, which compares floats by their bits, so that -0 is no longer 0.
_ZERO_OR_NAN = re.compile(r"(CAST\s*\(\s*)?'?[-+ ]*([0.]+(e[-+]?\d+)?|nan)('|$)", re.IGNORECASE)
# Beside any of these, a top-level AND may not be the outermost operator.
_LOOSER_THAN_AND = frozenset({"OR", "BETWEEN", "CASE", "SELECT", "WITH", "AS", "?", "->"})


class Equality(NamedTuple):
    operand: str
    constant: str

    @property
    def text(self) -> str:
        return f"{self.operand} = {self.constant}"


# A scan's equalities, all of which a row must meet.
Choice = tuple[Equality, ...]


@lru_cache(maxsize=4096)
def conjuncts(condition: Snippet) -> tuple[Snippet, ...]:
    """The conditions that are ANDed, or the whole of it where that is not plain to see."""
    parts: list[list[Token]] = [[]]
    depth = 0
    for token in tokenize(condition.text):
        depth += (token.text in ("(", "[")) - (token.text in (")", "]"))
        if not depth and (token.keyword or token.text) in _LOOSER_THAN_AND:
            return (condition,)
        if not depth and token.keyword == "AND":
            parts.append([])
        else:
            parts[-1].append(token)
    return tuple(expression(join(part)) for part in parts) if all(parts) else (condition,)


@lru_cache(maxsize=4096)
def as_equality(condition: Snippet) -> Equality | None:
    tokens = list(tokenize(condition.text))
    letters = "".join(map(_letter, tokens))
    for pattern in _EQUALITIES:
        if found := pattern.fullmatch(letters):
            operand, constant = (join(tokens[slice(*found.span(part))]) for part in ("operand", "constant"))
            return None if _ZERO_OR_NAN.match(constant) else Equality(operand, constant)
    return None


def _letter(token: Token) -> str:
    if token.kind == "symbol":
        return "=" if token.text == "==" else token.text if len(token.text) == 1 else "!"
    if token.kind == "string":
        return "s"
    if token.keyword == "CAST":
        return "c"
    return "n" if token.name else "d" if token.text.isdigit() else "!"
