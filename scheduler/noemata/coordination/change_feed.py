"""Tells a workflow's owner that another process changed its record, so that owners need not poll every record."""

import asyncio

import msgspec

from noemata.coordination.coordinator import Coordinator, decode_hint
from noemata.support.batching import Batcher

FEED_KEY = "notices"
KEPT = 200


class _Feed(msgspec.Struct, frozen=True):
    posted: int = 0
    # The latest ones, oldest first.
    refs: list[str] = []


class ChangeFeed:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._posts: Batcher[str, None] = Batcher(self._post_all, limit=KEPT)
        self._seen = 0

    async def post(self, ref: str) -> None:
        await self._posts.submit(ref)

    async def fresh(self) -> list[str] | None:
        """None when more were posted than are kept, so that any record may have changed."""
        feed = decode_hint(await self._coordinator.get(FEED_KEY), _Feed, _Feed())
        unseen, self._seen = feed.posted - self._seen, feed.posted
        if not 0 <= unseen <= len(feed.refs):
            return None
        return feed.refs[-unseen:] if unseen > 0 else []

    async def _post_all(self, refs: list[str]) -> list[None]:
        while True:
            entry = await self._coordinator.get(FEED_KEY)
            feed = decode_hint(entry, _Feed, _Feed())
            feed = _Feed(feed.posted + len(refs), (feed.refs + refs)[-KEPT:])
            if await self._coordinator.swap(FEED_KEY, entry, msgspec.json.encode(feed)):
                return [None] * len(refs)
            await asyncio.sleep(0)
