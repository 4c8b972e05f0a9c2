"""What every run in one scheduler process shares."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from noemata.config.model import WorkflowsConfig
from noemata.queries.runner import Queries
from noemata.runtime.admission import Admission
from noemata.runtime.alarms import Alarms
from noemata.runtime.chain import Storage
from noemata.runtime.definitions import Definitions
from noemata.runtime.lease import Leases
from noemata.runtime.membership import Members
from noemata.runtime.notices import Notices
from noemata.runtime.ports import Observer, Outbox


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
