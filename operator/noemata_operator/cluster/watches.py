"""kopf's watches. A handler only names the deployment to look at, so kopf writes nothing and adds no finalizer."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import kopf

from noemata.support.errors import NoemataError, describe
from noemata_operator.children.naming import MANAGED_BY, OPERATOR, OWNER, Key
from noemata_operator.resources.fields import GROUP, VERSION

CHILDREN = (
    ("apps", "v1", "deployments"),
    ("batch", "v1", "jobs"),
    ("policy", "v1", "poddisruptionbudgets"),
    ("", "v1", "pods"),
    ("", "v1", "services"),
)
WATCH_SECONDS = 300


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
    namespaces: Sequence[str], enqueue: Callable[[Key], None], ready: asyncio.Event, stopping: asyncio.Event
) -> None:
    """kopf handles SIGTERM and SIGINT, and then sets `stopping` some seconds before it would return."""
    registry = kopf.OperatorRegistry()
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    # Scanning would need permission to watch every CRD and namespace.
    settings.scanning.disabled = True
    settings.watching.server_timeout = WATCH_SECONDS
    settings.watching.client_timeout = WATCH_SECONDS + 30
    settings.watching.connect_timeout = 20

    @kopf.on.login(registry=registry)
    def login(**arguments: Any) -> kopf.ConnectionInfo | None:
        # The same credentials as our own requests. Its login by service account would need cluster DNS.
        return kopf.login_via_client(**arguments)

    @kopf.on.cleanup(registry=registry)
    async def stop(**_: Any) -> None:
        stopping.set()

    generations = Generations()

    @kopf.on.event(GROUP, VERSION, "noematadeployments", registry=registry)
    async def deployment_changed(event: kopf.RawEvent, meta: kopf.Meta, **_: Any) -> None:
        if generations.is_news(event["type"], meta):
            enqueue(Key(meta["namespace"], meta["name"]))

    @kopf.on.event(GROUP, VERSION, "noemataworkspaces", registry=registry)
    async def workspace_changed(event: kopf.RawEvent, meta: kopf.Meta, spec: kopf.Spec, **_: Any) -> None:
        if generations.is_news(event["type"], meta):
            enqueue(Key(meta["namespace"], spec["deploymentRef"]["name"]))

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
            clusterwide=not namespaces,
            namespaces=namespaces,
            ready_flag=ready,
        )
    except Exception as error:  # kopf's errors share no public base.
        raise NoemataError(f"cannot watch the cluster; check the operator's RBAC: {describe(error)}") from None
