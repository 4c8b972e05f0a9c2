from aiohttp import web
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from noemata.telemetry.telemetry import Telemetry
from tests.harness.processes import eventually
from tests.harness.receiver import Receiver
from tests.harness.samples import REF, delivering, firing, run_record


def attributes(message):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in message.attributes}


def log_records(request):
    return ExportLogsServiceRequest.FromString(request.body).resource_logs[0].scope_logs[0].log_records


async def test_an_event_is_a_log_record_and_rejected_ones_are_counted():
    partly = ExportLogsServiceResponse(partial_success={"rejected_log_records": 1}).SerializeToString()
    answers = iter([503, web.Response(body=partly)])
    event = firing(summary="7% fail", value=0.07, labels={"team": "pay"}, attributes={"runbook": "here"})
    async with (
        Receiver(lambda _: next(answers)) as collector,
        delivering({"type": "otlp", "endpoint": collector.url + "/"}) as delivery,
    ):
        delivery.commit([event, firing("other")])
        await eventually(lambda: delivery.count("otlp", "delivered") == 1, "the count")
    assert delivery.count("otlp", "failed") == 1
    [request] = collector.accepted
    record, _ = log_records(request)
    assert (request.path, record.body.string_value, record.severity_text) == ("/v1/logs", "7% fail", "ERROR")
    assert record.time_unix_nano == event.time * 10**6
    expected = {"noemata.event.id": event.id, "noemata.event.value": "0.07", "noemata.workflow.ref": REF}
    expected |= {"noemata.group.ServiceName": "checkout", "noemata.label.team": "pay", "runbook": "here"}
    assert attributes(record).items() >= expected.items()


async def test_a_status_that_otlp_calls_final_is_not_retried():
    async with (
        Receiver(lambda _: 500) as collector,
        delivering({"type": "otlp", "endpoint": collector.url}) as delivery,
    ):
        delivery.commit([firing("a"), firing("b")])
        await eventually(lambda: delivery.count("otlp", "failed") == 2, "the count")
    assert len(collector.requests) == 1


async def test_each_slice_is_a_record_that_points_to_its_span(workspace):
    first = run_record(1_000_000, outcome="yielded", rows=7)
    second = run_record(1_000_000, outcome="failed", error="no such table", started_at=1_000_900)
    async with Receiver() as collector:
        config = workspace.configure(telemetry={"otlp_endpoint": collector.url, "headers": {"X-Key": "k"}}).config
        async with Telemetry(config, None, "pod-1") as telemetry:
            telemetry.run_finished(first)
            telemetry.run_finished(second)
            sent = {request.path: request for request in await collector.wait_for(2)}
    [source] = ExportTraceServiceRequest.FromString(sent["/v1/traces"].body).resource_spans
    spans, records = source.scope_spans[0].spans, log_records(sent["/v1/logs"])

    assert sent["/v1/logs"].headers["X-Key"] == "k"
    assert attributes(source.resource)["service.instance.id"] == "pod-1"
    assert [(each.event_name, each.severity_text) for each in records] == [
        ("noemata.workflow.run", "INFO"),
        ("noemata.workflow.run", "ERROR"),
    ]
    assert [(each.trace_id, each.span_id) for each in records] == [(each.trace_id, each.span_id) for each in spans]
    assert spans[0].trace_id == spans[1].trace_id
    assert spans[0].span_id != spans[1].span_id
    assert (spans[1].name, spans[1].status) == (
        "workflow.run",
        Status(code="STATUS_CODE_ERROR", message="no such table"),
    )
    assert (spans[0].start_time_unix_nano, spans[0].end_time_unix_nano) == (1_000_005 * 10**6, 1_000_255 * 10**6)
    expected = {"run.outcome": "yielded", "run.revision": "r1", "run.rows": 7, "noemata.workflow.ref": REF}
    assert attributes(records[0]).items() >= (expected | {"run.window_end": "1970-01-01T00:16:40Z"}).items()
