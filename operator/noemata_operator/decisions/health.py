"""Words how a workspace's published workflows are doing."""

from collections.abc import Mapping
from dataclasses import dataclass

from noemata.publishing.formats import Verdict
from noemata_operator.decisions.conditions import Claim

HEALTHY = "Healthy"
MAX_LISTED = 10
MAX_ERROR = 300
# Enough of an error for its kind. The rest may hold times and values, which differ from run to run.
_KIND_OF_ERROR = 24


@dataclass(frozen=True, slots=True)
class WorkspaceHealth:
    failing: int
    claim: Claim


def scheduled_refs(verdict: Verdict) -> set[str]:
    return {f"{path}#{key}" for path, keys in verdict.scheduled.items() for key in keys}


def health_of(verdict: Verdict, errors: Mapping[str, str], said_before: str) -> WorkspaceHealth:
    """`errors` are those of the workflows whose last run failed. The same faults keep the words that they had."""
    failing = {ref: errors[ref] for ref in scheduled_refs(verdict) & errors.keys()} if errors else {}
    failing |= dict.fromkeys(verdict.invalid, "it is invalid")
    if not failing:
        return WorkspaceHealth(0, (HEALTHY, "True", "NoWorkflowFails", "No workflow's last run has failed."))
    lines = [f"{ref}: {' '.join(error.split())[:MAX_ERROR]}" for ref, error in sorted(failing.items())[:MAX_LISTED]]
    message = "\n".join([f"{len(failing):,} of {verdict.workflows:,} workflows cannot alert.", *lines])
    message = said_before if _gist(said_before) == _gist(message) else message
    return WorkspaceHealth(len(failing), (HEALTHY, "False", "WorkflowsFailing", message))


def _gist(message: str) -> list[tuple[str, str]]:
    return [(ref, error[:_KIND_OF_ERROR]) for ref, _, error in (line.partition(": ") for line in message.split("\n"))]
