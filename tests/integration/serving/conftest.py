import itertools
from contextlib import ExitStack

import pytest

from tests.harness.levels import FILE, FRAME, Levels
from tests.harness.scheduler import SchedulerProcess


@pytest.fixture
def levels(clickhouse, database):
    return Levels(clickhouse, database)


@pytest.fixture
def start(tmp_path, workspace):
    """Starts a scheduler in the workspace. All are killed at the end, and none may have logged a traceback."""
    numbers, started = itertools.count(), []
    with ExitStack() as stack:

        def start_one(*words):
            started.append(SchedulerProcess(tmp_path / f"scheduler-{next(numbers)}", workspace, words or ["serve"]))
            return stack.enter_context(started[-1])

        yield start_one
    for scheduler in started:
        assert "Traceback" not in scheduler.log.read_text(), scheduler.log.read_text()[-4000:]


@pytest.fixture
def deploy(workspace, clickhouse, zookeeper, database, store_database):
    def deployed(workflows, *destinations, frame=FRAME, fs="remote", delivery=None, **config):
        workspace.write({"@frames/index.frame.json": frame, FILE: workflows}).configure(
            fs=fs,
            clickhouse=clickhouse.config(database),
            file_store={"database": store_database},
            keeper={"hosts": [zookeeper.address]} if fs == "remote" else None,
            workflows={"enabled": True, "delivery": {"destinations": destinations, **(delivery or {})}, **config},
        )
        workspace.noemata("schema", "upgrade")
        workspace.noemata("publish")

    return deployed
