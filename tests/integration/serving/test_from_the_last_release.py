"""The last release runs a deployment, and this one takes it over by hand."""

import asyncio
import subprocess
import time

import pytest

from tests.fixtures.save import FILES, source_sql
from tests.harness.alertmanager import Alertmanager
from tests.harness.images import RELEASED_COMMIT
from tests.harness.processes import REPOSITORY, eventually
from tests.harness.receiver import Receiver
from tests.harness.scheduler import SchedulerProcess
from tests.harness.workspaces import Workspace

WORKFLOWS = [f"@frames/index.workflows.json#{name}" for name in FILES["@frames/index.workflows.json"]]


@pytest.fixture
def released(tmp_path):
    """The environment in which `noemata` is the last release."""
    archive = tmp_path / "released.zip"
    subprocess.run(
        ["git", "archive", f"--output={archive}", f"{RELEASED_COMMIT}:scheduler"], cwd=REPOSITORY, check=True
    )
    subprocess.run(["python3", "-m", "zipfile", "-e", archive, tmp_path / "released"], check=True)
    return {"PYTHONPATH": str(tmp_path / "released")}


@pytest.mark.parametrize("fs", ["local", "remote"])
async def test_open_alerts_and_memory_carry_over_with_no_new_page(
    tmp_path, released, clickhouse, zookeeper, database, store_database, fs
):
    for statement in source_sql(int(time.time())):
        clickhouse.sql(statement, database)

    async def run_all(scheduler):
        await eventually(lambda: all(scheduler.runs(workflow=ref) >= 2 for ref in WORKFLOWS), "runs of every workflow")

    async with Receiver() as pager:
        with Alertmanager(tmp_path / "alertmanager", receiver=pager.url) as alertmanager:
            destinations = [{"type": "stdout"}, alertmanager.destination(resend_interval="200ms")]
            workspace = Workspace(tmp_path / "workspace").write(FILES)
            workspace.configure(
                fs=fs,
                clickhouse=clickhouse.config(database),
                file_store={"database": store_database},
                keeper={"hosts": [zookeeper.address]} if fs == "remote" else None,
                workflows={"enabled": True, "delivery": {"destinations": destinations}},
            )
            with SchedulerProcess(tmp_path / "old", workspace, ["up"], released) as old:
                await asyncio.to_thread(workspace.noemata, "publish", env=released)
                await run_all(old)
                # Three open alerts, and two records.
                await pager.wait_for(5)
                assert await asyncio.to_thread(old.terminate) == 0
            before = {alert["fingerprint"]: alert["startsAt"] for alert in alertmanager.alerts()}

            await asyncio.to_thread(workspace.noemata, "schema", "check", status=3 if fs == "remote" else 0)
            with SchedulerProcess(tmp_path / "new", workspace, ["up"]) as new:
                await run_all(new)
                assert {alert["fingerprint"]: alert["startsAt"] for alert in alertmanager.alerts()} == before
                assert (new.events(), len(pager.accepted)) == ([], 5)

                clickhouse.sql("INSERT INTO levels VALUES (now(), 'silent', 2)", database)
                await eventually(lambda: len(new.events()) == 2, "what only its memory can tell")
                assert {(event["name"], event["kind"]) for event in new.events()} == {
                    ("disappears", "resolved"),
                    ("value_change", "changed"),
                }
                await eventually(lambda: not alertmanager.alerts(alertname="disappears"), "the old alert to end")
