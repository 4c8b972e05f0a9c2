"""One table of a frame, with everything inherited merged in and every param filled."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from noemata.sql.quoting import identifier
from noemata.sql.snippets import Snippet, expression
from noemata.support.times import MINUTE, Millis

DEFAULT_TIMERANGE = 15 * MINUTE
SOURCE_ALIAS = "_source"


def source_column(name: str) -> Snippet:
    """The table's own column, even when a scalar has taken its name."""
    return Snippet(f"{SOURCE_ALIAS}.{identifier(name)}")


@dataclass(frozen=True, slots=True)
class View:
    # A quoted table name, or a query in brackets.
    source: Snippet
    timestamp: Snippet | None = None
    auto_scope: bool = True
    filters: tuple[Snippet, ...] = ()
    scalars: Mapping[str, Snippet] = field(default_factory=dict)
    default_timerange: Millis = DEFAULT_TIMERANGE
    max_staleness: Millis | None = None

    @property
    def scope(self) -> Snippet | None:
        """What the window filters, if anything."""
        return self.timestamp if self.auto_scope else None

    def scalars_in(self, snippets: Iterable[Snippet]) -> dict[str, Snippet]:
        """The scalars that these use, directly or through others, sorted by name."""
        used: dict[str, Snippet] = {}
        waiting = list(snippets)
        while waiting:
            for name in waiting.pop().names:
                if name in self.scalars and name not in used:
                    used[name] = self.scalars[name]
                    waiting.append(used[name])
        return dict(sorted(used.items()))

    def is_row_level(self, name: str) -> bool:
        return not any(scalar.aggregates for scalar in self.scalars_in([expression(identifier(name))]).values())
