"""PromQL over Distributed tables."""

from tests.harness.promql import create_statements
from tests.harness.workflows import detector, workflow_of


async def test_promql_joins_the_samples_of_a_series_from_all_shards(lab_of, replicas, database):
    for statement in create_statements():
        name = statement.split()[4]
        replicas.on_each(statement.replace(f"OR REPLACE TABLE {name}", f"TABLE local_{name}"), database)
        engine = f"Distributed(sharded, {database}, local_{name})"
        replicas.on_each(f"CREATE TABLE {name} AS local_{name} ENGINE = {engine}", database)
    for server, second in ((replicas[0], 15), (replicas[2], 45)):
        point = f"'api', 's', '2026-03-01 10:00:{second}'::DateTime('UTC'), {second}"
        columns = "MetricName, ServiceName, MetricUnit, TimeUnix"
        server.sql(f"INSERT INTO local_otel_metrics_gauge ({columns}, Value) VALUES ('a.b', {point})", database)
        server.sql(f"INSERT INTO local_otel_metrics_histogram ({columns}, Count) VALUES ('c', {point})", database)
    expr = 'sum_over_time(a_b_seconds{job="api"}[1m]) + ignoring (le) idelta(c_seconds_bucket[1m])'
    expr += ' and count_over_time(a_b_seconds{job=~"api|web-1"}[6h]) == 2'
    result = await lab_of().run(workflow_of(detector("promql", expr=expr)), 1)
    assert ([(event.group, event.value) for event in result.events], result.error) == ([({"job": "api"}, 90)], None)
