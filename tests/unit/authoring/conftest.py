import pytest

from tests.harness.in_process import InProcessWorkspace


@pytest.fixture
def workspace(tmp_path):
    return InProcessWorkspace(tmp_path / "my café alerts")
