"""What the runtime needs from delivery and telemetry. No method blocks or raises."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from noemata.alerts.events import Event
from noemata.support.times import Millis
from noemata.telemetry.runs import RunRecord


class Outbox(Protocol):
    def emit(self, events: Sequence[Event]) -> None:
        """Queue transitions. This comes before their state is published, which may then fail."""

    def hold_open(self, ref: str, alerts: Sequence[Event]) -> None:
        """Keep resending these, and only these, for the workflow: the `firing` events of its committed state."""

    def release(self, ref: str) -> None:
        """Stop resending without resolving, because the workflow is no longer ours."""


class Observer(Protocol):
    def workflow_gained(self, ref: str) -> None:
        """This process now schedules the workflow, so its series exist."""

    def workflow_lost(self, ref: str) -> None:
        """The workflow was removed, disabled or moved to another replica, so its gauges go."""

    def state_loaded(self, ref: str, *, firing: int, last_success: Millis | None, failing: bool) -> None:
        """What the workflow's record said when this process gained it or saw it change."""

    def invalid_workflows(self, problems: Mapping[str, str]) -> None:
        """Every definition that is invalid now, by ref (or by path, for a file that cannot be read)."""

    def run_finished(self, record: RunRecord) -> None: ...

    def next_occurrence(self, ref: str, at: Millis | None) -> None:
        """The oldest occurrence that is yet to be attempted. It is None for a workflow with no valid schedule."""

    def dependency_checked(self, name: str, up: bool) -> None: ...

    def occurrences_skipped(self, ref: str, count: int) -> None: ...

    def state_lost(self, ref: str, reason: str) -> None:
        """A payload stayed missing or corrupt for so long that the workflow starts empty."""
