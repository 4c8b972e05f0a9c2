"""From rows to a page, with real processes throughout."""

import asyncio

from noemata.delivery.destinations.alert_format import page_of
from tests.harness.alertmanager import Alertmanager
from tests.harness.clickhouse import ClickHouse
from tests.harness.levels import FILE, FRAME, Levels, check, ref
from tests.harness.processes import eventually
from tests.harness.receiver import Receiver
from tests.harness.scheduler import SchedulerProcess


async def is_resent(alertmanager):
    [before] = alertmanager.alerts()
    await eventually(lambda: alertmanager.alerts()[0]["endsAt"] > before["endsAt"], "a resend")


async def test_an_alert_fires_outlives_restarts_and_an_outage_and_resolves(tmp_path, workspace):
    async with Receiver() as pager:
        with (
            ClickHouse(tmp_path / "clickhouse") as clickhouse,
            Alertmanager(tmp_path / "alertmanager", receiver=pager.url) as alertmanager,
        ):
            clickhouse.sql("CREATE DATABASE otel")
            levels = Levels(clickhouse, "otel")
            levels.sql("ALTER TABLE levels ADD COLUMN `http.status_code` UInt16 MATERIALIZED 503")
            detector = {"@detector/threshold": {"value": "Now", "above": 5, "group_by": "http.status_code"}}
            workspace.write({"@frames/index.frame.json": FRAME, FILE: {"high": check(execute=detector)}})
            workspace.configure(
                fs="remote",
                clickhouse=clickhouse.config("otel"),
                server={"public_url": "https://alerts.example.com/noemata/"},
                workflows={
                    "enabled": True,
                    "delivery": {"destinations": [alertmanager.destination(resend_interval="200ms")]},
                },
            )
            workspace.noemata("schema", "upgrade")
            workspace.noemata("publish")

            with SchedulerProcess(tmp_path / "scheduler", workspace) as scheduler:
                levels.set(9)
                [fired] = await eventually(alertmanager.alerts, "the alert")
                assert fired["labels"]["http_status_code"] == "503"
                assert fired["generatorURL"] == "https://alerts.example.com/noemata" + page_of(ref("high"))
                await pager.wait_for(1)
                await eventually(lambda: scheduler.metric("noemata_workflow_firing_instances"), "committed state")

                assert await asyncio.to_thread(scheduler.terminate) == 0
                await asyncio.to_thread(scheduler.start)
                await is_resent(alertmanager)

                clickhouse.kill()
                await eventually(
                    lambda: scheduler.metric("noemata_scheduler_dependency_up", dependency="clickhouse") == 0,
                    "the outage",
                )
                await is_resent(alertmanager)
                await is_resent(alertmanager)

                # A scheduler that starts during the outage cannot read the state, and must not resolve anything.
                scheduler.kill()
                scheduler.process = scheduler.spawn()
                await eventually(lambda: scheduler.status("/readyz") == 503, "the scheduler to listen")
                await asyncio.to_thread(clickhouse.start)
                await eventually(scheduler.runs, "a run")
                await is_resent(alertmanager)
                assert [alert["startsAt"] for alert in alertmanager.alerts()] == [fired["startsAt"]]

                levels.set(1)
                await eventually(lambda: not alertmanager.alerts(), "the resolution")
                assert [request.json["status"] for request in await pager.wait_for(2)] == ["firing", "resolved"]


async def test_an_alert_moves_with_its_workflow_and_ends_with_it(
    tmp_path, workspace, clickhouse, zookeeper, database, store_database
):
    Levels(clickhouse, database).set(9)
    async with Receiver() as pager:
        with Alertmanager(tmp_path / "alertmanager", receiver=pager.url) as alertmanager:
            delivery = {"destinations": [alertmanager.destination(resend_interval="200ms")]}
            workspace.write({"@frames/index.frame.json": FRAME, FILE: {"high": check()}}).configure(
                fs="remote",
                clickhouse=clickhouse.config(database),
                file_store={"database": store_database},
                keeper={"hosts": [zookeeper.address]},
                workflows={"enabled": True, "delivery": delivery},
            )
            workspace.noemata("schema", "upgrade")
            workspace.noemata("publish")
            with SchedulerProcess(tmp_path / "first", workspace) as first:
                await pager.wait_for(1)
                with SchedulerProcess(tmp_path / "second", workspace) as second:
                    assert await asyncio.to_thread(first.terminate) == 0
                    await eventually(second.runs, "a run on the second replica")
                    await is_resent(alertmanager)
                    workspace.write({FILE: {"high": check(enabled=False)}}).noemata("publish")
                    assert [request.json["status"] for request in await pager.wait_for(2)] == ["firing", "resolved"]
