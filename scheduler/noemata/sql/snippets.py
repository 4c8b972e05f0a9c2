"""Users' SQL, checked to be one read-only expression or query that cannot change its own settings."""

from dataclasses import dataclass
from functools import lru_cache

from noemata.sql import functions
from noemata.sql.tokens import SqlError, Token, join, tokenize

MAX_SQL_CHARACTERS = 256 * 1024
MAX_SQL_NESTING = 100
TIME_NAMES = frozenset({"_time_start", "_time_end"})

QUERY_STARTS = ("SELECT", "WITH", "FROM")
_CLOSERS = {"(": ")", "[": "]"}
_NOTHING = Token("symbol", "")
# Functions in whose brackets FROM introduces a value and not a table.
_FROM_A_VALUE = frozenset({"EXTRACT", "TRIM", "LTRIM", "RTRIM", "SUBSTRING", "SUBSTR", "OVERLAY", "OVERLAYUTF8"})
# What may follow a column called Settings, as system.query_log has.
_AFTER_A_COLUMN = frozenset(
    "AND ARRAY AS ASC ASCENDING BETWEEN COLLATE CROSS DESC DESCENDING DIV ELSE END EXCEPT FOR FROM FULL "  # noqa: SIM905
    "GLOBAL GROUP HAVING ILIKE IN INNER INTERSECT IS JOIN LEFT LIKE LIMIT MOD NOT NULLS ON OR ORDER PREWHERE QUALIFY "
    "REGEXP RIGHT THEN UNION USING WHEN WHERE WINDOW WITH".split()
)


@dataclass(frozen=True, slots=True)
class Snippet:
    text: str
    # Every identifier that may be a column, a scalar or a table.
    names: frozenset[str] = frozenset()
    # It has {name:Type} placeholders, still to be filled.
    unbound: bool = False
    # It calls an aggregate or a window function, outside any subquery.
    aggregates: bool = False
    # It could change, or be changed by, other workflows' expressions in the same query.
    entangles: bool = False
    selects_all: bool = False


@lru_cache(maxsize=4096)
def expression(sql: str) -> Snippet:
    return _inspect(_tokens(sql), is_query=False)


@lru_cache(maxsize=1024)
def query(sql: str) -> Snippet:
    tokens = _tokens(sql)
    if len(tokens) > 1 and tokens[-1].text == ";":
        tokens.pop()
    first = next((token for token in tokens if token.text != "("), _NOTHING)
    if first.keyword not in QUERY_STARTS:
        raise SqlError("workflow SQL is read-only: write one query that starts with SELECT or WITH")
    return _inspect(tokens, is_query=True)


def _tokens(sql: str) -> list[Token]:
    if len(sql) > MAX_SQL_CHARACTERS:
        raise SqlError(f"the SQL is longer than the limit of {MAX_SQL_CHARACTERS:,} characters")
    tokens = list(tokenize(sql))
    if not tokens:
        raise SqlError("the SQL is empty")
    return tokens


@dataclass(frozen=True, slots=True)
class _Bracket:
    closer: str
    function: str
    in_query: bool


