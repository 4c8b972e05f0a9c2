"""The labels that a step gives its alerts, and how an edit to them is noticed."""

from collections.abc import Mapping, Sequence
from typing import Any

from noemata.alerts.labels import label_name
from noemata.detectors import text
from noemata.detectors.base import Presentation
from noemata.sql.scan import fingerprint
from noemata.workspace.workflow import Workflow

# Beside its group, what a template sees that stays the same while an alert fires.
_STEADY_NAMES = frozenset({"group", "params", "severity", "title", "workflow"})
# These tell two NoemataDeployments' alerts apart. An alert keeps them, or their absence, for as long as it is open.
DEPLOYMENT_LABELS = ("noemata_namespace", "noemata_deployment")


class Naming:
    def __init__(
        self,
        workflow: Workflow,
        spec: Presentation,
        group: Sequence[str],
        params: Mapping[str, Any],
        given: Mapping[str, str],
        external: Mapping[str, str],
    ) -> None:
        # Without the params, runs for two services would be one alert.
        own = {name: value for name, value in given.items() if name not in group}
        taken = {label_name(name) for name in (*group, *own, *spec.labels, *workflow.enforced_labels)}
        # The labels that need no template.
        self.fixed = {name: value for name, value in sorted(external.items()) if name not in taken} | own
        steady = _STEADY_NAMES.union(group)
        # Templates over the value, or over anything else that moves. Their labels stay as they were at firing.
        self.varying = {name: source for name, source in spec.labels.items() if not text.names_in(source) <= steady}
        self.steady = {name: source for name, source in spec.labels.items() if name not in self.varying}
        used = {name for source in self.steady.values() for name in text.names_in(source)}
        inputs = params if "params" in used else None, workflow.title if "title" in used else None
        # Stored with the step's open alerts. While it stays the same, their labels need no second look.
        enforced = [workflow.enforced_labels] if workflow.enforced_labels else []
        steady_parts = workflow.name, self.fixed, self.steady, repr(inputs), *enforced
        self.stamp = fingerprint(*steady_parts), fingerprint(self.varying)
