"""Turns the verdicts of a Prometheus rule into events, with Prometheus's labels."""

from collections.abc import Mapping, Sequence

import msgspec

from noemata.alerts.events import Event, resolution
from noemata.detectors.alerting_rule import AlertingRule, OverLimit, RuleRow
from noemata.detectors.base import Reading
from noemata.evaluation.rendering import Renderer
from noemata.evaluation.state import StepState
from noemata.sql.scan import fingerprint
from noemata.sql.values import storable
from noemata.support.times import MINUTE, Millis
from noemata.workspace.plan import DetectorStep
from noemata.workspace.workflow import Workflow

# Alertmanager is told about an open alert once a minute, so its text need be no fresher.
REFRESH_INTERVAL = MINUTE
_KEY = msgspec.json.Decoder(tuple[dict[str, str], dict[str, str]])


class RuleEvents:
    def __init__(
        self,
        workflow: Workflow,
        step: DetectorStep,
        rule: AlertingRule,
        external_labels: Mapping[str, str],
        renderer: Renderer,
        end: Millis,
    ) -> None:
        self._workflow, self._step, self._rule, self._renderer = workflow, step, rule, renderer
        self._external_labels, self._end = external_labels, end

    def reconcile(self, state: StepState, readings: Sequence[Reading], state_id: str) -> list[Event]:
        """Makes the step's open alerts those whose verdict is `firing`, and gives an event for each difference."""
        before, alerts, fired = state.alerts, {}, []
        refresh = abs(self._end - state.refreshed) >= REFRESH_INTERVAL
        if readings and isinstance(readings[0].row, OverLimit):
            self._renderer.fail(self._step, "limit", readings[0].row.fault)
            readings = []
        judged = {reading.key: reading for reading in readings}
        ended = [
            resolution(alert, "recovered" if key in judged else "removed", state_id=state_id, at=self._end)
            for key, alert in sorted(before.items())
            if key not in judged or judged[key].verdict != "firing"
        ]
        for key in sorted(key for key, reading in judged.items() if reading.verdict == "firing"):
            group, own = _KEY.decode(key)
            external, enforced = self._external_labels.items(), self._workflow.enforced_labels
            labels = {name: text for name, text in sorted(external) if name not in group and name not in enforced} | own
            old = before.get(key)
            if old and (old.labels, old.enforced, old.name) == (labels, enforced, self._workflow.name):
                alerts[key] = self._worded(old, judged[key]) if refresh else old
                continue
            if old:
                ended.append(resolution(old, "removed", state_id=state_id, at=self._end))
            alerts[key] = self._worded(
                self._firing(fingerprint(self._workflow.ref, key, labels, state_id), group, labels, old), judged[key]
            )
            fired.append(alerts[key])
        if alerts != before:
            state.alerts, state.refreshed = alerts, (self._end if refresh else state.refreshed) if alerts else 0
        # Resolutions go first: after an edit, a successor may have the same labels.
        return ended + fired

    def _firing(self, event_id: str, group: dict[str, str], labels: dict[str, str], replaces: Event | None) -> Event:
        workflow = self._workflow
        return Event(
            id=event_id,
            workflow=workflow.ref,
            name=workflow.name,
            title=workflow.title,
            kind="firing",
            time=self._end,
            since=self._end,
            severity=(group | labels).get("severity", self._step.spec.severity),
            group=group,
            value=replaces and replaces.value,
            summary=replaces.summary if replaces else None,
            labels=labels,
            attributes=replaces.attributes if replaces else {},
            from_rule=True,
            enforced=dict(workflow.enforced_labels),
        )

    def _worded(self, alert: Event, reading: Reading) -> Event:
        """While its series is gone, it keeps the words that it had."""
        row: RuleRow | None = reading.row
        if row is None:
            return alert
        for field, message in row.faults:
            self._renderer.fail(self._step, field, message)
        texts, before = {}, alert.attributes | ({} if alert.summary is None else {"summary": alert.summary})
        for name, template in sorted(self._rule.annotations.items()):
            field = f"annotations.{name}"
            if self._renderer.has_room(self._step, field):
                texts[name], fault = template.render(row.labels, reading.value, self._external_labels)
                self._renderer.count(self._step, field, texts[name], fault)
            elif name in before:
                texts[name] = before[name]
        summary = texts.pop("summary", None)
        return msgspec.structs.replace(alert, value=storable(reading.value), summary=summary, attributes=texts)
