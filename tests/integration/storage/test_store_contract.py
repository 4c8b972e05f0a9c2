import asyncio
import os
import subprocess

import pytest

from noemata.app.backends import open_backends
from noemata.clickhouse.database import UnreachableError
from noemata.publishing.revisions import Revisions
from noemata.schema.gate import require_schema
from noemata.schema.upgrade import upgrade_schema
from noemata.state.payloads import PayloadMissingError, Payloads, Pointer, unpacked
from noemata.store.areas import AREA_EXPRESSION, area_of
from noemata.store.cached import CachedStore
from noemata.store.files import File, FileId, content_hash, read_current, replace
from noemata.store.local import LocalStore
from noemata.store.remote import RemoteStore
from noemata.support import times
from noemata.support.errors import NoemataError
from tests.harness.memory import MemoryStore

FOLDER = "@frames/pay'm\\ents ü/.shared/workflows/checks.workflows.json/errors"
NOW = times.now()


@pytest.fixture(params=["remote", "local", "memory", "cached"])
async def store(request, tmp_path, remote):
    if request.param == "remote":
        await upgrade_schema(remote())
        async with open_backends(remote()) as backends:
            yield backends.store
    else:
        yield {"local": LocalStore(tmp_path), "memory": MemoryStore(), "cached": CachedStore(MemoryStore())}[
            request.param
        ]


async def test_the_last_write_is_current_even_from_a_slow_clock(store):
    assert await read_current(store, ".shared/head.json") is None
    await replace(store, ".shared/head.json", b"from a fast clock", NOW + times.HOUR)
    await replace(store, ".shared/head.json", b"later", NOW)
    assert await read_current(store, ".shared/head.json") == b"later"


async def test_payloads_keep_every_byte_and_absence_is_an_error(store):
    payloads = Payloads(store)
    contents = [bytes(range(256)) * number for number in range(40)]
    pointers = await asyncio.gather(*(payloads.write(FOLDER, content, NOW) for content in contents))
    assert await payloads.write(FOLDER, contents[1], NOW) == pointers[1]
    stored = await asyncio.gather(*(payloads.read(FOLDER, pointer) for pointer in pointers))
    assert [await unpacked(content) for content in stored] == contents
    assert len(stored[-1]) < len(contents[-1]) / 10
    with pytest.raises(PayloadMissingError):
        await payloads.read(FOLDER, Pointer("0" * 64, NOW))


async def test_revisions_keep_their_files_and_roll_back(store):
    revisions = Revisions(store)
    first = await revisions.publish({"@frames/a.frame.json": b"one", "@frames/b.frame.json": b"gone"})
    second = await revisions.publish({"@frames/a.frame.json": b"two"})
    assert await revisions.publish({"@frames/a.frame.json": b"two"}) == second
    assert await revisions.files(await revisions.current()) == {"@frames/a.frame.json": b"two"}
    assert {revision.id for revision in await revisions.all()} == {first.id, second.id}
    await revisions.roll_back(first.id)
    assert (await revisions.files(await revisions.current()))["@frames/b.frame.json"] == b"gone"
    with pytest.raises(NoemataError, match="no revision"):
        await revisions.roll_back("../head")


async def test_a_managed_revision_is_only_taken_over_on_purpose(store):
    revisions = Revisions(store)
    by_hand = await revisions.publish({"@frames/a.frame.json": b"one"})
    await revisions.publish({"@frames/a.frame.json": b"one"}, managed_by="monitoring/prod", notes={"a": [1]})
    for change in (revisions.publish({}), revisions.roll_back(by_hand.id)):
        with pytest.raises(NoemataError, match="monitoring/prod"):
            await change
    assert (await revisions.publish({}, take_over=True)).managed_by is None


async def test_search_takes_text_literally_and_never_sees_state(store):
    contents = {"@frames/a.json": "100% Überlast".encode(), "@frames/b.json": b"100 x berlast"}
    await store.keep(contents, NOW)
    await store.write([File(f"{FOLDER}/state-1-a.bin", contents["@frames/a.json"], NOW)])
    ids = [FileId(path, content_hash(content)) for path, content in contents.items()]
    among = [*ids, FileId(f"{FOLDER}/state-1-a.bin", ids[0].hash)]
    assert await store.search("0% üBER", among) == ids[:1]
    assert await store.search("1_0", among) == []


