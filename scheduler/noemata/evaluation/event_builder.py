"""Turns verdicts and rows into events."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from math import isfinite
from operator import attrgetter
from typing import Any

import msgspec

from noemata.alerts.events import Event, Kind, Reason, Severity, resolution
from noemata.detectors import text
from noemata.detectors.base import NOT_FINITE, Presentation, Reading
from noemata.evaluation.state import StepState
from noemata.queries.ports import Rows
from noemata.sql.scan import GroupKey, fingerprint
from noemata.support.errors import NoemataError
from noemata.support.jsonfile import did_you_mean
from noemata.support.times import MINUTE, Millis, format_time
from noemata.workspace.plan import DetectorStep, EmitStep, PlannedStep
from noemata.workspace.workflow import Workflow

# Alertmanager is told about an open alert once a minute, so its text need be no fresher.
REFRESH_INTERVAL = MINUTE
MAX_TEMPLATE_ERRORS = 20
REHEARSED_ROWS = 100
BUILT_IN_NAMES = ("value", "bound", "previous", "severity", "time", "title", "workflow", "group", "params")

_NOTABLE = frozenset({"firing", "appeared", "changed"})
_BY_KEY = attrgetter("key")
_REASONS: dict[str, Reason] = {"no_data": "no_data", "forgotten": "forgotten"}


def group_of(names: Sequence[str], key: GroupKey) -> dict[str, Any]:
    return dict(zip(names, msgspec.json.decode(key), strict=True))


def storable(value: Any) -> Any:
    """JSON has no infinity, so it is written as ClickHouse writes it."""
    return str(value) if isinstance(value, float) and not isfinite(value) else value


class EventBuilder:
    """Gathers one occurrence's events."""

    def __init__(self, workflow: Workflow, params: Mapping[str, Any], given: Mapping[str, str], end: Millis) -> None:
        self._workflow, self._params, self._given, self._end = workflow, params, given, end
        self.state_id = ""
        self.events: list[Event] = []
        # As (field, message), in order and without repeats.
        self.template_errors: dict[tuple[str, str], None] = {}

    def reconcile(self, step: DetectorStep, state: StepState, readings: Sequence[Reading]) -> None:
        """Makes the step's open alerts those whose verdict is `firing`, with an event for each difference."""
        closed, alerts = dict(state.alerts), {}
        refresh = abs(self._end - state.refreshed) >= REFRESH_INTERVAL
        # In order, so that the same rows always give the same events.
        notable = sorted(
            (reading for reading in readings if reading.verdict in _NOTABLE or (closed and reading.instance in closed)),
            key=_BY_KEY,
        )
        for reading in notable:
            verdict, instance = reading.verdict, reading.instance
            if instance in alerts:
                continue
            if verdict == "firing":
                alert = closed.pop(instance, None)
                if alert is None:
                    alert = self._detected(step, reading, "firing")
                elif refresh:
                    alert = self._updated(step, reading, alert)
                alerts[instance] = alert
            elif verdict == "appeared" or verdict == "changed":
                self._detected(step, reading, verdict)
            elif alert := closed.pop(instance, None):
                resolved = resolution(alert, _REASONS.get(verdict, "recovered"), state_id=self.state_id, at=self._end)
                self.events.append(self._updated(step, reading, resolved))
        self.events += self.removals(closed.values())
        state.alerts = alerts
        if refresh:
            state.refreshed = self._end

    def removals(self, alerts: Iterable[Event]) -> list[Event]:
        return [resolution(alert, "removed", state_id=self.state_id, at=self._end) for alert in alerts]

    def emit(self, step: EmitStep, rows: Rows) -> None:
        for name in step.spec.key:
            if name not in rows.names:
                raise NoemataError(
                    f'the step "{step.spec.source}" has no column "{name}"{did_you_mean(name, rows.names)}'
                )
        repeats: Counter[str] = Counter()
        for values in rows.values:
            row = dict(zip(rows.names, values, strict=True))
            # Equal rows are still separate findings.
            content = fingerprint(row)
            repeats[content] += 1
            group = {name: row[name] for name in step.spec.key}
            context = self._context(group, step.spec.severity, _numbers(row))
            identity = step.name, content, repeats[content]
            self._add(step, step.spec, "record", identity, group, step.spec.severity, context, row.get("value"))

    def rehearse(self, step: DetectorStep | EmitStep, names: Sequence[str], readings: Sequence[Reading] = ()) -> None:
        """Tries the templates although nothing may have happened. `names` are those that the step's rows have."""
        known = {*names, *BUILT_IN_NAMES}
        for field, source in _templates(step.spec):
            for name in sorted(text.names_in(source) - known):
                self._fail(step, field, f"{name!r} is undefined{did_you_mean(name, known)}")
                known.add(name)
        if isinstance(step, DetectorStep) and known == {*names, *BUILT_IN_NAMES}:
            for reading in [reading for reading in readings if reading.verdict != "no_data"][:REHEARSED_ROWS]:
                context = self._reading_context(step, reading, group_of(step.spec.group_by, reading.key))
                for field, source in _templates(step.spec):
                    self._render(step, field, source, context)

    def _detected(self, step: DetectorStep, reading: Reading, kind: Kind) -> Event:
        group, severity = group_of(step.spec.group_by, reading.key), reading.severity or step.spec.severity
        content = (reading.previous, reading.value) if kind == "changed" else None
        context = self._reading_context(step, reading, group)
        identity = step.state_key, reading.key, content
        return self._add(step, step.spec, kind, identity, group, severity, context, reading.value, reading.previous)

    def _add(
        self,
        step: PlannedStep,
        spec: Presentation,
        kind: Kind,
        identity: object,
        group: dict[str, Any],
        severity: Severity,
        context: Mapping[str, Any],
        value: Any,
        previous: Any = None,
    ) -> Event:
        workflow = self._workflow
        labels = self._render_all(step, "labels", spec.labels, context)
        event = Event(
            id=fingerprint(workflow.ref, self._given, identity, severity, kind, self.state_id),
            workflow=workflow.ref,
            name=workflow.name,
            title=workflow.title,
            kind=kind,
            time=self._end,
            since=self._end if kind == "firing" else None,
            severity=severity,
            group=group,
            value=storable(value),
            previous=previous,
            summary=self._render(step, "summary", spec.summary, context),
            # Without the params, runs for two services would be one alert.
            labels={name: given for name, given in self._given.items() if name not in group} | labels,
            attributes=self._render_all(step, "attributes", spec.attributes, context),
        )
        self.events.append(event)
        return event

    def _updated(self, step: DetectorStep, reading: Reading, event: Event) -> Event:
        """With no value to tell of, it keeps the words that it had."""
        if reading.value is None:
            return event
        context = self._reading_context(step, reading, event.group)
        return msgspec.structs.replace(
            event,
            title=self._workflow.title,
            value=storable(reading.value),
            summary=self._render(step, "summary", step.spec.summary, context),
            attributes=self._render_all(step, "attributes", step.spec.attributes, context),
        )

    def _reading_context(self, step: DetectorStep, reading: Reading, group: dict[str, Any]) -> dict[str, Any]:
        spec = step.spec
        if not (spec.summary or spec.labels or spec.attributes):
            return {}
        row = group | _numbers(step.detector.details(reading))
        row |= {"value": reading.value, "bound": reading.bound, "previous": reading.previous}
        return self._context(group, reading.severity or spec.severity, row)

    def _context(self, group: dict[str, Any], severity: Severity, row: Mapping[str, Any]) -> dict[str, Any]:
        return {
            **dict.fromkeys(("value", "bound", "previous")),
            "severity": severity,
            "time": format_time(self._end),
            "title": self._workflow.title,
            "workflow": self._workflow.ref,
            "params": self._params,
            **row,
            "group": group,
        }

    def _render_all(
        self, step: PlannedStep, field: str, sources: Mapping[str, str], context: Mapping[str, Any]
    ) -> dict[str, str]:
        rendered = ((name, self._render(step, f"{field}.{name}", sources[name], context)) for name in sorted(sources))
        return {name: result for name, result in rendered if result is not None}

    def _render(self, step: PlannedStep, field: str, source: str | None, context: Mapping[str, Any]) -> str | None:
        try:
            return None if source is None else text.render(source, context)
        except text.TextError as error:
            self._fail(step, field, str(error)[:300])
            return None

    def _fail(self, step: PlannedStep, field: str, message: str) -> None:
        if len(self.template_errors) < MAX_TEMPLATE_ERRORS:
            self.template_errors[f"{step.field}.{field}", message] = None


def _templates(spec: Presentation) -> list[tuple[str, str]]:
    return [
        *([("summary", spec.summary)] if spec.summary else []),
        *((f"labels.{name}", source) for name, source in spec.labels.items()),
        *((f"attributes.{name}", source) for name, source in spec.attributes.items()),
    ]


def _numbers(row: Mapping[str, Any]) -> dict[str, Any]:
    """NaN and infinity arrive as text, and a template may do sums with them."""
    return {name: float(item) if isinstance(item, str) and item in NOT_FINITE else item for name, item in row.items()}
