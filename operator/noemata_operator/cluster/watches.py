"""kopf's watches. A handler only names the deployment to look at, so kopf writes nothing and adds no finalizer.

kopf stops all of its watches when one is refused, and cancels every task of its event loop. So each part that
may fail has a kopf and a thread of its own.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import kopf

from noemata.support.errors import NoemataError, describe
from noemata_operator.children.naming import MANAGED_BY, OPERATOR, OWNER, Key, deployment_of
from noemata_operator.resources.fields import GROUP, VERSION

log = logging.getLogger(__name__)

CHILDREN = (
    ("apps", "v1", "deployments"),
    ("batch", "v1", "jobs"),
    ("policy", "v1", "poddisruptionbudgets"),
    ("", "v1", "pods"),
    ("", "v1", "services"),
)
WATCH_SECONDS = 300
RESTART_SECONDS = 15


class Generations:
    """Tells a change of spec from our own write of a status, which must not cause another pass and another write."""

    def __init__(self) -> None:
        self._seen: dict[str, int] = {}

    def is_news(self, change: str | None, metadata: Mapping[str, Any]) -> bool:
        before = self._seen.pop(metadata["uid"], None)
        if change != "DELETED":
            self._seen[metadata["uid"]] = metadata["generation"]
        return change != "MODIFIED" or before != metadata["generation"]


class _Part(NamedTuple):
    # Empty for all.
    namespace: str
    # Anyone may write a workspace, and one that kopf cannot parse ends the watch. Passes still find it.
    of_workspaces: bool


async def watch(
    namespaces: Sequence[str], enqueue: Callable[[Key], None], on_failure: Callable[[str], None], ready: asyncio.Event
) -> None:
    """A part that fails is tried again for ever, unless it is all the deployments of the cluster."""
    loop = asyncio.get_running_loop()
    starting = {_Part(namespace, each) for namespace in namespaces or [""] for each in (False, True)}
    # It warns that it handles no signals outside the main thread.
    logging.getLogger("kopf._core.reactor.running").setLevel(logging.ERROR)

    def from_thread(call: Callable[[Any], object], argument: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(call, argument)

    def note_start(part: _Part) -> None:
        starting.discard(part)
        if not starting:
            ready.set()

    def run(part: _Part, ended: asyncio.Queue[str]) -> None:
        watching = _watch(part, partial(from_thread, enqueue), partial(from_thread, note_start, part))
        from_thread(ended.put_nowait, asyncio.run(watching))

    async def keep_watching(part: _Part) -> None:
        ended: asyncio.Queue[str] = asyncio.Queue()
        while True:
            threading.Thread(target=run, args=(part, ended), daemon=True).start()
            cause = await ended.get()
            if not any(part):
                raise NoemataError(f"cannot watch the cluster; check the operator's RBAC: {cause}")
            log.error("watch.failed", extra={**part._asdict(), "error": cause})
            on_failure(part.namespace)
            note_start(part)
            await asyncio.sleep(RESTART_SECONDS)

    await asyncio.gather(*map(keep_watching, sorted(starting)))


async def _watch(part: _Part, enqueue: Callable[[Key], None], on_start: Callable[[], None]) -> str:
    """Returns why it ended."""
    registry = kopf.OperatorRegistry()
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    # Scanning would need permission to watch every CRD and namespace.
    settings.scanning.disabled = True
    settings.process.ultimate_exiting_timeout = None
    settings.watching.server_timeout = WATCH_SECONDS
    settings.watching.client_timeout = WATCH_SECONDS + 30
    settings.watching.connect_timeout = 20

    @kopf.on.login(registry=registry)
    def login(**arguments: Any) -> kopf.ConnectionInfo | None:
        # The same credentials as our own requests. Its login by service account would need cluster DNS.
        return kopf.login_via_client(**arguments)

    @kopf.on.startup(registry=registry)
    async def start(**_: Any) -> None:
        on_start()

    generations = Generations()

    async def deployment_changed(event: kopf.RawEvent, meta: kopf.Meta, **_: Any) -> None:
        if generations.is_news(event["type"], meta):
            enqueue(Key(meta["namespace"], meta["name"]))

    async def workspace_changed(event: kopf.RawEvent, body: kopf.Body, meta: kopf.Meta, **_: Any) -> None:
        if generations.is_news(event["type"], meta):
            enqueue(deployment_of(body))

    async def child_changed(meta: kopf.Meta, **_: Any) -> None:
        if owner := meta.annotations.get(OWNER):
            enqueue(Key(meta["namespace"], owner))

    if part.of_workspaces:
        kopf.on.event(GROUP, VERSION, "noemataworkspaces", registry=registry)(workspace_changed)
    else:
        kopf.on.event(GROUP, VERSION, "noematadeployments", registry=registry)(deployment_changed)
        for group, version, plural in CHILDREN:
            settings.watching.label_selectors[group, version, plural] = f"{MANAGED_BY}={OPERATOR}"
            kopf.on.event(group, version, plural, id=plural, registry=registry)(child_changed)

    try:
        await kopf.operator(
            registry=registry,
            settings=settings,
            standalone=True,
            # Without one, kopf asks for the name of a user that the image does not have.
            identity=cast(Any, OPERATOR),
            clusterwide=not part.namespace,
            namespaces=[part.namespace] if part.namespace else [],
        )
    except Exception as error:  # kopf's errors share no public base.
        return describe(error)
    return "it stopped"
