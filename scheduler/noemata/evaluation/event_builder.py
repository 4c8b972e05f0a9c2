"""Turns verdicts and rows into events."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import msgspec

from noemata.alerts.events import Event, Kind, Reason, Severity, resolution
from noemata.alerts.identity import identity_of
from noemata.detectors import text
from noemata.detectors.alerting_rule import AlertingRule
from noemata.detectors.base import Reading
from noemata.detectors.samples import Sample
from noemata.evaluation.naming import DEPLOYMENT_LABELS, Naming
from noemata.evaluation.rendering import Renderer
from noemata.evaluation.rule_events import REFRESH_INTERVAL, RuleEvents
from noemata.evaluation.state import StepState
from noemata.queries.ports import Rows
from noemata.sql.scan import GroupKey, fingerprint
from noemata.sql.values import EXACT, converter, storable
from noemata.support.errors import NoemataError
from noemata.support.jsonfile import did_you_mean
from noemata.support.times import Millis, format_time
from noemata.workspace.plan import DetectorStep, EmitStep
from noemata.workspace.workflow import Workflow

# Open alerts and other findings, in one occurrence. More would not fit a pod of 1 GiB.
MAX_FINDINGS = 200_000
REHEARSED_ROWS = 100
BUILT_IN_NAMES = ("value", "bound", "previous", "severity", "time", "title", "workflow", "group", "params", "samples")

# In a stamp: some alerts lack labels that there was no time to render, so the next run must add them.
_INCOMPLETE = "incomplete"
_NOTABLE = frozenset({"firing", "appeared", "changed"})
_BY_KEY = attrgetter("key")
_REASONS: dict[str, Reason] = {"no_data": "no_data", "forgotten": "forgotten"}


def group_of(names: Sequence[str], key: GroupKey) -> dict[str, Any]:
    values = storable(EXACT.decode(key))
    # PromQL's groups name their own labels.
    return values[0] if values and not names else dict(zip(names, values, strict=True))


class EventBuilder:
    """Gathers one occurrence's events."""

    def __init__(
        self,
        workflow: Workflow,
        params: Mapping[str, Any],
        given: Mapping[str, str],
        external_labels: Mapping[str, str],
        end: Millis,
        renderer: Renderer,
    ) -> None:
        self._workflow, self._params, self._given, self._end = workflow, params, given, end
        self._external_labels, self._renderer = external_labels, renderer
        self._findings = 0
        self.state_id = ""
        # Of the groups of the step that is running.
        self.key_type = ""
        # The deployment's refs. An alert from before a rename gives up its old one when another workflow takes it.
        self.refs_in_use: Container[str] = ()
        # As NAMESPACE/NAME.
        self.deployment: str | None = None
        self.events: list[Event] = []

    def reconcile(
        self,
        step: DetectorStep,
        state: StepState,
        readings: Sequence[Reading],
        in_outage: Callable[[Reading | None], bool],
    ) -> None:
        """Makes the step's open alerts those whose verdict is `firing`, with an event for each difference."""
        before = state.alerts
        notable = [each for each in readings if each.verdict in _NOTABLE or (before and each.alert_key in before)]
        if not notable and not before:
            return
        self._count(sum(reading.verdict in _NOTABLE for reading in notable))
        if isinstance(rule := step.detector, AlertingRule):
            events = RuleEvents(self._workflow, step, rule, self._external_labels, self._renderer, self._end)
            self.events += events.reconcile(state, notable, self.state_id)
            return
        # In order, so that the same rows always give the same events.
        notable.sort(key=_BY_KEY)
        naming, alerts = self._naming(step, step.spec.group_by), {}
        skipped = self._renderer.skipped_labels
        refresh = abs(self._end - state.refreshed) >= REFRESH_INTERVAL
        # These go first: a successor with another severity is about to fire.
        gone = sorted(before.keys() - {reading.alert_key for reading in notable})
        # A group that has a verdict does not lack rows.
        judged = {reading.key for reading in readings} if gone else set()
        for key in gone:
            if key.removesuffix(before[key].severity) not in judged and in_outage(None):
                alerts[key] = self._renamed(step, naming, state, key, None) or before[key]
            else:
                self.events += self.resolutions([before[key]], "removed")
        seen = set()
        for reading in notable:
            verdict, key = reading.verdict, reading.alert_key
            if verdict == "appeared" or verdict == "changed":
                self._detected(step, naming, reading, verdict)
                if key in before:
                    self.events += self.resolutions([before[key]], "removed")
            elif key in seen:
                continue
            elif key not in before:
                alerts[key] = self._detected(step, naming, reading, "firing")
            elif verdict == "firing" and _moved_level(before[key], reading):
                self.events.append(self._ended(step, reading, before[key]))
                alerts[key] = self._detected(step, naming, reading, "firing")
            elif verdict == "firing" or (verdict in _REASONS and in_outage(reading)):
                renamed = self._renamed(step, naming, state, key, reading)
                alerts[key] = renamed or (self._updated(step, reading, before[key]) if refresh else before[key])
            else:
                self.events.append(self._ended(step, reading, before[key]))
            seen.add(key)
        if not alerts:
            state.alerts, state.refreshed, state.naming = {}, 0, None
            return
        is_whole = self._renderer.skipped_labels == skipped
        state.naming = naming.stamp if is_whole else (_INCOMPLETE, (state.naming or naming.stamp)[1])
        if alerts != before:
            state.alerts, state.refreshed = alerts, self._end if refresh else state.refreshed

    def relabels(self, step: DetectorStep, state: StepState, key: str) -> bool:
        """Whether the step would give this open alert other labels."""
        return self._renamed(step, self._naming(step, step.spec.group_by), state, key, None) is not None

    def resolutions(self, alerts: Iterable[Event], reason: Reason) -> list[Event]:
        return [resolution(alert, reason, state_id=self.state_id, at=self._end) for alert in alerts]

    def emit(self, step: EmitStep, rows: Rows) -> None:
        for name in step.spec.key:
            if name not in rows.names:
                raise NoemataError(
                    f'the step "{step.spec.source}" has no column "{name}"{did_you_mean(name, rows.names)}'
                )
        self._count(rows.count or 0)
        naming = self._naming(step, step.spec.key)
        repeats: Counter[str] = Counter()
        for record in rows.records():
            row = storable(record)
            # Equal rows are still separate findings.
            content = fingerprint(row)
            repeats[content] += 1
            group = {name: row[name] for name in step.spec.key}
            context = self._context(group, step.spec.severity, record)
            identity = step.name, content, repeats[content]
            self._add(step, naming, "record", identity, group, step.spec.severity, context, row.get("value"))

    def rehearse(self, step: DetectorStep | EmitStep, names: Sequence[str], readings: Sequence[Reading] = ()) -> None:
        """Tries the templates although nothing may have happened. `names` are those that the step's rows have."""
        known = {*names, *BUILT_IN_NAMES}
        for field, source in step.spec.templates:
            for name in sorted(text.names_in(source) - known):
                self._renderer.fail(step, field, f"{name!r} is undefined{did_you_mean(name, known)}")
                known.add(name)
        if isinstance(step, DetectorStep) and known == {*names, *BUILT_IN_NAMES}:
            for reading in [reading for reading in readings if reading.verdict != "no_data"][:REHEARSED_ROWS]:
                context = self._reading_context(
                    step, reading, group_of(step.spec.group_by, reading.key), reading.samples or []
                )
                for field, source in step.spec.templates:
                    self._renderer.text(step, field, source, context)

    def _count(self, findings: int) -> None:
        self._findings += findings
        if self._findings > MAX_FINDINGS:
            raise NoemataError(
                f"the run finds {self._findings:,} alerts and events, over the limit of {MAX_FINDINGS:,}; "
                "group by less, or filter more"
            )

    def _naming(self, step: DetectorStep | EmitStep, group: Sequence[str]) -> Naming:
        return Naming(self._workflow, step.spec, group, self._params, self._given, self._external_labels)

    def _ended(self, step: DetectorStep, reading: Reading, alert: Event) -> Event:
        reason, levels = _REASONS.get(reading.verdict, "recovered"), reading.levels or ()
        if reading.verdict == "firing" and levels.index(reading.severity) > levels.index(alert.severity):
            reason = "escalated"
        elif levels and reading.value is None:
            reason = _REASONS.get(reading.verdict, "no_data")
        [resolved] = self.resolutions([alert], reason)
        return self._updated(step, step.detector.at_level(reading, alert.severity), resolved)

    def _renamed(
        self, step: DetectorStep, naming: Naming, state: StepState, key: str, reading: Reading | None
    ) -> Event | None:
        """If an edit gives an open alert other labels, resolves it, and fires and gives its successor."""
        alert = state.alerts[key]
        severity = (reading.severity or step.spec.severity) if reading else alert.severity
        keeps_name = self._keeps_old_name(alert)
        ref, name = (alert.workflow, alert.name) if keeps_name else (self._workflow.ref, self._workflow.name)
        if state.naming == naming.stamp and (severity, ref) == (alert.severity, alert.workflow):
            return None
        if reading and reading.value is not None:
            value, context = reading.value, self._reading_context(step, reading, alert.group, alert.samples)
        else:
            row = {"samples": alert.samples} | alert.group | {"value": alert.value}
            value, context = alert.value, self._context(alert.group, severity, row)
        # A template that fails, or is not tried, keeps its label.
        kept = {name: label for name, label in alert.labels.items() if name in step.spec.labels}
        edited = step.spec.labels if state.naming and state.naming[1] != naming.stamp[1] else naming.steady
        if state.naming == (_INCOMPLETE, naming.stamp[1]):
            edited = {name: source for name, source in step.spec.labels.items() if name not in kept}
        former = {"workflow": alert.workflow, "title": alert.title} if keeps_name else {}
        former = {each: said for each, said in former.items() if each not in alert.group}
        labels = naming.fixed | kept | self._renderer.labels(step, edited, context | former, kept)
        # Gaining or losing a `step` label is no reason to page again.
        labels |= {name: label for name, label in alert.labels.items() if _is_step_label(step, name, label)}
        labels = {name: alert.labels[name] for name in DEPLOYMENT_LABELS if name in alert.labels} | labels
        enforced = dict(self._workflow.enforced_labels)
        wanted = msgspec.structs.replace(
            alert, workflow=ref, name=name, severity=severity, labels=labels, enforced=enforced
        )
        if identity_of(wanted) == identity_of(alert):
            return None
        self.events += self.resolutions([alert], "removed")
        identity = step.state_key, key, alert.id
        return self._add(
            step,
            naming,
            "firing",
            identity,
            alert.group,
            severity,
            context,
            value,
            alert.previous,
            alert.samples,
            alert,
        )

    def _keeps_old_name(self, alert: Event) -> bool:
        """One that was open during a rename does, because receivers know it by the ref and the name."""
        return alert.workflow != self._workflow.ref and alert.workflow not in self.refs_in_use

    def _detected(self, step: DetectorStep, naming: Naming, reading: Reading, kind: Kind) -> Event:
        group, severity = group_of(step.spec.group_by, reading.key), reading.severity or step.spec.severity
        content = storable([reading.previous, reading.value]) if kind == "changed" else None
        samples = reading.samples or []
        context = self._reading_context(step, reading, group, samples)
        identity = step.state_key, reading.key, content, *(reading.finding or ())
        value, previous = reading.value, reading.previous
        return self._add(step, naming, kind, identity, group, severity, context, value, previous, samples)

    def _add(
        self,
        step: DetectorStep | EmitStep,
        naming: Naming,
        kind: Kind,
        identity: object,
        group: dict[str, Any],
        severity: Severity,
        context: Mapping[str, Any],
        value: Any,
        previous: Any = None,
        samples: Sequence[Sample] = (),
        replaces: Event | None = None,
    ) -> Event:
        workflow, spec, renderer = self._workflow, step.spec, self._renderer
        origin = dict(zip(DEPLOYMENT_LABELS, self.deployment.split("/"), strict=False)) if self.deployment else {}
        labels = origin | naming.fixed
        if replaces:
            labels |= {name: label for name, label in replaces.labels.items() if name in spec.labels}
        labels |= renderer.labels(step, spec.labels, context, labels if replaces else ())
        if step.step_label:
            labels[step.step_label] = step.name
        summary = renderer.summary(step, spec.summary, context, whole=bool(replaces and replaces.summary))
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
            previous=storable(previous),
            summary=replaces.summary if replaces and summary is None and spec.summary else summary,
            labels=labels,
            attributes=renderer.attributes(step, spec, context),
            samples=list(samples),
            enforced=dict(workflow.enforced_labels),
        )
        self.events.append(event)
        return event

    def _updated(self, step: DetectorStep, reading: Reading, event: Event) -> Event:
        """With no value to tell of, it keeps the words that it had."""
        if reading.value is None:
            return event
        context = self._reading_context(step, reading, event.group, event.samples)
        spec, renderer = step.spec, self._renderer
        return msgspec.structs.replace(
            event,
            title=event.title if self._keeps_old_name(event) else self._workflow.title,
            value=storable(reading.value),
            previous=storable(reading.previous),
            summary=renderer.summary(step, spec.summary, context),
            attributes=renderer.attributes(step, spec, context),
        )

    def _reading_context(
        self, step: DetectorStep, reading: Reading, group: dict[str, Any], samples: Sequence[Sample]
    ) -> dict[str, Any]:
        spec = step.spec
        if not (spec.summary or spec.labels or spec.annotations or spec.attributes):
            return {}
        if spec.group_by and ("Float" in self.key_type or "Decimal" in self.key_type):
            group = _with_numbers(spec.group_by, reading.key, self.key_type)
        row = {"samples": samples} | group | dict(step.detector.details(reading))
        row |= {"value": reading.value, "bound": reading.bound, "previous": reading.previous}
        return self._context(group, reading.severity or spec.severity, row)

    def _context(self, group: dict[str, Any], severity: Severity, row: Mapping[str, Any]) -> dict[str, Any]:
        return {
            **dict.fromkeys(("value", "bound", "previous")),
            "samples": [],
            "severity": severity,
            "time": format_time(self._end),
            "title": self._workflow.title,
            "workflow": self._workflow.ref,
            "params": self._params,
            **row,
            "group": group,
        }


def _with_numbers(names: Sequence[str], key: GroupKey, key_type: str) -> dict[str, Any]:
    """An event has infinity and a wide Decimal as text, and a template must have them as numbers."""
    values, convert = EXACT.decode(key), converter(key_type)
    try:
        return dict(zip(names, convert(values) if convert else values, strict=True))
    except (AttributeError, TypeError, ValueError):
        # The key is from when a column had another type, or is an expected one as its author wrote it.
        return group_of(names, key)


def _moved_level(alert: Event, reading: Reading) -> bool:
    """A severity that is no level any more has been edited away, which is not a move."""
    return alert.severity != reading.severity and alert.severity in (reading.levels or ())


def _is_step_label(step: DetectorStep, name: str, value: str) -> bool:
    return value == step.name and name.replace("noemata_", "") == "step" and name not in step.spec.labels
