"""Plain columns, which read the same on a terminal, in a pipe and in a ticket."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from noemata.cli.common import printable
from noemata.support import times

# One long cell must not push a whole column off the screen.
MAX_PADDING = 64


def one_line(text: str) -> str:
    """Users' text, which can then neither drive a terminal nor pass for a line of ours."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def column_lines(rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [[one_line("-" if cell is None else str(cell)) for cell in row] for row in rows]
    widths = [min(max(map(cell_len, column)), MAX_PADDING) for column in zip(*cells, strict=True)]
    return [
        "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in cells
    ]


def print_columns(rows: Iterable[Sequence[object]]) -> None:
    for line in column_lines(rows):
        print(line)


def rough_duration(duration: times.Millis) -> str:
    unit = next(
        (unit for limit, unit in ((times.DAY, times.HOUR), (times.HOUR, times.MINUTE)) if duration >= limit), None
    )
    return times.format_duration(duration - duration % (unit or times.SECOND))


def from_now(instant: times.Millis | None) -> str | None:
    if instant is None:
        return None
    gap = instant - times.now()
    return f"in {rough_duration(gap)}" if gap > 0 else f"{rough_duration(-gap)} ago"
