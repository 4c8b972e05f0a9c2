"""kopf's watches. A handler only names the deployment to look at, so kopf writes nothing and adds no finalizer.

kopf stops all of its watches when one is refused, and cancels every task of its event loop. So each namespace has a
kopf and a thread of its own.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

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


async def watch(
    namespaces: Sequence[str], enqueue: Callable[[Key], None], on_failure: Callable[[str], None], ready: asyncio.Event
) -> None:
    """One of several namespaces that cannot be watched is tried again for ever."""
    loop, starting = asyncio.get_running_loop(), set(namespaces or [""])
    # It warns that it handles no signals outside the main thread.
    logging.getLogger("kopf._core.reactor.running").setLevel(logging.ERROR)

    def note_start(namespace: str) -> None:
        starting.discard(namespace)
        if not starting:
            ready.set()

    async def keep_watching(namespace: str) -> None:
        while True:
            ended: asyncio.Queue[str] = asyncio.Queue()

            def run(ended: asyncio.Queue[str] = ended) -> None:
                cause = asyncio.run(
                    _watch(namespace, lambda key: later(enqueue, key), lambda: later(note_start, namespace))
                )
                later(ended.put_nowait, cause)

            threading.Thread(target=run, name=f"watch {namespace}", daemon=True).start()
            cause = await ended.get()
            if not namespace:
                raise NoemataError(f"cannot watch the cluster; check the operator's RBAC: {cause}")
            log.error("watch.failed", extra={"namespace": namespace, "error": cause})
            on_failure(namespace)
            note_start(namespace)
            await asyncio.sleep(RESTART_SECONDS)

    def later(call: Callable[[Any], object], argument: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(call, argument)

    await asyncio.gather(*map(keep_watching, sorted(starting)))


async def _watch(namespace: str, enqueue: Callable[[Key], None], on_start: Callable[[], None]) -> str:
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

    @kopf.on.event(GROUP, VERSION, "noematadeployments", registry=registry)
    async def deployment_changed(event: kopf.RawEvent, meta: kopf.Meta, **_: Any) -> None:
        if generations.is_news(event["type"], meta):
            enqueue(Key(meta["namespace"], meta["name"]))

    @kopf.on.event(GROUP, VERSION, "noemataworkspaces", registry=registry)
    async def workspace_changed(event: kopf.RawEvent, body: kopf.Body, meta: kopf.Meta, **_: Any) -> None:
        if generations.is_news(event["type"], meta):
            enqueue(deployment_of(body))

    async def child_changed(meta: kopf.Meta, **_: Any) -> None:
        if owner := meta.annotations.get(OWNER):
            enqueue(Key(meta["namespace"], owner))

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
            clusterwide=not namespace,
            namespaces=[namespace] if namespace else [],
        )
    except Exception as error:  # kopf's errors share no public base.
        return describe(error)
    return "it stopped"
