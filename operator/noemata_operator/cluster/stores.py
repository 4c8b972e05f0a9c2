"""Reads a spec's Secrets, and then its file store as the server identity."""

import asyncio
import base64
import logging
import socket
import tempfile
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from noemata.clickhouse.database import ACCESS_DENIED, LOGIN_REFUSED, ClickHouseError, UnreachableError
from noemata.clickhouse.server import ServerDatabase
from noemata.config.model import ClickHouseConfig, FileStoreConfig
from noemata.publishing.formats import Notes
from noemata.publishing.revisions import Revisions
from noemata.schema.record import read_record, read_store_id
from noemata.store.files import FileVersion
from noemata.store.remote import RemoteStore
from noemata.support import times
from noemata.support.errors import NoemataError, UsageError, describe
from noemata_operator.children.config import SecretItem, read_at_start, scheduler_files, tls_files
from noemata_operator.children.naming import Key
from noemata_operator.cluster.api import Api
from noemata_operator.cluster.failures import Failures
from noemata_operator.decisions.health import scheduled_refs
from noemata_operator.decisions.reports import comparable
from noemata_operator.decisions.world import RECORD_UNREADABLE, Access, Head, access_key
from noemata_operator.resources.deployment import DeploymentSpec
from noemata_operator.resources.fields import digest
from noemata_operator.resources.status import Obstacle

log = logging.getLogger(__name__)

READ_SECONDS = 15
MAX_CAUSE = 400


class _Connection:
    def __init__(self, url: str, username: str, password: str, certificates: Mapping[str, bytes]) -> None:
        """`certificates` are by the config's field."""
        self._folder = tempfile.TemporaryDirectory()
        files = {field: Path(self._folder.name, field) for field in certificates}
        for field, file in files.items():
            file.write_bytes(certificates[field])
        config = ClickHouseConfig.model_validate({"url": url, "username": username, "password": password, **files})
        # The last one read. Its notes name every workflow, so it can be large.
        self.head: tuple[FileVersion, Head] | None = None
        self.database = ServerDatabase.for_store(config)

    async def close(self) -> None:
        await self.database.close()
        self._folder.cleanup()


