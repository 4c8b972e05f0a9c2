"""Assembles and runs the process behind `serve` and `up`."""

import asyncio
import logging
import signal
import socket
import uuid
from collections.abc import Awaitable
from contextlib import AsyncExitStack, suppress
from functools import partial

from noemata import __version__
from noemata.app.backends import Backends, open_backends
from noemata.clickhouse.connect import data_database
from noemata.clickhouse.database import Database, NotFreshError, UnreachableError
from noemata.config import Config
from noemata.coordination.connect import coordinator_for
from noemata.coordination.local import LocalCoordinator
from noemata.coordination.members import Members, Roster
from noemata.delivery.sender import Delivery
from noemata.publishing.revisions import Revisions
from noemata.queries.executor import Executor, ping
from noemata.queries.runner import QueryRunner
from noemata.scheduling.context import Context
from noemata.scheduling.dependencies import ClickHouseHealth
from noemata.scheduling.manager import Manager
from noemata.scheduling.run_keys import RunKeys
from noemata.scheduling.self_alerts import SelfAlerts
from noemata.server.app import serving
from noemata.store.cached import CachedStore
from noemata.support import times
from noemata.support.errors import NoemataError, SchemaOutdatedError, SchemaRefusedError, describe
from noemata.support.tasks import first_of
from noemata.telemetry.telemetry import Telemetry

log = logging.getLogger(__name__)

START_RETRY_SECONDS = 2.0
SCHEMA_CHECK_SECONDS = 10.0
SCHEMA_PATIENCE_SECONDS = 20.0
EXPIRY_SECONDS = 3600.0
SELF_ALERTS_KEY = "self-alerts"


async def serve(config: Config, *, schedule: bool) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with open_backends(config) as backends, AsyncExitStack() as stack:
        await Server(backends, stack, stop).run(schedule)
    log.info("server.stopped")


class Server:
    def __init__(self, backends: Backends, stack: AsyncExitStack, stop: asyncio.Event) -> None:
        self._config = backends.config
        self._backends = backends
        self._stack = stack
        self._stop = stop
        self._instance = f"{socket.gethostname()}-{uuid.uuid4().hex[:8]}"
        self._manager: Manager | None = None
        self._ready = False

    async def run(self, schedule: bool) -> None:
        config, backends, stack = self._config, self._backends, self._stack
        if schedule and isinstance(backends.coordinator, LocalCoordinator):
            stack.enter_context(backends.coordinator.sole_scheduler())
        data = data_database(config)
        stack.push_async_callback(data.close)
        history = backends.database if config.fs == "remote" else None
        telemetry = await stack.enter_async_context(Telemetry(config, history, self._instance))
        operations = backends.operations()
        await stack.enter_async_context(
            serving(
                config,
                telemetry.metrics,
                alive=lambda: self._manager is None or self._manager.alive(),
                ready=self._is_ready,
                operations=operations,
                # Its own, so that a chart never takes a run's slot.
                queries=QueryRunner(data, config.workflows, config.metrics),
            )
        )
        self._clickhouse = ClickHouseHealth(partial(ping, data), backends.storage(backends.store), telemetry)
        if not schedule:
            return await self._serve()
        context = operations.scheduling = await self._context(data, telemetry)
        self._manager = Manager(context, "keeper" if config.keeper else "coordination_files")
        # One that runs only its own workflows must not take over the deployment's alerts.
        key = SELF_ALERTS_KEY + (f":{context.definitions.listing.instance}" if config.selection == "local" else "")
        alerts = SelfAlerts(self._manager, context, key)
        return await first_of(self._serve(), alerts.watch(), alerts.share())

    async def _serve(self) -> None:
        await first_of(self._await_schema(), self._stop.wait())
        if self._stop.is_set():
            return
        work: list[Awaitable[object]] = [self._watch_schema(), self._housekeeping()]
        if self._manager:
            work.append(self._manager.run(self._stop))
        else:
            hint = "nothing runs unless workflows.enabled is true, without --edit"
            log.warning("scheduler.off", extra={"hint": hint})
            work.append(self._stop.wait())
        self._ready = True
        details = {"version": __version__, "instance": self._instance, "scheduling": self._manager is not None}
        log.info("server.started", extra=details)
        await first_of(*work)

    def _is_ready(self) -> bool:
        """Once ready it stays so through outages, because it must still be scraped and asked what is wrong."""
        return self._ready and not self._stop.is_set() and (self._manager is None or self._manager.joined)

    async def _context(self, data: Database, telemetry: Telemetry) -> Context:
        config, backends = self._config, self._backends
        store, members = CachedStore(backends.store), Members(self._instance)
        # One that runs only its own workflows must not be given a share of the deployment's.
        if config.keeper and config.selection != "local":
            # A connection of their own, so that heartbeats never queue behind other work.
            heartbeats = coordinator_for(config, urgent=True)
            self._stack.push_async_callback(heartbeats.close)
            members = Roster(heartbeats, self._instance, via_sql=config.keeper.via == "sql")
        delivery = Delivery(
            config.workflows.delivery,
            data,
            telemetry.metrics,
            config.server.public_url,
            ranking=config.workflows.ranking,
            is_owner=members.is_owner,
        )
        return Context(
            config=config.workflows,
            storage=backends.storage(store),
            definitions=backends.definitions(store),
            members=members,
            queries=Executor(data, config.workflows, config.metrics),
            clickhouse=self._clickhouse,
            delivery=await self._stack.enter_async_context(delivery),
            observer=telemetry,
        )

    async def _await_schema(self) -> None:
        """Exiting while ClickHouse is down would only add a supervisor's backoff to the outage."""
        while True:
            try:
                return await asyncio.wait_for(self._backends.require_schema(), SCHEMA_PATIENCE_SECONDS)
            except (UnreachableError, NotFreshError, TimeoutError) as error:
                log.warning("server.waiting", extra={"error": describe(error)})
            await self._clickhouse.check()
            await asyncio.sleep(START_RETRY_SECONDS)

    async def _watch_schema(self) -> None:
        """Raises once the store has been dropped, restored or upgraded under us."""
        doubted = False
        while True:
            await asyncio.sleep(START_RETRY_SECONDS if doubted else SCHEMA_CHECK_SECONDS)
            try:
                await asyncio.wait_for(self._backends.require_schema(any_retention=True), SCHEMA_PATIENCE_SECONDS)
                doubted = False
            except (SchemaOutdatedError, SchemaRefusedError):
                # One such answer may come from a server that is still loading its tables.
                if doubted:
                    raise
                doubted = True
            except (NoemataError, TimeoutError):
                doubted = False

    async def _housekeeping(self) -> None:
        config, store = self._config, self._backends.store
        with suppress(NoemataError):
            if self._manager and config.selection != "local" and await Revisions(store).head() is None:
                log.warning("revision.none", extra={"hint": "shared workflows run after `noemata publish`"})
        while True:
            # Not at the start: after a long stop, the scheduler has yet to renew the payloads that are current.
            await asyncio.sleep(EXPIRY_SECONDS)
            try:
                if self._manager:
                    await store.expire(times.now() - config.file_store.schedule_state_retention_days * times.DAY)
                    await RunKeys(self._backends.storage(store)).expire()
            except NoemataError as error:
                log.warning("housekeeping.failed", extra={"error": describe(error)})
