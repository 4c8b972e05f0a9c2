"""Whether ClickHouse and the coordinator answer."""

import asyncio
import logging
from collections.abc import Awaitable

from noemata.scheduling.ports import Observer
from noemata.support.errors import NoemataError, SchemaOutdatedError, describe

log = logging.getLogger(__name__)

# One failure is common under load, and moving every workflow for it would cost more than it saves.
FAILURES_UNTIL_DOWN = 3


class Dependency:
    """Logs changes, not each failure."""

    def __init__(self, name: str, observer: Observer) -> None:
        self._name = name
        self._observer = observer
        self._failures = 0

    @property
    def up(self) -> bool:
        return self._failures < FAILURES_UNTIL_DOWN

    async def attempt(self, call: Awaitable[object], patience: float | None = None) -> bool:
        try:
            async with asyncio.timeout(patience):
                await call
        except SchemaOutdatedError:
            raise
        except (NoemataError, TimeoutError) as error:
            self._failures += 1
            if self._failures == FAILURES_UNTIL_DOWN:
                log.error("dependency.down", extra={"dependency": self._name, "error": describe(error)})
        else:
            if not self.up:
                log.info("dependency.up", extra={"dependency": self._name})
            self._failures = 0
        self._observer.dependency_checked(self._name, self.up)
        return not self._failures
