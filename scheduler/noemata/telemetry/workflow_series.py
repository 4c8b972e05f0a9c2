"""The series that each workflow has, kept as one plain record.

They are written out here, because prometheus_client makes several objects for each sample at every scrape, and 10,000
workflows have over 100,000 samples.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


@dataclass(slots=True)
class WorkflowSeries:
    """A gauge that is None has no series."""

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
    ("firing_instances", "gauge", "Instances that are firing.", {"firing": ""}),
]


def label_of(ref: str) -> str:
    return f'workflow="{ref.translate(_ESCAPES)}"'


def exposition(workflows: Sequence[WorkflowSeries], invalid: Iterable[str]) -> Iterator[str]:
    for suffix, kind, description, fields in _FAMILIES:
        name = f"noemata_workflow_{suffix}"
        yield _heading(name, kind, description)
        for field, labels in fields.items():
            read = attrgetter(field)
            yield "".join(
                [f"{name}{{{each.label}{labels}}} {value}\n" for each in workflows if (value := read(each)) is not None]
            )
    name = "noemata_workflow_invalid"
    verdicts = {each.label: 0 for each in workflows if each.owned} | dict.fromkeys(map(label_of, invalid), 1)
    yield _heading(name, "gauge", "1 while the workflow, or its whole file, is skipped as invalid.")
    yield "".join([f"{name}{{{label}}} {value}\n" for label, value in verdicts.items()])


def _heading(name: str, kind: str, description: str) -> str:
    return f"# HELP {name} {description}\n# TYPE {name} {kind}\n"
