"""What every run in one scheduler process shares."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from noemata.config.model import WorkflowsConfig
from noemata.coordination.change_feed import Notices
from noemata.coordination.members import Members
from noemata.queries.runner import Queries
from noemata.scheduling.definitions import Definitions
from noemata.scheduling.ports import Observer, Outbox
from noemata.scheduling.queue import Admission
from noemata.scheduling.timers import Alarms
from noemata.state.lease import Leases
from noemata.state.store import Storage


@dataclass
class Context:
    config: WorkflowsConfig
    storage: Storage
    definitions: Definitions
    members: Members
    queries: Queries
    outbox: Outbox
    observer: Observer
    stopping: bool = False
    reaches_clickhouse: bool = True
    # Runs on request, which must end before delivery closes.
    triggered: set[asyncio.Task[Any]] = field(default_factory=set)
    alarms: Alarms = field(default_factory=Alarms)
    admission: Admission = field(init=False)
    leases: Leases = field(init=False)
    notices: Notices = field(init=False)

    def __post_init__(self) -> None:
        self.admission = Admission(self.config.concurrency)
        self.leases = Leases(self.members)
        self.notices = Notices(self.storage.coordinator)
