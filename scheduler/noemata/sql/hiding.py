"""Keeps a frame's SQL meaning what it says when a scalar, a step or a CTE takes one of the names in it."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from noemata.sql.quoting import identifier
from noemata.sql.snippets import Snippet
from noemata.sql.tokens import Token, join, tokenize
from noemata.sql.view import SOURCE_ALIAS, View

# Stands before a table's name until the query is sent, because only a connection knows its database.
DATABASE = "{_database:Identifier}"

_NOTHING = Token("symbol", "")
_AFTER_THE_TABLES = frozenset({"WHERE", "PREWHERE", "GROUP", "ORDER", "HAVING", "LIMIT", "SELECT", "ARRAY", "USING"})


def as_columns(snippet: Snippet, names: Collection[str]) -> Snippet:
    """With each of these names standing for the table's own column."""
    if snippet.names.isdisjoint(names):
        return snippet
    tokens = [
        _prefixed(SOURCE_ALIAS, token) if token.name in names and last.text != "." and after.text != "(" else token
        for last, token, after in _with_neighbours(snippet.text)
    ]
    return replace(snippet, text=join(tokens))


def cte_names(query: Snippet) -> set[str]:
    tokens = list(tokenize(query.text))
    return {
        name
        for token, second, third in zip(tokens, tokens[1:], tokens[2:], strict=False)
        if (name := token.name) and second.keyword == "AS" and (third.text == "(" or third.keyword == "MATERIALIZED")
    }


def shielded(view: View, names: Collection[str]) -> View:
    """With each table that has one of these names marked as the database's."""
    if not names:
        return view
    if view.source.text in map(identifier, names):
        source = replace(view.source, text=f"{DATABASE}.{view.source.text}")
    else:
        source = _as_tables(view.source, names)
    names = [name for name in names if name not in view.scalars]
    return replace(
        view,
        source=source,
        filters=tuple(_as_tables(condition, names) for condition in view.filters),
        scalars={name: _as_tables(scalar, names) for name, scalar in view.scalars.items()},
    )


def marked_tables(sql: str) -> set[str]:
    tokens = list(tokenize(sql)) if DATABASE in sql else []
    return {str(table.name) for mark, table in zip(tokens, tokens[2:], strict=False) if mark.text == DATABASE}


def with_database(sql: str, database: str, tables: Collection[str]) -> str:
    """A marked name that is none of the database's `tables` is left to mean a step, a CTE or a column."""
    tokens = list(tokenize(sql))
    for position in reversed([position for position, token in enumerate(tokens) if token.text == DATABASE]):
        mark, _, table = tokens[position : position + 3]
        prefix = f"{identifier(database)}." if table.name in tables else ""
        tokens[position : position + 3] = [table._replace(text=prefix + table.text, gap=mark.gap)]
    return join(tokens)


def _as_tables(snippet: Snippet, names: Collection[str]) -> Snippet:
    if snippet.names.isdisjoint(names):
        return snippet
    hidden = set(names) - cte_names(snippet)
    tokens: list[Token] = []
    # For each open bracket, whether a comma in it is followed by a table.
    listing = [False]
    for last, token, after in _with_neighbours(snippet.text):
        if token.text in ("(", "["):
            listing.append(False)
        elif token.text in (")", "]"):
            listing.pop()
        elif token.keyword == "FROM" or token.keyword in _AFTER_THE_TABLES:
            listing[-1] = token.keyword == "FROM"
        before = tokens[-2].keyword if len(tokens) > 1 else ""
        is_table = (
            (last.keyword in ("FROM", "JOIN", "IN") and before != "ARRAY")
            or (last.text == "," and listing[-1])
            or (before, last.text, after.text) == ("IN", "(", ")")
        )
        marks = is_table and token.name in hidden and after.text not in (".", "(")
        tokens.append(_prefixed(DATABASE, token) if marks else token)
    return replace(snippet, text=join(tokens))


def _prefixed(prefix: str, token: Token) -> Token:
    return token._replace(text=f"{prefix}.{token.text}")


def _with_neighbours(sql: str) -> Iterator[tuple[Token, Token, Token]]:
    tokens = [_NOTHING, *tokenize(sql), _NOTHING]
    return zip(tokens, tokens[1:], tokens[2:], strict=False)
