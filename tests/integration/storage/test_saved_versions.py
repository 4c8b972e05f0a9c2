"""What each released version stored must open, whole, in this one."""

import json
from base64 import b64decode
from pathlib import Path

import pytest

from noemata.app.backends import open_backends
from noemata.clickhouse.connect import data_database
from noemata.evaluation.backtest import evaluate
from noemata.queries.runner import QueryRunner
from noemata.schema.upgrade import upgrade_schema
from noemata.support.times import SECOND
from noemata.telemetry.history import open_history
from noemata.workspace.catalog import build_catalog
from noemata.workspace.draft import read_draft

SAVED = sorted((Path(__file__).parents[2] / "fixtures").glob("v*/[sw]*.json"))
DECODED_BLOBS = (
    "SELECT path, hash, base64Decode(content), written_at "
    "FROM input('path String, hash String, content String, written_at DateTime64(3, \\'UTC\\')')"
)
OPEN = {"threshold": ["high"], "disappears": ["silent"], "burn_rate": ["high"]}
AFTER_A_CHANGE = {
    "threshold": [("firing", "new")],
    "appears": [("appeared", "new")],
    "disappears": [("resolved", "silent")],
    "value_change": [("changed", "silent")],
    "burn_rate": [("firing", "new")],
    "steps": [("record", "new")],
}


@pytest.fixture(params=SAVED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def restored(request, workspace, clickhouse, zookeeper, database):
    saved = json.loads(request.param.read_text(encoding="utf-8"))
    store = saved["file_store"]["database"]
    for statement in saved["source"]:
        clickhouse.sql(statement, database)
    config = {"clickhouse": clickhouse.config(database), "file_store": saved["file_store"]}
    if "tables" not in saved:
        workspace.write({path: text.encode() for path, text in saved.get("files", {}).items()})
        workspace.write({path: b64decode(text) for path, text in saved.get("base64_files", {}).items()})
        assert build_catalog(read_draft(workspace.folder)).problems == []
    else:
        config |= {"fs": "remote", "keeper": {"hosts": [zookeeper.address]}}
        clickhouse.sql(f"CREATE DATABASE {store}")
        for table in saved["tables"]:
            clickhouse.sql(table["ddl"])
            source = DECODED_BLOBS if "base64_rows" in table else ""
            rows = table["base64_rows" if source else "rows"]
            clickhouse.sql("\n".join([f"INSERT INTO {store}.{table['name']} {source} FORMAT JSONEachRow", *rows]))
    yield workspace.configure(**config).config
    clickhouse.sql(f"DROP DATABASE IF EXISTS {store} SYNC")


async def test_every_workflow_goes_on_from_its_saved_state(restored, clickhouse, database):
    await upgrade_schema(restored)
    async with open_backends(restored) as backends:
        await backends.require_schema()
        operations = backends.operations()
        statuses = {status.workflow.name: status for status in await operations.statuses()}
        states = {name: await operations.state(status) for name, status in statuses.items()}
        alerts = {name: await operations.open_alerts(status) for name, status in statuses.items()}
        history = open_history(restored, backends.database if restored.fs == "remote" else None)
        assert (await history.recent(statuses["threshold"].ref))[0].outcome == "succeeded"
    assert {name: [alert.group["Name"] for alert in each] for name, each in alerts.items() if each} == OPEN

    end = max(status.record.cursor for status in statuses.values()) + 2 * SECOND
    clickhouse.sql(
        f"INSERT INTO levels VALUES ({end // SECOND - 1}, 'new', 9), ({end // SECOND - 1}, 'silent', 2)", database
    )
    data, found = data_database(restored), {}
    for name, status in statuses.items():
        runner = QueryRunner(data, restored.workflows)
        result = await evaluate(status.workflow, runner, time_end=end, timeout=60, state=states[name])
        found[name] = [(event.kind, event.group["Name"]) for event in result.events]
    await data.close()
    assert found == AFTER_A_CHANGE
