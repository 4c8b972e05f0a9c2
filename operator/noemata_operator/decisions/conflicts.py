"""Keeps deployments that share a file store from undoing each other's work."""

from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from noemata_operator.children.naming import Key
from noemata_operator.decisions.world import RETENTION_FIELDS, Access
from noemata_operator.resources.deployment import DeploymentSpec
from noemata_operator.resources.fields import Json
from noemata_operator.resources.status import Obstacle, Release

Retention = tuple[int, ...]
_UNREAD = Access()


@dataclass(frozen=True, slots=True)
class Peer:
    key: Key
    created: str
    spec: DeploymentSpec
    # Whether it has been let start pods on the ClickHouse that its spec names.
    settled: bool = False
    # None until the store has been made, and in a store of the first release.
    store_id: str | None = None

    @property
    def retention(self) -> Retention:
        return tuple(getattr(self.spec.file_store, name) for name in RETENTION_FIELDS)

    @property
    def address(self) -> tuple[str, int | None, str]:
        """For a store with no id. A Service has several names, and its shortest means another in each namespace."""
        url = urlsplit(self.spec.clickhouse.url)
        host = str(url.hostname).removesuffix(".cluster.local").removesuffix(".svc")
        return host if "." in host else f"{host}.{self.key.namespace}", url.port, self.spec.file_store.database


def retention_of(record: Json | None) -> Retention | None:
    return None if record is None else tuple(record[name] for name in RETENTION_FIELDS)


def _shares_store(me: Peer, peer: Peer, access: Access) -> bool:
    if peer.key == me.key or peer.spec.file_store.database != me.spec.file_store.database:
        return False
    if me.store_id and peer.store_id:
        return me.store_id == peer.store_id
    return peer.address == me.address or str(peer.key) == access.written_by


def shares_workflows(me: Peer, peer: Peer, access: Access = _UNREAD) -> bool:
    return _shares_store(me, peer, access) and peer.spec.namespace == me.spec.namespace


def namespace_conflict(me: Peer, peers: Sequence[Peer], access: Access) -> Obstacle | None:
    """Pods on one store and namespace are one roster, and would run each other's workflows."""
    for peer in () if me.settled else peers:
        comes_first = peer.settled or (peer.created, peer.key) < (me.created, me.key)
        if shares_workflows(me, peer, access) and comes_first:
            return Obstacle(
                reason="NamespaceConflict",
                message=f'NoemataDeployment {peer.key} has this file store and spec.namespace "{me.spec.namespace}", '
                "so their pods would run each other's workflows. Delete this one, and make it again with another "
                "spec.namespace or fileStore.database.",
                stalled=True,
            )
    return None


def retention_conflict(me: Peer, peers: Sequence[Peer], access: Access, active: Release | None) -> Obstacle | None:
    """Whoever wants what the store already has keeps it. Among the others, the oldest deployment decides."""
    stored = retention_of(access.record)
    if access.obstacle or stored == me.retention:
        return None
    for peer in peers:
        comes_first = peer.retention == stored or (peer.created, peer.key) < (me.created, me.key)
        if _shares_store(me, peer, access) and peer.retention != me.retention and comes_first:
            return _retention_obstacle(str(peer.key), peer.retention)
    # A deployment that this operator cannot see changed it since. Changing it back would start a fight.
    unseen = access.written_by not in (None, str(me.key), *(str(peer.key) for peer in peers))
    if unseen and stored and active and retention_of(active.record) == me.retention:
        return _retention_obstacle(str(access.written_by), stored)
    return None


def _retention_obstacle(other: str, retention: Retention) -> Obstacle:
    return Obstacle(
        reason="RetentionConflict",
        message=f"NoemataDeployment {other} shares this file store, with runRetentionDays {retention[0]} and "
        f"scheduleStateRetentionDays {retention[1]}. Give both the same values, or use another fileStore.database.",
        stalled=True,
    )


def publishing_conflict(me: Peer, peers: Sequence[Peer], manager: str | None) -> Obstacle | None:
    """A revision whose manager is gone may be taken over."""
    for peer in peers:
        if str(peer.key) == manager and shares_workflows(me, peer, Access(written_by=manager)):
            return Obstacle(
                reason="ManagedElsewhere",
                message=f"NoemataDeployment {manager} publishes to the same file store and namespace. Point these "
                "workspaces at it, or make a deployment with another spec.namespace.",
                stalled=True,
            )
    return None
