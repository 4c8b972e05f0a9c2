"""The series that each workflow has, kept as one plain record.

They are written out here, because prometheus_client makes several objects for each sample at every scrape, and 10,000
workflows have over 100,000 samples.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

from noemata.config.delivery import WorkflowMetrics

# Each has 12 series, and over a kilobyte in a scrape.
MAX_LISTED = 20_000
LATE_SECONDS = 120
_SUCCESS_COUNTS = ("succeeded", "yielded", "query_seconds")
_FAULT_COUNTS = ("failed", "skipped", "state_lost", "template_errors")
_NOTABLE_FIELDS = (*_FAULT_COUNTS, "last_run_failed", "firing")
_NOTABLE = attrgetter(*_NOTABLE_FIELDS)
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


@dataclass(slots=True)
class WorkflowSeries:
    """A value that is None has no series."""

    label: str
    succeeded: int = 0
    failed: int = 0
    yielded: int = 0
    skipped: int = 0
    query_seconds: float = 0.0
    state_lost: int = 0
    template_errors: int = 0
    # False for a workflow that another replica schedules, and that only ran here on request.
    owned: bool = False
    last_success: float | None = None
    next_occurrence: float | None = None
    last_run_failed: int | None = None
    firing: int | None = None


# Name, type, help, and each record field with the labels that it adds.
_FAMILIES = [
    (
        "runs_total",
        "counter",
        "Slices of runs that ended, by outcome.",
        {outcome: f',outcome="{outcome}"' for outcome in ("succeeded", "failed", "yielded")},
    ),
    ("occurrences_skipped_total", "counter", "Occurrences that were too old to catch up.", {"skipped": ""}),
    ("query_seconds_total", "counter", "Time spent waiting for the workflow's queries.", {"query_seconds": ""}),
    ("state_lost_total", "counter", "Times that unreadable state was given up.", {"state_lost": ""}),
    ("template_errors_total", "counter", "Templates that failed to render.", {"template_errors": ""}),
    ("last_success_timestamp_seconds", "gauge", "When a run last succeeded.", {"last_success": ""}),
    ("next_occurrence_timestamp_seconds", "gauge", "When the next run is due.", {"next_occurrence": ""}),
    ("last_run_failed", "gauge", "1 from a failed run until the next one that succeeds.", {"last_run_failed": ""}),
    ("firing_instances", "gauge", "Alerts that are firing.", {"firing": ""}),
]


def label_of(ref: str) -> str:
    return f'workflow="{ref.translate(_ESCAPES)}"'


def add_counts(total: WorkflowSeries, workflows: Sequence[WorkflowSeries]) -> None:
    for field in (*_SUCCESS_COUNTS, *_FAULT_COUNTS):
        setattr(total, field, getattr(total, field) + sum(map(attrgetter(field), workflows)))


def exposition(
    workflows: Sequence[WorkflowSeries],
    gone: WorkflowSeries,
    invalid: Collection[str],
    mode: WorkflowMetrics,
    now: float,
) -> Iterator[str]:
    """`gone` has the counts of workflows that this replica no longer has, so that a total never falls."""
    verdicts = dict.fromkeys(map(label_of, invalid), 1)
    if mode == "all" or (mode == "auto" and len(workflows) <= MAX_LISTED):
        verdicts = {each.label: 0 for each in workflows if each.owned} | verdicts
    elif mode == "none":
        workflows, verdicts = [_total(workflows, gone)], {gone.label: len(invalid)}
    else:
        total = _total(workflows, gone)
        successes = _only(gone.label, {field: getattr(total, field) for field in _SUCCESS_COUNTS})
        workflows = [successes, *filter(None, (_faults_of(each, now) for each in workflows))]
    for suffix, kind, description, fields in _FAMILIES:
        name = f"noemata_workflow_{suffix}"
        yield _heading(name, kind, description)
        for field, labels in fields.items():
            read = attrgetter(field)
            yield "".join(
                [f"{name}{{{each.label}{labels}}} {value}\n" for each in workflows if (value := read(each)) is not None]
            )
    name = "noemata_workflow_invalid"
    yield _heading(name, "gauge", "1 while the workflow, or its whole file, is skipped as invalid.")
    yield "".join([f"{name}{{{label}}} {value}\n" for label, value in verdicts.items()])


def _total(workflows: Sequence[WorkflowSeries], gone: WorkflowSeries) -> WorkflowSeries:
    """Its gauges are such that an alert on any one workflow's holds for it too."""
    total = replace(
        gone,
        next_occurrence=min((each.next_occurrence for each in workflows if each.next_occurrence), default=None),
        last_run_failed=sum(each.last_run_failed or 0 for each in workflows),
        firing=sum(each.firing or 0 for each in workflows),
    )
    add_counts(total, workflows)
    return total


def _faults_of(series: WorkflowSeries, now: float) -> WorkflowSeries | None:
    """No count ever moves between this and the total, which would show as an increase."""
    values = _NOTABLE(series)
    is_late = series.next_occurrence is not None and series.next_occurrence < now - LATE_SECONDS
    if not (is_late or any(values)):
        return None
    shown = {field: value for field, value in zip(_NOTABLE_FIELDS, values, strict=True) if value}
    if is_late or series.last_run_failed:
        shown |= {"next_occurrence": series.next_occurrence, "last_success": series.last_success}
    return _only(series.label, shown)


def _only(label: str, values: Mapping[str, Any]) -> WorkflowSeries:
    return WorkflowSeries(label, **{**dict.fromkeys((*_SUCCESS_COUNTS, *_FAULT_COUNTS)), **values})


def _heading(name: str, kind: str, description: str) -> str:
    return f"# HELP {name} {description}\n# TYPE {name} {kind}\n"