@pytest.mark.parametrize(
    ("path", "area"),
    [
        (f"{FOLDER}/state-1-ab.bin", 2),
        (".shared/workflows/a/b/state", 2),
        ("@frames/new\nline/.shared/workflows/a/b/state-1.bin", 2),
        (f"{FOLDER}/runs/1/journal.json", 1),
        (f"{FOLDER}/schedule.json", 0),
        (f"{FOLDER}/state/deeper", 0),
        ("@frames/xshared/workflows/a/b/state.frame.json", 0),
    ],
)
def test_clickhouse_and_python_agree_on_areas(clickhouse, path, area):
    assert area_of(path) == area
    assert clickhouse.sql(f"SELECT {AREA_EXPRESSION} FROM (SELECT unhex('{path.encode().hex()}') AS path)") == str(area)


async def test_namespaces_have_their_own_revisions(backends, remote):
    await Revisions(backends.store).publish({"@frames/a.frame.json": b"one"})
    async with open_backends(remote(namespace="other")) as other:
        assert await Revisions(other.store).current() is None
        assert await Revisions(other.store).all() == []


async def test_the_ttl_takes_only_what_has_expired(backends, clickhouse, store_database):
    ages = {"state-old": 15, "state-young": 13, "runs/old": 8, "runs/young": 6, "definition": 400}
    await backends.store.write([File(f"{FOLDER}/{name}", b"x", NOW - days * times.DAY) for name, days in ages.items()])
    for table in ("file_versions", "file_blobs"):
        clickhouse.sql(f"OPTIMIZE TABLE {store_database}.{table} FINAL")
        rows = clickhouse.rows(f"SELECT path FROM {store_database}.{table} WHERE path LIKE '@frames%'")
        assert {row["path"].removeprefix(f"{FOLDER}/") for row in rows} == {"state-young", "runs/young", "definition"}


async def test_a_corrupt_blob_is_missing_not_returned(backends, clickhouse, store_database):
    payloads = Payloads(backends.store)
    pointer = await payloads.write(FOLDER, b"good", NOW)
    clickhouse.sql(
        f"ALTER TABLE {store_database}.file_blobs UPDATE content = 'bad' WHERE area = 2 SETTINGS mutations_sync = 1"
    )
    with pytest.raises(PayloadMissingError):
        await payloads.read(FOLDER, pointer)


async def test_search_uses_the_text_index(backends, clickhouse, store_database):
    await backends.store.keep({"@frames/a.json": b"needle"}, NOW)
    query = f"SELECT path FROM {store_database}.file_blobs WHERE search_text LIKE lowerUTF8('%NEEDLE%')"
    assert "search_index" in clickhouse.sql(f"EXPLAIN indexes = 1 {query}")


async def test_local_payloads_expire_and_stay_out_of_git(tmp_path):
    store = LocalStore(tmp_path)
    old, young = [(await Payloads(store).write(FOLDER, content, NOW)).file(FOLDER) for content in (b"old", b"young")]
    await Revisions(store).publish({"@frames/a.frame.json": b"{}"})
    os.utime(tmp_path / old.path, (0, 0))
    await store.expire(NOW - times.DAY)
    assert list(await store.read([old, young])) == [young]
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    assert subprocess.check_output(["git", "-C", tmp_path, "status", "--porcelain"]) == b""


async def test_a_damaged_head_can_be_replaced(store):
    await replace(store, ".shared/head.json", b'{"revision": "lost"}', NOW)
    with pytest.raises(NoemataError, match="--take-over"):
        await Revisions(store).publish({})
    assert await Revisions(store).publish({}, take_over=True) == await Revisions(store).current()


async def test_a_proxys_page_is_an_outage_and_not_a_crash(remote):
    class Proxy:
        async def query(self, sql, **options):
            return b"<html>Down for maintenance</html>"

    config = remote()
    for attempt in (
        Revisions(RemoteStore(Proxy(), config.file_store, "default")).head(),
        require_schema(config, Proxy()),
    ):
        with pytest.raises(UnreachableError, match="not ClickHouse"):
            await attempt
