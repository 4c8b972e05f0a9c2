"""Logins. Only a hash of each token is kept, because workflow SQL runs as the identity that can read them."""

import hashlib
import secrets
from dataclasses import dataclass
from typing import Protocol

import msgspec
from cachetools import LRUCache

from noemata.clickhouse.database import Database, Settings
from noemata.config import Config
from noemata.delivery.destinations.table import insert_rows
from noemata.schema.tables import SESSIONS_TABLE
from noemata.sql.quoting import literal, qualified
from noemata.support import times
from noemata.support.times import Millis

MAX_SESSIONS_IN_MEMORY = 10_000


@dataclass(frozen=True, slots=True)
class Session:
    user: str
    created_at: Millis
    expires_at: Millis


class SessionStore(Protocol):
    async def put(self, token_hash: str, session: Session, *, revoked: bool) -> None: ...

    async def get(self, token_hash: str) -> Session | None: ...


class Sessions:
    def __init__(self, config: Config, store_database: Database | None) -> None:
        self._duration = config.server.session_duration
        self._store: SessionStore = _Memory() if store_database is None else _Table(config, store_database)

    async def open(self, user: str) -> tuple[str, Session]:
        token, now = secrets.token_urlsafe(32), times.now()
        session = Session(user, now, now + self._duration)
        await self._store.put(_hash(token), session, revoked=False)
        return token, session

    async def find(self, token: str) -> Session | None:
        session = await self._store.get(_hash(token))
        return session if session and session.expires_at > times.now() else None

    async def close(self, token: str) -> None:
        if session := await self.find(token):
            await self._store.put(_hash(token), session, revoked=True)


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class _Memory:
    def __init__(self) -> None:
        self._sessions: LRUCache[str, Session | None] = LRUCache(MAX_SESSIONS_IN_MEMORY)

    async def put(self, token_hash: str, session: Session, *, revoked: bool) -> None:
        self._sessions[token_hash] = None if revoked else session

    async def get(self, token_hash: str) -> Session | None:
        return self._sessions.get(token_hash)


class _Table:
    def __init__(self, config: Config, database: Database) -> None:
        self._database = database
        self._table = qualified(config.sessions_database, SESSIONS_TABLE)
        self._namespace = config.namespace
        # The next request may go to another replica of ClickHouse.
        self._write_settings: Settings = {"insert_quorum": "auto"} if config.file_store.cluster else {}

    async def put(self, token_hash: str, session: Session, *, revoked: bool) -> None:
        row = {
            "namespace": self._namespace,
            "token_hash": token_hash,
            "user": session.user,
            "created_at": times.format_time(session.created_at),
            "expires_at": times.format_time(session.expires_at),
            "revoked": int(revoked),
        }
        await insert_rows(self._database, self._table, list(row), [list(row.values())], self._write_settings)

    async def get(self, token_hash: str) -> Session | None:
        reply = await self._database.query(
            f"SELECT revoked, user, toUnixTimestamp64Milli(created_at), toUnixTimestamp64Milli(expires_at) "
            f"FROM {self._table} WHERE namespace = {literal(self._namespace)} AND token_hash = {literal(token_hash)} "
            "ORDER BY revoked DESC LIMIT 1",
            format="JSONCompactEachRow",
        )
        if not reply.strip():
            return None
        revoked, user, created_at, expires_at = msgspec.json.decode(reply)
        return None if revoked else Session(user, int(created_at), int(expires_at))
