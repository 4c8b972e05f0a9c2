"""A small shop for the pages to show: checkout began to fail 20 minutes ago, and one workflow's table is missing.

Everyone may read the services, and alice may run them. Only bob may read the warehouse.
"""

ERRORS = "@frames/services/checks.workflows.json#errors"
LATENCY = "@frames/services/checks.workflows.json#latency"
REPORT = "@frames/services/{Service}/checks.workflows.json#report"
REFUNDS = "@frames/billing/checks.workflows.json#refunds"
STOCK = "@frames/warehouse/checks.workflows.json#stock"
MARKUP = "<img src=x onerror=\"document.title='broken'\">"
SCHEDULED = 6

# A row a second for each service, from two hours ago until an hour from now.
TRAFFIC = """
CREATE TABLE requests ENGINE = MergeTree ORDER BY Time AS
SELECT
    now() - 7200 + intDiv(number, 4) AS Time,
    ['checkout', 'cart', 'search', 'login'][number % 4 + 1] AS Service,
    cityHash64(number) % 1000 < if(Service = 'checkout' AND Time > now() - 1200, 160, 4 + 3 * (number % 4)) AS Failed,
    80 + cityHash64(number, 1) % 120 + if(Service IN ('checkout', 'search'), 700, 0) AS Millis
FROM numbers(4 * 10800)
"""
_REQUESTS = {"from": {"table": "requests"}, "timestamp": "Time"}


def threshold(title, **detector):
    detector = {"group_by": "Service", "window": "5m", **detector}
    return {"title": title, "schedule": {"every": "1m"}, "execute": {"@detector/threshold": detector}}


FILES = {
    "@frames/index.frame.json": {"view": {"tables": [_REQUESTS], "with": {"ErrorRate": "countIf(Failed) / count()"}}},
    "@frames/services/access.json": {"trigger": ["alice"]},
    "@frames/services/checks.workflows.json": {
        "errors": threshold(
            "Error rate over 5%",
            value="ErrorRate",
            above=0.05,
            select={"Requests": "count()"},
            severity="critical",
            labels={"team": "payments"},
            summary="{{ Service }} fails {{ (value * 100) | round(1) }}% of {{ Requests }} requests",
            attributes={"runbook": "https://example.com/runbooks/{{ Service }}"},
        ),
        "latency": threshold(
            "p95 latency over 500 ms",
            value="quantile(0.95)(Millis)",
            above=500,
            summary="{{ Service }} takes {{ value | round | int }} ms at p95",
        ),
        "traffic": threshold("A service has almost no traffic", value="count()", below=10),
        "slo": threshold("Half of all requests fail", value="ErrorRate", above=0.5, group_by=[])
        | {"schedule": {"cron": "*/5 * * * *"}},
    },
    "@frames/services/{Service}/index.frame.json": {
        "params": {"Service": {"type": "String"}},
        "view": {"tables": [_REQUESTS]},
    },
    "@frames/services/{Service}/checks.workflows.json": {
        "report": {
            "title": "Traffic of one service",
            "schedule": False,
            "execute": [
                {"id": "seen", "@expr/query": {"sql": "SELECT Service, count() AS Rows FROM view GROUP BY Service"}},
                {"@action/emit": {"from": "seen", "key": ["Service"], "summary": "{{ Service }} had {{ Rows }}"}},
            ],
        }
    },
    "@frames/billing/index.frame.json": {"view": {"tables": [{"from": {"table": "refunds"}, "timestamp": "Time"}]}},
    "@frames/billing/checks.workflows.json": {
        "refunds": threshold("Refunds above normal", value="count()", above=100, group_by=[])
    },
    "@frames/warehouse/access.json": {"read": ["bob"]},
    "@frames/warehouse/checks.workflows.json": {
        "stock": threshold(
            f"Stock {MARKUP}",
            value="count()",
            above=0,
            group_by=[],
            summary=MARKUP,
            attributes={"runbook": "javascript:document.title='broken'"},
        )
    },
}
