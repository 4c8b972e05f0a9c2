"""A valid definition, resolved against its template and its frame."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from noemata.config.model import Limits
from noemata.support.errors import UsageError
from noemata.support.jsonfile import did_you_mean
from noemata.support.times import Millis
from noemata.workspace.plan import Plan
from noemata.workspace.problems import Problem
from noemata.workspace.schedule import Schedule


@dataclass(frozen=True, slots=True, kw_only=True)
class Workflow:
    ref: str
    # The file that defines it, or that last overrides it.
    path: str
    title: str
    name: str
    description: str | None
    enabled: bool
    version: int
    # It, or a frame or template that it uses, has a local source or override.
    local: bool
    # None for `schedule: false`.
    schedule: Schedule | None
    timeout: Millis | None
    limits: Limits | None
    definition: Mapping[str, Any]
    # The labels that all of its alerts have, whatever the rows.
    fixed_labels: Mapping[str, str]
    # Equal, in every process, for workflows that may share a query.
    scan_key: str | None
    # The params that a run may give, with their defaults. None marks one that it must give.
    params: Mapping[str, Any]
    plan: Plan = field(compare=False, repr=False)
    replan: Callable[[Mapping[str, str]], Plan] | None = field(compare=False, repr=False)
    team: str | None = None
    # Those that the platform puts on its alerts, whatever its author wrote.
    enforced_labels: Mapping[str, str] = field(default_factory=dict)
    # The files of the frames, the template and the recording rules that it uses.
    uses: tuple[str, ...] = field(default=(), compare=False)

    @property
    def source(self) -> str:
        """What it reads first. Raw SQL names no table, so its file stands for one."""
        return next((step.view.source.text for step in self.plan.steps if step.view), self.ref.partition("#")[0])

    def problem(self, at: str, message: str) -> Problem:
        """With no field, it is about the whole definition."""
        return Problem(self.path, at or self.ref.partition("#")[2], message, self.ref)

    def plan_for(self, params: Mapping[str, str] | None) -> Plan:
        params = params or {}
        for name in sorted(params.keys() - self.params.keys()):
            raise UsageError(f'{self.ref} takes no param "{name}"{did_you_mean(name, self.params)}')
        for name, default in self.params.items():
            if default is None and name not in params:
                raise UsageError(f'{self.ref} needs a value for the param "{name}"')
        return self.replan(params) if params and self.replan else self.plan

    def planned_for(self, params: Mapping[str, str] | None) -> "Workflow":
        """For many runs with the same params, which then plan only once."""
        return replace(self, plan=self.plan_for(params), replan=None)