class Stores:
    """Keeps a deployment's connections from one pass to the next, since connecting costs more than reading."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._connections: dict[Key, dict[str, _Connection]] = {}
        # The keys of those, by `access_key`.
        self._routes: dict[Key, dict[str, str]] = {}
        self._failures: defaultdict[Key, Failures] = defaultdict(Failures)

    async def read(self, key: Key, specs: Collection[DeploymentSpec]) -> dict[str, Access]:
        """By `access_key`."""
        unused = self._connections.pop(key, {})
        kept = self._connections[key] = {}
        routes = self._routes[key] = {}
        accesses = {}
        # Specs that reach the store alike get one answer, so that a decision never sees it in two states.
        answers: dict[str, Access] = {}
        try:
            for name, spec in {access_key(spec): spec for spec in specs}.items():
                found = await self._secrets(key.namespace, spec)
                if isinstance(found, Obstacle):
                    accesses[name] = Access(obstacle=found)
                    continue
                values, fingerprint = found
                login = spec.clickhouse.server_secret_ref
                username, password = (
                    values[SecretItem(login.name, item)].decode(errors="replace")
                    for item in (login.username_key, login.password_key)
                )
                certificates = {field: values[item] for field, item in tls_files(spec.clickhouse).items()}
                route = routes[name] = digest(spec.clickhouse.url, username, password, repr(certificates))
                if route not in kept:
                    if route not in unused:
                        url = await as_seen_from(key.namespace, spec.clickhouse.url)
                        unused[route] = _Connection(url, username, password, certificates)
                    kept[route] = unused.pop(route)
                    answers[route] = await _read(kept[route], spec, password)
                accesses[name] = replace(answers[route], secrets=fingerprint)
        finally:
            # The next pass looks an unreachable host's name up again.
            unused |= {route: kept.pop(route) for route, answer in answers.items() if answer.obstacle}
            for connection in unused.values():
                await connection.close()
        return accesses

    async def errors(self, key: Key, spec: DeploymentSpec, head: Head) -> Mapping[str, str] | None:
        """Of the workflows whose last run failed, by ref. None if unknown. It follows `read`."""
        connection = self._connections[key].get(self._routes[key].get(access_key(spec), ""))
        scheduled = {ref for verdict in head.notes.workspaces.values() for ref in scheduled_refs(verdict)}
        if connection is None:
            return None
        try:
            async with asyncio.timeout(READ_SECONDS):
                return (
                    await self._failures[key].read(connection.database, spec, scheduled, times.now())
                    if scheduled
                    else {}
                )
        except (NoemataError, TimeoutError) as error:
            log.warning("history.unread", extra={"deployment": str(key), "error": describe(error)[:MAX_CAUSE]})
            return None

    async def forget(self, key: Key) -> None:
        self._routes.pop(key, None)
        self._failures.pop(key, None)
        for connection in self._connections.pop(key, {}).values():
            await connection.close()

    async def _secrets(self, namespace: str, spec: DeploymentSpec) -> tuple[Mapping[SecretItem, bytes], str] | Obstacle:
        """The values that schedulers need, and a hash of those whose change should restart them."""
        items = sorted(read_at_start(spec) | scheduler_files(spec))
        names = {(item.kind, item.name) for item in items}
        secrets = {(kind, name): await self._api.get(kind, namespace, name) for kind, name in names}
        values, salted = {}, []
        for item in items:
            secret = secrets[item.kind, item.name]
            if secret is None or item.key not in secret.get("data", {}):
                lack = "does not exist" if secret is None else f'has no key "{item.key}"'
                message = f'{item.kind} "{item.name}" {lack}. Make it in namespace {namespace}, or correct the spec.'
                return Obstacle(reason="SecretMissing", message=message, stalled=True)
            stored = secret["data"][item.key]
            values[item] = base64.b64decode(stored) if item.kind == "Secret" else stored.encode()
            if item in read_at_start(spec):
                # The hash is shown on pods. The UID keeps a weak password from being guessed from it.
                salted.append((secret["metadata"]["uid"], stored))
        return values, digest(salted)


async def as_seen_from(namespace: str, url: str) -> str:
    """A bare Service name means the one in the deployment's namespace, not in the operator's."""
    parts = urlsplit(url)
    host = str(parts.hostname)
    if "." in host or ":" in host:
        return url
    service = f"{host}.{namespace}.svc"
    try:
        await asyncio.get_running_loop().getaddrinfo(service, None)
    except socket.gaierror:
        return url
    return parts._replace(netloc=f"{service}:{parts.port}" if parts.port else service).geturl()


async def _read(connection: _Connection, spec: DeploymentSpec, password: str) -> Access:
    store = RemoteStore(
        connection.database, FileStoreConfig(**spec.file_store.model_dump(by_alias=False)), spec.namespace
    )
    try:
        async with asyncio.timeout(READ_SECONDS):
            # A lagging replica's record would stop the schedulers that match the current one.
            record = await read_record(store, fresh=True)
            if record is None:
                return Access()
            head, store_id = await _head(store, connection), await read_store_id(store)
    except TimeoutError:
        return Access(obstacle=_obstacle(UnreachableError(f"{spec.clickhouse.url} did not answer"), spec, password))
    except Exception as error:  # What answers at the URL may be anything, and the status must still say so.
        return Access(obstacle=_obstacle(error, spec, password))
    return Access(record=comparable(record), written_by=record.written_by.deployment, head=head, store_id=store_id)


async def _head(store: RemoteStore, connection: _Connection) -> Head | None:
    revisions = Revisions(store)
    try:
        if (version := await revisions.head(fresh=True)) is None:
            return None
        if connection.head is None or connection.head[0] != version:
            revision = await revisions.at(version)
            connection.head = version, Head(revision.id, revision.managed_by, Notes.of(revision.notes))
        return connection.head[1]
    except NoemataError as error:
        if isinstance(error, ClickHouseError):
            raise
        # A damaged revision says nothing about the schema. The publishing Job mends it, or reports it.
        return None


def _obstacle(error: Exception, spec: DeploymentSpec, password: str) -> Obstacle:
    cause = describe(error)[:MAX_CAUSE].rstrip(".")
    secret = f'Secret "{spec.clickhouse.server_secret_ref.name}"'
    code = error.code if isinstance(error, ClickHouseError) else None
    if code in LOGIN_REFUSED:
        hint = " Its password ends in a line break, as `echo` without -n leaves." if password.endswith("\n") else ""
        message = f"ClickHouse refuses the user and password in {secret}. Correct them.{hint}"
        return Obstacle(reason="LoginRefused", message=message, stalled=True)
    if code == ACCESS_DENIED:
        message = f"The user in {secret} needs GRANT SELECT, INSERT ON {spec.file_store.database}.*: {cause}."
        return Obstacle(reason="MissingGrant", message=message, stalled=True)
    if isinstance(error, UsageError):
        message = (
            f"A certificate that spec.clickhouse names is not in PEM, or lacks its key ({cause.partition(':')[0]})."
        )
        return Obstacle(reason="InvalidCertificate", message=message, stalled=True)
    if isinstance(error, UnreachableError):
        message = f"The operator cannot read the schema record: {cause}. Check spec.clickhouse and network policies."
        return Obstacle(reason="ClickHouseUnreachable", message=message)
    return Obstacle(reason=RECORD_UNREADABLE, message=f"The operator cannot read the schema record: {cause}.")
