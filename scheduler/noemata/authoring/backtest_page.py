"""A backtest as one HTML file, with no script and nothing to fetch."""

import json
from collections.abc import Iterable, Sequence
from html import escape

from noemata.alerts.events import Event
from noemata.authoring.backtest_summary import Summary
from noemata.evaluation.chart import draw_chart
from noemata.support.times import format_duration, format_time
from noemata.workspace.workflow import Workflow

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 68rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; margin: 0 }
h2 { font-size: 1.1rem; margin: 2rem 0 .5rem }
h1, p, td { overflow-wrap: anywhere }
.about, th { opacity: .7 }
.about { margin: .25rem 0 }
.pages { font-size: 1.15rem }
.failed { border-left: 3px solid #e5484d; padding-left: .75rem }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .3rem 1rem .3rem 0; border-bottom: 1px solid #8884 }
th { font-weight: 500; white-space: nowrap }
.events td:nth-child(-n+3), .events td:nth-child(5) { white-space: nowrap }
pre { overflow-x: auto; padding: .75rem; background: #8881 }
"""


def backtest_page(workflow: Workflow, summary: Summary) -> bytes:
    timeline, title = summary.timeline, escape(workflow.title)
    span = f"{summary.occurrences:,} windows, which end from {format_time(summary.start)} to {format_time(summary.end)}"
    span = span if summary.occurrences else "No window ends in this range"
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">",
        f"<title>Backtest: {title}</title><style>{_STYLE}</style><h1>{title}</h1>",
        f'<p class="about">A backtest of <code>{escape(workflow.ref)}</code><br>{span}</p>',
        f'<p class="pages">It would have sent <strong>{summary.pages_in_words}</strong>.</p>',
    ]
    if summary.failures:
        first = f"{format_time(summary.failures[0])}: {escape(summary.first_error or '')}"
        parts.append(f'<p class="failed">Failed runs: {len(summary.failures):,}. The first, at {first}</p>')
    parts.append(
        draw_chart(timeline.series, timeline.bounds, start=summary.start, end=summary.end, title=workflow.title)
    )
    if fired := summary.fired:
        rows = (
            (
                each.label,
                f"{len(each.firing):,}",
                format_duration(summary.time_firing(each)),
                format_time(each.firing[0][0]),
                "firing" if each.firing[-1][1] is None else "quiet",
            )
            for each in fired
        )
        parts.append(_table("Instances", ("Instance", "Pages", "Time firing", "First", "At the end"), rows))
    if events := summary.first_events:
        parts.append(_table("Events", ("Time", "Event", "Severity", "Group", "Value", "Summary"), map(_row, events)))
    if summary.events > len(events):
        parts.append(f"<p>And {summary.events - len(events):,} more.</p>")
    definition = json.dumps(workflow.definition, indent=2, ensure_ascii=False)
    parts.append(f"<h2>Definition</h2><pre>{escape(definition)}</pre></html>\n")
    return "\n".join(parts).encode(errors="replace")


def _row(event: Event) -> tuple[str, ...]:
    value = f"{event.value:.6g}" if isinstance(event.value, float) else "" if event.value is None else str(event.value)
    group = ", ".join(map(str, event.group.values()))
    return format_time(event.time), event.kind, event.severity, group, value, event.summary or ""


def _table(title: str, names: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    head = "".join(f"<th>{name}</th>" for name in names)
    body = "\n".join(f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in row)}</tr>" for row in rows)
    return f'<h2>{title}</h2><table class="{title.lower()}"><tr>{head}</tr>\n{body}</table>'
