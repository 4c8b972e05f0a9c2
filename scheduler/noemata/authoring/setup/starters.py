"""The example frames, workflows and tests that suit each of the OpenTelemetry exporter's tables."""

from collections.abc import Iterable
from pathlib import Path

from noemata.authoring.setup.editor import schema_reference
from noemata.demo.incident import EXAMPLES
from noemata.support.disk import write_durably
from noemata.workspace.draft import ROOT

STARTER_TABLES = {
    "otel_traces": "traces/*.json",
    "otel_logs": "logs/*.json",
    "otel_metrics_gauge": "metrics/hosts.*.json",
    # Its example workflow watches a counter that only the demo has.
    "otel_metrics_sum": "metrics/counters.frame.json",
}


def write_starters(workspace: Path, tables: Iterable[str]) -> tuple[list[Path], list[str]]:
    """The files written, and the tables left out because one of their files exists. They only make sense together."""
    written, left_out = [], []
    for table in tables:
        examples = sorted((EXAMPLES / ROOT).glob(STARTER_TABLES[table]))
        targets = {example.relative_to(EXAMPLES): example for example in examples}
        if any((workspace / name).exists() for name in targets):
            left_out.append(table)
            continue
        for name, example in targets.items():
            # As text, which keeps the example's layout.
            header = f'{{\n  "$schema": "{schema_reference(name)}",'
            write_durably(workspace / name, example.read_text("utf-8").replace("{", header, 1).encode())
            written.append(workspace / name)
    return written, left_out
