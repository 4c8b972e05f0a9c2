"""Draws values over time, their bounds and the spans in which they fired, as SVG that needs nothing else.

Text takes the colour of the page around it, so one drawing suits light and dark pages.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from itertools import groupby

from noemata.support.times import DAY, HOUR, MINUTE, SECOND, Millis, format_time, to_datetime

Point = tuple[Millis, float | None]

WIDTH, LEFT, RIGHT, TOP, PLOT_HEIGHT = 960, 64, 24, 14, 220
ROW_HEIGHT = 20
# More lines than this cannot be told apart. Those that fired come first.
MAX_SERIES = 10
MAX_LABEL = 56
LETTER_WIDTH = 7
# Keeps the range between two values finite.
MAX_MAGNITUDE = 1e300
_COLOURS = (
    "#2f7ed8",
    "#e08a00",
    "#1a9e77",
    "#a05ad0",
    "#00a3b8",
    "#c2569a",
    "#7f9a1c",
    "#a0703c",
    "#6670e0",
    "#808a94",
)
_RED = "#e5484d"
_TIME_STEPS = (
    *(count * unit for unit in (SECOND, MINUTE) for count in (1, 2, 5, 10, 15, 30)),
    *(count * HOUR for count in (1, 2, 3, 6, 12)),
    *(count * DAY for count in (1, 2, 7, 14, 30, 90, 365)),
)


@dataclass(frozen=True, slots=True)
class Series:
    """One group. A point with no value, or with one that is not finite, breaks its line."""

    label: str
    points: Sequence[Point] = ()
    # From when to when it fired. The end is None while it still does, and equals the start for a single event.
    firing: Sequence[tuple[Millis, Millis | None]] = ()


@dataclass(frozen=True, slots=True)
class Bound:
    label: str
    value: float


@dataclass(frozen=True, slots=True)
class _Scale:
    low: float
    high: float
    first: float
    last: float

    def __call__(self, value: float) -> float:
        share = (min(max(value, self.low), self.high) - self.low) / (self.high - self.low)
        return round(self.first + share * (self.last - self.first), 1)


def draw_chart(
    series: Sequence[Series], bounds: Sequence[Bound] = (), *, start: Millis, end: Millis, title: str
) -> str:
    """Times are shown in UTC."""
    shown = sorted(series, key=lambda each: not each.firing)[:MAX_SERIES]
    x = _Scale(start, max(end, start + SECOND), LEFT, WIDTH - RIGHT)
    values = [value for each in shown for _, value in each.points if value is not None and _is_drawn(value)]
    parts: list[str] = []
    bottom = TOP
    if values:
        bounds = [bound for bound in bounds if _is_drawn(bound.value)]
        bottom += PLOT_HEIGHT
        parts += _plot(shown, bounds, _ticks([*values, *(bound.value for bound in bounds)]), x, bottom)
    for each, colour in zip(shown, _COLOURS, strict=False):
        if each.firing:
            parts += _firing_row(each, colour, x, bottom + 10)
            bottom += ROW_HEIGHT + 16
    if not parts:
        bottom += 40
        parts.append(_text(WIDTH / 2, bottom - 18, "No values and no events in this range", "middle"))
    parts += _time_axis(x, bottom + 4)
    bottom += 2 * ROW_HEIGHT
    if values:
        columns = min(6, (WIDTH - LEFT) // (min(max(len(each.label) for each in shown), MAX_LABEL) * LETTER_WIDTH + 24))
        parts += _legend(shown, columns, bottom)
        bottom += ROW_HEIGHT * math.ceil(len(shown) / columns)
    if len(series) > len(shown):
        parts.append(_text(LEFT, bottom + 4, f"and {len(series) - len(shown):,} more, not drawn"))
        bottom += ROW_HEIGHT
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom}" role="img" '
        f'aria-label="{_escaped(title)}" font-family="system-ui, sans-serif" font-size="12" fill="currentColor">'
        f"{''.join(parts)}</svg>"
    )


def _is_drawn(value: float | None) -> bool:
    return value is not None and abs(value) < MAX_MAGNITUDE


def _ticks(values: Sequence[float]) -> list[float]:
    low, high = min(values), max(values)
    if 0 < low <= high / 2:
        low = 0
    if high - low <= max(abs(high) * 1e-9, 1 / MAX_MAGNITUDE):
        low, high = (0, 1) if abs(high) <= 1 / MAX_MAGNITUDE else sorted((0, 2 * high))
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(power * factor for factor in (1, 2, 5, 10, 20) if (high - low) / (power * factor) <= 5)
    return [index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _tick_labels(ticks: Sequence[float]) -> list[str]:
    largest = max(abs(ticks[0]), abs(ticks[-1]))
    units = ((1e15, 1, ""), (1e12, 1e12, "T"), (1e9, 1e9, "G"), (1e6, 1e6, "M"), (1e4, 1e3, "k"), (0, 1, ""))
    divisor, suffix = next((divisor, suffix) for least, divisor, suffix in units if largest >= least)
    return [f"{tick / divisor:.10g}{suffix}" if tick else "0" for tick in ticks]


def _plot(
    shown: Sequence[Series], bounds: Sequence[Bound], ticks: list[float], x: _Scale, bottom: int
) -> Iterator[str]:
    y = _Scale(ticks[0], ticks[-1], bottom, TOP)
    bands = "".join(_box(x, span, TOP, PLOT_HEIGHT) for each in shown for span in each.firing)
    yield f'<g fill="{_RED}" opacity=".1">{bands}</g>'
    for tick, label in zip(ticks, _tick_labels(ticks), strict=True):
        yield f'<path d="M{LEFT} {y(tick)}H{x.last}" stroke="currentColor" opacity=".12"/>'
        yield _text(LEFT - 8, y(tick) + 4, label, "end")
    for each, colour in reversed(list(zip(shown, _COLOURS, strict=False))):
        yield (
            f'<path class="series" d="{_line(each.points, x, y)}" fill="none" stroke="{colour}" stroke-width="2" '
            f'stroke-linejoin="round" stroke-linecap="round"><title>{_escaped(each.label)}</title></path>'
        )
    for bound in bounds:
        yield f'<path class="bound" d="M{LEFT} {y(bound.value)}H{x.last}" stroke="{_RED}" stroke-dasharray="6 4"/>'
        yield f'<text x="{LEFT + 4}" y="{y(bound.value) - 4}" fill="{_RED}">{_escaped(bound.label)}</text>'


def _line(points: Sequence[Point], x: _Scale, y: _Scale) -> str:
    path = []
    for drawn, stretch in groupby(points, key=lambda point: _is_drawn(point[1])):
        if drawn:
            spots = []
            # Each column of pixels keeps its extremes, so a long range stays small and loses no spike.
            for _, column in groupby(((x(at), y(value or 0)) for at, value in stretch), key=lambda spot: int(spot[0])):
                inside = list(column)
                spots += sorted({min(inside, key=lambda spot: spot[1]), max(inside, key=lambda spot: spot[1])})
            # The last, empty stroke makes a lone point a dot.
            path.append("M" + "L".join(f"{left} {top}" for left, top in spots) + "h0")
    return "".join(path)


def _firing_row(series: Series, colour: str, x: _Scale, top: int) -> Iterator[str]:
    yield _key(LEFT, top + 11, colour, series.label, limit=2 * MAX_LABEL)
    yield f'<rect x="{LEFT}" y="{top + 16}" width="{x.last - LEFT}" height="10" opacity=".07"/>'
    yield f'<g class="firing" fill="{_RED}">{"".join(_box(x, span, top + 16, 10) for span in series.firing)}</g>'


def _box(x: _Scale, span: tuple[Millis, Millis | None], top: int, height: int) -> str:
    since, until = span
    width = max(round((x.last if until is None else x(until)) - x(since), 1), 2)
    when = format_time(since)
    if until != since:
        when += ", and still firing" if until is None else f" to {format_time(until)}"
    return f'<rect x="{x(since)}" y="{top}" width="{width}" height="{height}"><title>{when}</title></rect>'


def _time_axis(x: _Scale, top: int) -> Iterator[str]:
    length = x.high - x.low
    step = next((step for step in _TIME_STEPS if length / step <= 9), math.ceil(length / 9))
    yield _text(LEFT - 28, top + 16, "UTC", "end")
    for at in range(math.ceil(x.low / step) * step, int(x.high) + 1, step):
        pattern = "%H:%M:%S" if step < MINUTE else "%H:%M" if at % DAY else "%b %d" if step < 30 * DAY else "%Y-%m-%d"
        yield f'<path d="M{x(at)} {top}v4" stroke="currentColor" opacity=".4"/>'
        yield _text(x(at), top + 16, to_datetime(at).strftime(pattern), "middle")


def _legend(shown: Sequence[Series], columns: int, top: int) -> Iterator[str]:
    for index, (each, colour) in enumerate(zip(shown, _COLOURS, strict=False)):
        row, column = divmod(index, columns)
        yield _key(
            LEFT + column * (WIDTH - LEFT) // columns, top + 4 + row * ROW_HEIGHT, colour, each.label, limit=MAX_LABEL
        )


def _key(left: int, baseline: int, colour: str, label: str, *, limit: int) -> str:
    short = label if len(label) <= limit else label[: limit - 1] + "…"
    swatch = f'<circle cx="{left + 4}" cy="{baseline - 4}" r="4" fill="{colour}"/>'
    return f"<g><title>{_escaped(label)}</title>{swatch}{_text(left + 14, baseline, short)}</g>"


def _text(left: float, baseline: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{left}" y="{baseline}" text-anchor="{anchor}" opacity=".75">{_escaped(text)}</text>'


def _escaped(text: str) -> str:
    """XML has no way to write most control characters."""
    return escape(re.sub(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text))
