"""The file store under a profile that would cut its answers short without an error."""

from noemata.store.files import File
from noemata.store.remote import RemoteStore
from noemata.support import times
from tests.harness.workflows import UnderProfile


async def test_it_lists_every_file(backends, remote):
    paths = [f".shared/folder/{number}" for number in range(6)]
    await backends.store.write([File(path, path.encode(), times.now()) for path in paths])
    store = RemoteStore(UnderProfile(backends.database, {"limit": 2, "offset": 1}), remote().file_store, "default")
    assert sorted(await store.paths(".shared/folder/")) == sorted(await store.stat(paths)) == paths
