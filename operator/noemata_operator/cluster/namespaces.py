"""Reads across the watched namespaces, of which any may be deleted, and take the operator's permissions with it."""

import asyncio
from collections.abc import Collection, Sequence
from http import HTTPStatus

from noemata_operator.children.naming import Key
from noemata_operator.cluster.api import Api, ApiError
from noemata_operator.resources.fields import Json


class Namespaces:
    """No `watched` namespace means all."""

    def __init__(self, api: Api, watched: Sequence[str]) -> None:
        self._api = api
        self._watched = watched

    async def deployment(self, key: Key) -> Json | None:
        if self._watched and key.namespace not in self._watched:
            return None
        try:
            return await self._api.get("NoemataDeployment", key.namespace, key.name)
        except ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN and await self._is_gone(key.namespace):
                return None
            raise

    async def find(self, kind: str, only: str | None = None, **selectors: str) -> tuple[list[Json], set[str]]:
        """What there is, and the namespaces that exist but may not be read."""
        unseen = set()

        async def within(namespace: str) -> list[Json]:
            try:
                return await self._api.find(kind, namespace, **selectors)
            except ApiError as error:
                if error.status != HTTPStatus.FORBIDDEN or not self._watched:
                    raise
                if not await self._is_gone(namespace):
                    unseen.add(namespace)
                return []

        found = await asyncio.gather(*map(within, [only] if only else self._watched or [""]))
        return [resource for resources in found for resource in resources], unseen

    async def labels(self, names: Collection[str]) -> dict[str, dict[str, str]]:
        if self._watched:
            found = await asyncio.gather(*(self._api.get("Namespace", "", name) for name in names))
        else:
            found = [*await self._api.find("Namespace", "")] if names else []
        return {each["metadata"]["name"]: each["metadata"].get("labels", {}) for each in found if each}

    async def _is_gone(self, name: str) -> bool:
        try:
            namespace = await self._api.get("Namespace", "", name)
        except ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN:
                return False
            raise
        return namespace is None or "deletionTimestamp" in namespace["metadata"]
