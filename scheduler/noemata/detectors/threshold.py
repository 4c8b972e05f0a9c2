"""Fires for each group whose value passes a bound."""

import operator
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from functools import partial
from typing import Any, Literal, Self

import msgspec
from pydantic import Field, model_validator

from noemata.alerts.lifecycle import ActiveAlerts, LifeCycle
from noemata.detectors.base import Detector, DetectorSpec, Folded, Number, Reading, Verdict, as_number
from noemata.detectors.fields import Binder, Bound, Expression, Name, Span
from noemata.sql.scan import GroupKey, Groups, Read
from noemata.sql.view import View
from noemata.support.times import DAY, Duration, Millis

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "above": operator.gt,
    "at_least": operator.ge,
    "below": operator.lt,
    "at_most": operator.le,
}
BOUNDS = frozenset({*COMPARISONS, "recover_at"})


def _compare(comparison: Callable[[Any, Any], bool], value: Number, bound: Number) -> bool:
    """Beside a Decimal, a float counts as it is written: 0.1 is not the binary number just above it."""
    if type(value) is Decimal or type(bound) is Decimal:
        return comparison(Decimal(str(value)), Decimal(str(bound)))
    return comparison(value, bound)


class ThresholdSpec(DetectorSpec):
    value: Expression
    """An aggregate over the window's rows."""
    above: Bound | None = None
    at_least: Bound | None = None
    below: Bound | None = None
    at_most: Bound | None = None
    window: Span | None = None
    """The default is the frame's `default_timerange`, else 15m."""
    select: dict[Name, Expression] = Field(default_factory=dict)
    """More aggregates, for the templates."""
    hold: Duration = Field(default=0, alias="for")
    """How long a breach must last before it fires."""
    keep_firing_for: Duration = 0
    """How long an alert must be healthy before it resolves."""
    having: Expression | None = None
    """An aggregate condition that a group must meet to become pending or to fire."""
    recover_at: Bound | None = None
    """A firing alert stays in breach until its value no longer passes this bound either."""
    no_data: Literal["resolve", "keep", "fire"] = "resolve"
    """What NULL, NaN, or a pending or firing group with no rows, counts as."""
    forget_after: Span = 7 * DAY
    """Under `no_data` of `keep` or `fire`, a group that has had no rows for this long is forgotten."""

    @property
    def bounds(self) -> list[tuple[str, Number]]:
        return [(name, getattr(self, name)) for name in COMPARISONS if getattr(self, name) is not None]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len(self.bounds) != 1:
            raise ValueError('give exactly one of "above", "at_least", "below" and "at_most"')
        [(name, bound)] = self.bounds
        if self.recover_at not in (None, bound) and _compare(COMPARISONS[name], self.recover_at or 0, bound):
            raise ValueError(f'"recover_at" must be on the healthy side of "{name}"')
        for taken in sorted(self.select.keys() & {"value", "bound", *self.group_by}):
            raise ValueError(f'"select" cannot use the name "{taken}", which templates already have')
        return self

    def build(self, view: View, binder: Binder) -> "Threshold":
        return Threshold(self, view, binder)


class Threshold(Detector[ActiveAlerts]):
    decoder = msgspec.json.Decoder(ActiveAlerts)
    reads_empty = True

    def __init__(self, spec: ThresholdSpec, view: View, binder: Binder) -> None:
        self.spec = spec
        self.window = spec.window or view.default_timerange
        [(comparison, bound)] = spec.bounds
        # So that a template shows 5, as it was written, and not 5.0.
        self._bound = int(bound) if isinstance(bound, float) and bound.is_integer() else bound
        self._passes = partial(_compare, COMPARISONS[comparison])
        self._recovery = self._bound if spec.recover_at is None else spec.recover_at
        self._life = LifeCycle(spec.hold, spec.keep_firing_for)
        self.detail_names = sorted(spec.select)
        values = [binder.expression("value", spec.value)]
        values += (binder.expression(f"select.{name}", spec.select[name]) for name in self.detail_names)
        if spec.having:
            values.append(binder.expression("having", spec.having))
        self.scan = spec.scan(view, binder, values)

    def next_read(self, memory: ActiveAlerts | None, end: Millis) -> tuple[ActiveAlerts, Read]:
        return memory or {}, Read(self.scan, end - self.window, end)

    def fold(self, memory: ActiveAlerts, read: Read, groups: Groups, end: Millis) -> Folded[ActiveAlerts]:
        if self.downtime.gap:
            self._life.skip(memory, self.downtime.gap, end)
        in_outage = self.downtime.overlaps(read.start, read.end)
        passes, bound, guarded = self._passes, self._bound, self.spec.having is not None
        readings = []
        unseen = dict(memory)
        for key, row in zip(groups.keys, zip(*groups.columns, strict=True), strict=True):
            value = row[0]
            if (type(value) is not float and type(value) is not int) or value != value:
                value = as_number("value", value)
            verdict: Verdict = "ok"
            alert = unseen.pop(key, None)
            # Most groups are healthy, and stay so.
            if alert or value is None or passes(value, bound):
                # With no rows there is nothing for `having` to judge, so `no_data` decides alone.
                allowed = not guarded or bool(row[-1]) or (read.empty and value is None)
                breached = self._breached(value, firing=bool(alert and alert.firing), allowed=allowed)
                if in_outage and not breached and (value is None or read.empty):
                    breached = value = None
                if alert:
                    alert.absent_since = None
                verdict = self._life.advance(memory, key, breached, end) or ("no_data" if value is None else "ok")
            readings.append(Reading(key, verdict, value, bound, row))
        readings += (Reading(key, self._absent(memory, key, in_outage, end), None, bound) for key in unseen)
        self.check_size(len(memory))
        return Folded(memory, readings=readings)

    def known_keys(self, memory: ActiveAlerts) -> Collection[GroupKey]:
        return memory

    def is_blank(self, memory: ActiveAlerts) -> bool:
        return not memory

    def details(self, reading: Reading) -> Mapping[str, Any]:
        selected = reading.row[1:] if reading.row else [None] * len(self.detail_names)
        return dict(zip(self.detail_names, selected, strict=False))

    def _breached(self, value: Number | None, *, firing: bool, allowed: bool) -> bool | None:
        if value is not None:
            breached = self._passes(value, self._recovery if firing else self._bound)
        elif self.spec.no_data == "keep":
            return None
        else:
            breached = self.spec.no_data == "fire"
        return breached and (firing or allowed)

    def _absent(self, memory: ActiveAlerts, key: GroupKey, in_outage: bool, end: Millis) -> Verdict:
        """For an active alert whose group has no rows."""
        alert = memory[key]
        if self.spec.no_data != "resolve" and not in_outage:
            if alert.absent_since is None:
                alert.absent_since = end
            if end - alert.absent_since >= self.spec.forget_after:
                del memory[key]
                return "forgotten"
        breached = self._breached(None, firing=alert.firing, allowed=True)
        return self._life.advance(memory, key, None if in_outage and not breached else breached, end) or "no_data"
