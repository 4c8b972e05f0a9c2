import uuid
from contextlib import ExitStack
from typing import NamedTuple

import pytest

from tests.harness.processes import wait_until
from tests.harness.scheduler import SchedulerProcess
from tests.harness.shop import FILES, SCHEDULED, TRAFFIC
from tests.harness.workspaces import Workspace


class Deployment(NamedTuple):
    workspace: Workspace
    replicas: list
    store: str


@pytest.fixture(scope="package")
def shop(clickhouse, zookeeper, tmp_path_factory):
    """Two replicas that have run each of the shop's workflows."""
    folder, name = tmp_path_factory.mktemp("shop"), f"test_{uuid.uuid4().hex[:12]}"
    clickhouse.sql(f"CREATE DATABASE {name}")
    clickhouse.sql(TRAFFIC, name)
    workspace = Workspace(folder / "workspace").write(FILES)
    workspace.configure(
        fs="remote",
        clickhouse=clickhouse.config(name),
        file_store={"database": f"{name}_store"},
        keeper={"hosts": [zookeeper.address]},
        workflows={"enabled": True},
    )
    workspace.noemata("schema", "upgrade")
    workspace.noemata("publish")
    with ExitStack() as stack:
        replicas = [stack.enter_context(SchedulerProcess(folder / f"replica-{n}", workspace)) for n in range(2)]
        recorded = f"SELECT uniqExact(workflow) FROM {name}_store.workflow_runs"
        wait_until(lambda: int(clickhouse.sql(recorded)) == SCHEDULED, "a run of each workflow")
        yield Deployment(workspace, replicas, f"{name}_store")
    for database in (name, f"{name}_store"):
        clickhouse.sql(f"DROP DATABASE {database} SYNC")
    for replica in replicas:
        log = replica.log.read_text()
        assert "Traceback" not in log, log[-4000:]
        assert "s3cret" not in log
