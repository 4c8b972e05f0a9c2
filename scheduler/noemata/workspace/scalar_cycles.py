"""Finds scalars that are defined by each other.

ClickHouse fails on them, or, if one is named like a column, gives values that depend on the order of the outputs.
"""

import re
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from noemata.sql.snippets import Snippet
from noemata.sql.tokens import Token, tokenize

MAX_NAMES_SHOWN = 10
_NOTHING = Token("symbol", "")
_TIME_UNIT = re.compile(r"((NANO|MICRO|MILLI)?SECOND|MINUTE|HOUR|DAY|WEEK|MONTH|QUARTER|YEAR)S?")
_KEYWORDS = frozenset("AND BETWEEN CASE DISTINCT ELSE END FROM IN INTERVAL IS LIKE NOT NULL OR THEN WHEN".split())  # noqa: SIM905


def cycle_in(scalars: Mapping[str, Snippet]) -> str | None:
    """A message about one cycle. In its own expression a scalar's name is the column's, which is no cycle."""
    mentions = {name: (scalar.names & scalars.keys()) - {name} for name, scalar in scalars.items()}
    if not _cycle(mentions):
        return None
    cycle = _cycle({name: others.intersection(_values_in(scalars[name])) for name, others in mentions.items()})
    if not cycle:
        return None
    shown = cycle if len(cycle) <= MAX_NAMES_SHOWN else [*cycle[: MAX_NAMES_SHOWN - 1], "…", cycle[-1]]
    return f"scalars use each other in a cycle: {' > '.join(shown)}; to mean a column, write _source.{cycle[0]}"


def _cycle(uses: Mapping[str, frozenset[str]]) -> list[str]:
    try:
        TopologicalSorter({name: sorted(uses[name]) for name in sorted(uses)}).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


def _values_in(scalar: Snippet) -> Iterator[str]:
    """The names that can only be a scalar or a column. A doubtful one is left for ClickHouse to refuse."""
    tokens = list(tokenize(scalar.text))
    keywords = {token.keyword for token in tokens}
    if "SELECT" in keywords:
        return
    has_units = not keywords.isdisjoint({"INTERVAL", "EXTRACT", "DATEDIFF", "DATE_DIFF", "DATEADD", "DATE_ADD"})
    lambda_params = set(_lambda_params(tokens))
    for last, token, following in zip([_NOTHING, *tokens], tokens, [*tokens[1:], _NOTHING], strict=False):
        qualified = last.text in (".", "::") or last.keyword == "AS" or following.text in (".", "(")
        keyword = token.keyword in _KEYWORDS or (has_units and _TIME_UNIT.fullmatch(token.keyword))
        if token.name and not qualified and not keyword and token.name not in lambda_params:
            yield token.name


def _lambda_params(tokens: list[Token]) -> Iterator[str]:
    names: list[str] = []
    for token in tokens:
        if token.name:
            names.append(token.name)
        elif token.text not in (",", ")"):
            yield from names if token.text == "->" else ()
            names = []
