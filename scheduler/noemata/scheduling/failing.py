"""Sorts the workflows that cannot alert into faults. One shared cause is one alert for each set of owners."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from noemata.scheduling.context import Context
from noemata.scheduling.faults import Fault
from noemata.scheduling.runner import OVERDUE_AFTER, Runner
from noemata.sql.scan import fingerprint
from noemata.state.commit import CANNOT_COMMIT
from noemata.support.times import Millis, format_duration

NAME = "NoemataWorkflowFailing"
NAMED_WORKFLOWS = 5
# Past this, a cause's workflows share one alert, with the labels that they all have.
MAX_LABEL_SETS = 10
_OVERDUE = f"is overdue: an occurrence has waited for over {format_duration(OVERDUE_AFTER)}"
# Times and sizes differ from run to run, while the cause stays.
_FIGURES = re.compile(r"\b\d[\d.:,TZ-]*")

_Labels = frozenset[tuple[str, str]]


@dataclass(slots=True)
class _Failing:
    since: Millis
    labels: _Labels
    message: str = ""
    cause: str = ""
    # Its alert's workflow and labels. They stay once chosen, so that a neighbour's coming and going resolves nothing.
    alert: tuple[str, _Labels] | None = None


class FailingWorkflows:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._failing: dict[str, _Failing] = {}

    def faults(self, runners: Mapping[str, Runner], open_keys: Collection[str], *, can_run: bool) -> Iterator[Fault]:
        """`open_keys` has the `workflow` or the `cause` label of each such alert that some replica has fired."""
        uncommitted = self._update(runners, can_run)
        if uncommitted:
            title = "Runs cannot commit, so only Alertmanager gets events"
            yield Fault("NoemataCommitsFailing", title, _listed(uncommitted))
        by_cause: defaultdict[str, dict[str, _Failing]] = defaultdict(dict)
        for ref, failing in self._failing.items():
            by_cause[failing.cause][ref] = failing
        alerts: defaultdict[tuple[str, _Labels], dict[str, str]] = defaultdict(dict)
        for cause, sufferers in by_cause.items():
            if not all(failing.alert for failing in sufferers.values()):
                self._choose_alerts(cause, sufferers, open_keys)
            for ref, failing in sufferers.items():
                if failing.alert:
                    alerts[failing.alert][ref] = failing.message
        for (ref, labels), messages in alerts.items():
            who = f"Workflow {min(messages)}" if len(messages) == 1 else f"{len(messages):,} workflows"
            yield Fault(NAME, f"{who} cannot alert", _listed(messages), ref, dict(sorted(labels)), waits=False)

    def _update(self, runners: Mapping[str, Runner], can_run: bool) -> dict[str, str]:
        """Returns the errors of those that cannot commit, which are one fault."""
        context, listing, now = self._context, self._context.definitions.listing, self._context.storage.clock()
        before, self._failing, uncommitted = self._failing, {}, {}
        for ref, runner in runners.items():
            is_late = can_run and runner.next_occurrence is not None and runner.next_occurrence < now - OVERDUE_AFTER
            problem, error = listing.invalid.get(ref), runner.error
            if not (is_late or error or problem) or ref not in context.assigned:
                continue
            workflow = listing.runnable(ref)
            if error and error.startswith(CANNOT_COMMIT):
                uncommitted[ref] = error
            # Whoever triggers a workflow that has no schedule sees its failure, and no later run would end the alert.
            elif problem or (workflow and workflow.schedule):
                failing = before.get(ref) or _Failing(now, frozenset(listing.labels_of(ref).items()))
                message = f"is invalid: {problem}" if problem else f"is failing: {error}" if error else _OVERDUE
                if message != failing.message:
                    # A problem's cause is what follows its own path and field.
                    cause = problem.split(": ", 2)[-1] if problem else _FIGURES.sub("", message)
                    # Each team hears of its own workflows only.
                    cause += listing.teams.folder_of(ref)
                    failing.message, failing.cause = message, cause + (workflow.source if workflow and error else "")
                self._failing[ref] = failing
        return uncommitted

    def _choose_alerts(self, cause: str, sufferers: Mapping[str, _Failing], open_keys: Collection[str]) -> None:
        ripe = self._context.storage.clock() - self._context.config.self_alerts.hold
        owners: defaultdict[_Labels, list[str]] = defaultdict(list)
        for ref, failing in sufferers.items():
            owners[failing.labels].append(ref)
        if len(owners) > MAX_LABEL_SETS:
            owners = defaultdict(list, {frozenset.intersection(*owners): list(sufferers)})
        for labels, refs in owners.items():
            key = fingerprint(cause, sorted(labels))[:8]
            waiting = {ref: sufferers[ref] for ref in refs if sufferers[ref].alert is None}
            fires = key in open_keys or any(failing.since <= ripe for failing in waiting.values())
            for ref, failing in waiting.items():
                if ref in open_keys or (fires and len(refs) == 1 and key not in open_keys):
                    failing.alert = ref, failing.labels
                elif fires:
                    failing.alert = "", labels | {("cause", key)}


def _listed(messages: Mapping[str, str]) -> str:
    first, *others = sorted(messages)
    more = f" and {len(others) - NAMED_WORKFLOWS:,} more" if len(others) > NAMED_WORKFLOWS else ""
    also = f"\nThe same goes for {', '.join(others[:NAMED_WORKFLOWS])}{more}" if others else ""
    return f"{first} {messages[first]}{also}"
