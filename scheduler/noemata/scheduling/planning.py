"""Sorts a replica's workflows into groups, and spreads the groups' starts."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

from noemata.coordination.shards import stable_hash
from noemata.queries.shared_read import MAX_VALUES
from noemata.support.times import MINUTE, SECOND, Millis
from noemata.workspace.plan import DetectorStep
from noemata.workspace.schedule import Every
from noemata.workspace.workflow import Workflow

GROUP_SIZE = 4 * MAX_VALUES
# Roughly what each costs a replica. Starts are spread only over the time that the work needs, because it delays a page.
WORKFLOW_COST, GROUP_COST = 1, 10
MAX_OFFSET = 50 * SECOND


@dataclass(frozen=True, slots=True)
class GroupPlan:
    refs: list[str]
    offset: Millis


def plan_groups(refs: Iterable[str], workflows: Mapping[str, Workflow], *, share: bool) -> dict[Hashable, GroupPlan]:
    """A ref that has no schedule in `workflows` goes into a group that never runs."""
    members: defaultdict[Hashable, list[str]] = defaultdict(list)
    intervals: dict[Hashable, Millis] = {}
    for ref in sorted(refs):
        key: Hashable = None
        if (workflow := workflows.get(ref)) and (schedule := workflow.schedule):
            key = schedule, (workflow.scan_key if share else None) or ref
            intervals[key] = schedule.interval if isinstance(schedule, Every) else MINUTE
        members[key].append(ref)
    load = sum(GROUP_COST + WORKFLOW_COST * len(members[key]) for key in intervals)
    plans: dict[Hashable, GroupPlan] = {}
    for key, each in members.items():
        spread = min(load, MAX_OFFSET, intervals.get(key, 0) * 5 // 6) // SECOND
        if key:
            # Those that read the same rows stay together.
            each.sort(key=lambda ref: _constants(workflows[ref]))
        for start in range(0, len(each), GROUP_SIZE):
            offset = stable_hash(f"{key} {start}") % spread * SECOND if spread else 0
            plans[key, start] = GroupPlan(each[start : start + GROUP_SIZE], offset)
    return plans


def _constants(workflow: Workflow) -> tuple[tuple[str, str], ...]:
    step = workflow.plan.steps[0]
    return step.detector.scan.equalities if isinstance(step, DetectorStep) else ()