def _inspect(tokens: list[Token], *, is_query: bool) -> Snippet:
    names: set[str] = set()
    aggregates = entangles = selects_all = False
    stack = [_Bracket("", "", is_query or tokens[0].keyword in ("SELECT", "WITH"))]
    padded = [_NOTHING, _NOTHING, *tokens, _NOTHING, _NOTHING, _NOTHING]
    for position, token in enumerate(tokens):
        second_last, last, _, following, *ahead = padded[position : position + 6]
        inside, name = stack[-1], token.name
        if token.kind == "symbol":
            _follow_brackets(stack, last, token, following)
            selects_all |= token.text == "*" and (last.text in (",", ".") or last.keyword in ("SELECT", "DISTINCT"))
        elif name is None:
            continue
        elif following.text == "(" and token.keyword not in ("AS", "OVER"):
            is_table = last.keyword in ("FROM", "JOIN") and second_last.keyword not in ("ARRAY", "DISTINCT", "FILL")
            # Only a view takes a named argument first.
            is_table &= not (ahead[0].name and ahead[1].text == "=")
            _check_function(name, is_table=is_table and inside.function not in _FROM_A_VALUE)
            aggregates |= not inside.in_query and functions.is_aggregate(name)
            entangles |= not inside.in_query and functions.entangles(name)
        else:
            _check_word(second_last, last, token, following, ahead[0])
            names.add(name)
            if not inside.in_query:
                aggregates |= token.keyword == "OVER"
                entangles |= token.keyword == "OVER" or (token.keyword == "AS" and inside.function != "CAST")
    if len(stack) > 1:
        raise SqlError(f"a bracket is never closed: {stack[-1].closer} is missing")
    if is_query and padded[-5].keyword == "FORMAT" and tokens[-1].name and tokens[-1].keyword not in _AFTER_A_COLUMN:
        raise SqlError("leave out the FORMAT clause: the scheduler chooses the format")
    unbound = any(token.kind == "placeholder" for token in tokens)
    return Snippet(join(tokens), frozenset(names), unbound, aggregates, entangles, selects_all)


def _follow_brackets(stack: list[_Bracket], last: Token, token: Token, following: Token) -> None:
    if token.text in _CLOSERS:
        if len(stack) > MAX_SQL_NESTING:
            raise SqlError(f"brackets are nested deeper than the limit of {MAX_SQL_NESTING}")
        in_query = stack[-1].in_query or following.keyword in QUERY_STARTS
        stack.append(_Bracket(_CLOSERS[token.text], last.keyword, in_query))
    elif token.text in (")", "]") and stack.pop().closer != token.text:
        raise SqlError(f"{token.text} closes a bracket that was not opened")
    elif token.text == ";":
        raise SqlError("write one expression or one query, with no ; in it")
    elif token.text == "," and len(stack) == 1 and not stack[0].in_query:
        raise SqlError("write one expression, not a list of them")


def _check_function(name: str, *, is_table: bool) -> None:
    if functions.reaches_outside(name):
        raise SqlError(f"{name}() reaches outside ClickHouse, which workflow SQL may not; read it through a view")
    if is_table and name.lower() not in functions.READING_TABLE_FUNCTIONS:
        raise SqlError(f"{name}() is not a table function that workflow SQL may call; read it through a view")


def _check_word(second_last: Token, last: Token, token: Token, following: Token, second: Token) -> None:
    if token.keyword == "INTO" and following.keyword == "OUTFILE":
        raise SqlError("workflow SQL is read-only, so it cannot have INTO OUTFILE")
    if token.keyword == "SETTINGS" and _starts_a_clause(second_last, last, following, second):
        raise SqlError('workflow SQL cannot have a SETTINGS clause; a workflow\'s "limits" set its bounds')


def _starts_a_clause(second_last: Token, last: Token, following: Token, second: Token) -> bool:
    """For the word SETTINGS. A setting with no value is set to 1."""
    if following.name is None:
        return False
    if second.text in ("=", "=="):
        return True
    # These two are settings as well as clauses.
    if following.keyword in ("LIMIT", "OFFSET") and (second.text[:1].isdigit() or second.text[:1] in ("(", "{")):
        return False
    if following.keyword in _AFTER_A_COLUMN - {"LIMIT"}:
        return False
    # A name and its alias. A clause cannot stand here, unless the keyword is itself a name, or the dot ends a number.
    after_keyword = (
        last.keyword in ("SELECT", "FROM", "JOIN") and second_last.text != "." and second_last.keyword != "AS"
    )
    after_distinct = (second_last.keyword, last.keyword) == ("SELECT", "DISTINCT")
    return not (after_keyword or after_distinct or last.text == "," or (last.text == "." and second_last.name))
