"""Every deployed workflow's health and open alerts."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from noemata.alerts.events import Event
from noemata.scheduling.operations import Operations, WorkflowStatus
from noemata.support import times
from noemata.support.errors import NoemataError

UNHEALTHY = ("invalid", "failing", "overdue")


@dataclass(frozen=True, slots=True)
class Standing:
    status: WorkflowStatus
    alerts: Sequence[Event] = ()
    # Why the open alerts could not be read.
    alerts_error: str | None = None

    @property
    def error(self) -> str | None:
        return self.status.problem or self.status.record.error

    @property
    def firing(self) -> int:
        return 0 if self.status.record.reset else self.status.record.firing

    def document(self) -> dict[str, Any]:
        workflow, record = self.status.workflow, self.status.record
        instants = {
            "last_occurrence": record.cursor,
            "last_success": record.last_success,
            "next_occurrence": self.status.next_occurrence,
        }
        return {
            "ref": self.status.ref,
            "title": workflow.title if workflow else None,
            "health": self.status.health,
            "error": self.error,
            "firing": self.firing,
            "alerts": [alert.document() for alert in self.alerts],
            "alerts_error": self.alerts_error,
            **{name: None if at is None else times.format_time(at) for name, at in instants.items()},
        }


async def standings(operations: Operations) -> list[Standing]:
    """One workflow's unreadable state does not hide the others."""

    async def one(status: WorkflowStatus) -> Standing:
        try:
            return Standing(status, await operations.open_alerts(status))
        except NoemataError as error:
            return Standing(status, alerts_error=str(error))

    return await asyncio.gather(*map(one, await operations.statuses()))
