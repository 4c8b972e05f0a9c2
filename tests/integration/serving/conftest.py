import itertools
from contextlib import ExitStack

import pytest

from tests.harness.levels import Levels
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
