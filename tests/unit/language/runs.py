"""A workflow's occurrences one after another, over rows that a test gives."""

from noemata.evaluation.evaluation import Circumstances, Evaluation
from noemata.sql.scan import NO_GROUP, Groups
from tests.harness.workflows import Answers, at


class Ungrouped:
    """One row with this value, or with None no rows, over which a count is 0."""

    def __init__(self, value):
        self.value = value

    async def read(self, read, caller, tables=()):
        if self.value is None and not read.empty:
            return Groups([], [[]])
        return Groups([NO_GROUP], [[self.value or 0]])


class Runs:
    def __init__(self, workflow, state=None):
        self.workflow, self.state = workflow, state

    async def at(self, minute, rows, params=None, **circumstances):
        """Gives the events. `rows` are values by group name, or queries."""
        evaluation = Evaluation(
            self.workflow,
            time_end=at(minute),
            state=self.state,
            params=params,
            circumstances=Circumstances(**circumstances),
        )
        queries = Answers(rows) if isinstance(rows, dict) else rows
        self.last = await evaluation.advance(queries, state_id=f"n{minute}", timeout=120)
        self.changed, self.state = self.last.state != self.state, self.last.state
        return self.last.events

    async def kinds(self, *arguments, **named):
        """A resolution shows as its reason."""
        return [event.reason or event.kind for event in await self.at(*arguments, **named)]
