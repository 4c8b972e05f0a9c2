import asyncio

import pytest

from noemata.state.payloads import PayloadMissingError, Payloads, unpacked
from noemata.store.cached import CachedStore
from noemata.store.files import File, FileId, StoreError, content_hash
from tests.harness.memory import MemoryStore, Recording

FOLDER = "@frames/.shared/workflows/a.workflows.json/w"
MIB = 1 << 20


@pytest.fixture
def storage():
    return Recording(MemoryStore())


async def reads_storage(cache, storage, path, content):
    storage.calls.clear()
    file = FileId(path, content_hash(content))
    assert await cache.read([file]) == {file: content}
    return storage.names() == ["read"]


async def test_a_file_over_4_mib_is_not_kept(storage):
    cache, fits, too_large = CachedStore(storage), bytes(4 * MIB), bytes(4 * MIB + 1)
    await cache.write([File("fits", fits, 0), File("large", too_large, 0)])
    assert not await reads_storage(cache, storage, "fits", fits)
    assert await reads_storage(cache, storage, "large", too_large)


async def test_past_32_mib_the_least_recently_used_goes(storage):
    cache, content = CachedStore(storage), bytes(4 * MIB)
    await cache.write([File(str(number), content, 0) for number in range(8)])
    assert not await reads_storage(cache, storage, "0", content)
    await cache.write([File("one more", b"x", 0)])
    assert not await reads_storage(cache, storage, "0", content)
    assert await reads_storage(cache, storage, "1", content)


async def test_state_is_reused_only_after_storage_has_listed_it(storage):
    payloads = Payloads(CachedStore(storage))
    pointer = await payloads.write(FOLDER, b"state", 0)
    assert await unpacked(await payloads.read(FOLDER, pointer)) == b"state"
    assert storage.names() == ["write", "stat"]
    storage.adapter.versions.clear()
    with pytest.raises(PayloadMissingError):
        await payloads.read(FOLDER, pointer)


async def test_a_write_reaches_storage_even_if_it_is_cached(storage):
    payloads = Payloads(CachedStore(storage))
    for _ in range(2):
        await payloads.write(FOLDER, b"state", 0)
    assert storage.names() == ["write", "write"]


class Picky(MemoryStore):
    async def write(self, files):
        if b"bad" in [await unpacked(file.content) for file in files]:
            raise StoreError("refused")
        await super().write(files)


async def test_a_refused_payload_fails_alone():
    payloads = Payloads(Picky())
    writes = (payloads.write(FOLDER, b"bad" if number == 5 else b"good", number) for number in range(20))
    results = await asyncio.gather(*writes, return_exceptions=True)
    assert [isinstance(result, StoreError) for result in results] == [number == 5 for number in range(20)]


async def test_a_store_that_refuses_all_is_not_flooded():
    storage = Recording(Picky())
    payloads = Payloads(storage)
    await asyncio.gather(*(payloads.write(FOLDER, b"bad", number) for number in range(200)), return_exceptions=True)
    assert len(storage.calls) == 3
