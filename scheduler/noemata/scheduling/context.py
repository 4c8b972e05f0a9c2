"""What every run of one replica shares."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from noemata.config.model import WorkflowsConfig
from noemata.coordination.change_feed import ChangeFeed
from noemata.coordination.members import Members
from noemata.delivery.sender import Delivery
from noemata.queries.ports import SharingQueries
from noemata.queries.sharing import KeptOut
from noemata.scheduling.definitions import Definitions
from noemata.scheduling.dependencies import ClickHouseHealth
from noemata.scheduling.ports import Observer
from noemata.scheduling.queue import Queue
from noemata.scheduling.timers import Timers
from noemata.state.lease import Leases
from noemata.state.store import Storage


@dataclass
class Context:
    config: WorkflowsConfig
    storage: Storage
    definitions: Definitions
    members: Members
    queries: SharingQueries
    clickhouse: ClickHouseHealth
    delivery: Delivery
    observer: Observer
    stopping: bool = False
    # Whether this replica has reached ClickHouse, and read the definitions, for a while now.
    steady: bool = True
    # The workflows that are placed here.
    assigned: set[str] = field(default_factory=set)
    timed_out: set[str] = field(default_factory=set)
    kept_out: KeptOut = field(default_factory=KeptOut)
    # Runs that are under way, which must end before delivery closes.
    running: set[asyncio.Task[Any]] = field(default_factory=set)
    timers: Timers = field(default_factory=Timers)

    def __post_init__(self) -> None:
        self.queue = Queue(self.config.concurrency)
        self.leases = Leases(self.members)
        self.changes = ChangeFeed(self.storage.coordinator)
