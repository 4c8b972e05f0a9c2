"""docs/getting-started.md, followed from its second step as a user who may only SELECT."""

import re
import shlex

from tests.harness.clickhouse import ClickHouse, password_of
from tests.harness.processes import REPOSITORY, wait_until
from tests.harness.scheduler import SchedulerProcess

LOGS = (
    "CREATE TABLE otel.otel_logs ENGINE = MergeTree ORDER BY Timestamp AS SELECT now64() - 3000 + number AS Timestamp, "
    "'checkout' AS ServiceName, 17 AS SeverityNumber, map('a', 'b') AS LogAttributes FROM numbers(6000)"
)


def test_every_command_works_as_written(workspace, tmp_path):
    text = (REPOSITORY / "docs/getting-started.md").read_text()
    workspace.write(
        {name: body.encode() for name, body in re.findall(r"cat > (\S+) <<'END'\n(.*?)END", text, re.DOTALL)}
    )
    with ClickHouse(tmp_path / "clickhouse", users={"alerts": ["SELECT ON otel.*"]}) as clickhouse:
        clickhouse.sql("CREATE DATABASE otel")
        clickhouse.sql(LOGS)
        env = {"NOEMATA_CLICKHOUSE__PASSWORD": password_of("alerts")}
        text = text.replace("http://localhost:8123", clickhouse.url).replace(
            "backtest.html", str(tmp_path / "chart.html")
        )
        lines = [shlex.split(line) for line in re.findall(r"^noemata (.*)$", text, re.MULTILINE)]
        up = lines.index(["up"])
        printed = {words[0]: workspace.noemata(*words, env=env) for words in lines[:up]}
        with SchedulerProcess(tmp_path / "scheduler", workspace, ["up"], env):
            wait_until(lambda: workspace.jsonl("history", "error-logs", env=env), "the first run")
            printed |= {words[0]: workspace.noemata(*words, env=env) for words in lines[up + 1 :]}
    assert "1 page (1 warning)" in printed["backtest"].stderr
    assert printed["test"].stderr == "1 passed\n"
    assert re.search(r'pending +warning +Service="checkout" +60', printed["history"].stdout)
    assert "nobody is paged" in printed["doctor"].stdout
    assert list(workspace.config.workflows.delivery.by_name()) == ["stdout", "alertmanager"]
