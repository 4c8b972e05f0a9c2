"""TLS with a private authority and a client certificate to ClickHouse and to Keeper, and a Keeper identity."""

import pytest

from noemata.clickhouse.database import UnreachableError
from noemata.config.loading import config_from
from noemata.coordination import keeper_link
from noemata.coordination.coordinator import CoordinationError
from noemata.schema.upgrade import check_schema
from noemata.support.errors import UsageError
from tests.harness.clickhouse import ClickHouse
from tests.harness.levels import FILE, FRAME, Levels, check
from tests.harness.processes import wait_until
from tests.harness.tls import Authority, TlsProxy
from tests.harness.zookeeper import ZooKeeper

IDENTITY = "clickhouse:keeper-s3cret"


@pytest.fixture
def secured(tmp_path):
    """A ClickHouse whose Keeper nodes need the identity, and a config that reaches both through TLS."""
    authority = Authority(tmp_path / "ca")
    with (
        ZooKeeper(tmp_path / "zk") as zookeeper,
        ClickHouse(tmp_path / "ch", zookeeper, keeper_identity=IDENTITY) as clickhouse,
        TlsProxy(tmp_path / "ch-tls", clickhouse, authority, require_client_certificate=True) as https,
        TlsProxy(tmp_path / "zk-tls", zookeeper, authority, require_client_certificate=True) as keeper,
    ):
        cert_file, key_file = map(str, authority.issue("scheduler"))
        trust = {"ca_file": str(authority.ca_file), "cert_file": cert_file, "key_file": key_file}
        yield (
            clickhouse,
            {
                "fs": "remote",
                "clickhouse": clickhouse.config("otel") | trust | {"url": https.url},
                "keeper": trust | {"hosts": [keeper.address], "identity": IDENTITY},
                "workflows": {"enabled": True},
                "telemetry": {"log_level": "debug"},
            },
        )


async def test_it_works_with_the_right_trust_and_identity_and_only_then(
    secured, workspace, start, tmp_path, monkeypatch
):
    clickhouse, config = secured
    clickhouse.sql("CREATE DATABASE otel")
    Levels(clickhouse, "otel").set(9)
    workspace.write({"@frames/index.frame.json": FRAME, FILE: {"w": check()}}).configure(**config)
    scheduler = start("up")
    workspace.noemata("publish")
    wait_until(lambda: scheduler.metric("noemata_workflow_firing_instances") == 1, "the alert")
    assert clickhouse.sql("SELECT count() FROM noemata.coordination_default WHERE key LIKE 'r:%'") == "1"
    assert scheduler.terminate() == 0
    assert "s3cret" not in scheduler.log.read_text()

    async def check_with(section, **changes):
        await check_schema(config_from(config | {section: config[section] | changes}, workspace.config_path))

    stranger = str(Authority(tmp_path / "stranger").ca_file)
    with pytest.raises(UnreachableError, match="certificate"):
        await check_with("clickhouse", ca_file=stranger)
    with pytest.raises(UnreachableError):
        await check_with("clickhouse", cert_file=None, key_file=None)
    with pytest.raises(UsageError, match=r"clickhouse\.cert_file: cannot load"):
        await check_with("clickhouse", key_file=stranger)
    with pytest.raises(CoordinationError, match=r"keeper\.identity"):
        await check_with("keeper", identity="clickhouse:wrong")
    monkeypatch.setattr(keeper_link, "REPLY_SECONDS", 1.0)
    with pytest.raises(CoordinationError, match="TLS"):
        await check_with("keeper", ca_file=stranger)
