import pytest

from tests.harness.cluster import Cluster


@pytest.fixture(autouse=True)
def _no_crash_is_logged(caplog):
    yield
    assert [record.exc_text or record.msg for record in caplog.get_records("call") if record.exc_info] == []


@pytest.fixture
def cluster():
    cluster = Cluster()
    yield cluster
    cluster.close()
