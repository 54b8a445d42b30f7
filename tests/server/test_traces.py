"""POST /v1/traces, from the real OpenTelemetry exporter."""

import json

import pytest
from google.protobuf.internal.encoder import _VarintBytes
from google.protobuf.json_format import ParseDict
from google.rpc.code_pb2 import Code
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import StatusCode

from support.processes import eventually, peak_megabytes
from support.servers import ADMIN


def tool(name, args, result):
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.conversation.id": "c1",
        "gen_ai.tool.call.arguments": json.dumps(args),
        "gen_ai.tool.call.result": json.dumps(result),
    }


@pytest.mark.parametrize("compression", Compression)
def test_an_exporters_tool_spans_become_actions_and_its_other_spans_do_not(
    server, tenant, compression
):
    headers = {"Authorization": f"Bearer {server.token(tenant, 'agent', tenant)}"}
    exporter = OTLPSpanExporter(f"{server.url}/v1/traces", headers=headers, compression=compression)
    fleet = {"service.name": "desk", "amends.tenant_id": tenant, "amends.prompt_version": "v2"}
    provider = TracerProvider(resource=Resource(fleet))
    provider.add_span_processor(BatchSpanProcessor(exporter))
    tracer = provider.get_tracer("agent")

    with tracer.start_as_current_span("chat"):
        with tracer.start_as_current_span("a", attributes=tool("book", {}, {"id": "b-1"})) as span:
            ids = span.get_span_context()
        provider.force_flush()
        paying = tool("pay", {"for": "b-1", "card": "4242"}, "declined")
        with tracer.start_as_current_span("b", attributes=paying) as span:
            span.set_status(StatusCode.ERROR)
    provider.shutdown()

    booking, payment = server.actions(f"tenant_id={tenant}&prompt_version=v2").values()
    assert booking["action_id"] == f"{ids.trace_id:032x}:{ids.span_id:016x}"
    assert [booking[n] for n in ("call_id", "agent_id", "class", "status", "external_ref")] == [
        "c1",
        "desk",
        2,
        "committed",
        "b-1",
    ]
    assert (payment["status"], payment["caused_by"]) == ("failed", [booking["action_id"]])
    assert payment["args"] == {"for": "b-1", "card": "[redacted]"}


def request(*attribute_sets):
    spans = [
        {
            "traceId": "ab" * 16,
            "spanId": f"{number:016x}",
            "startTimeUnixNano": "1772452800000000000",
            "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()],
        }
        for number, attributes in enumerate(attribute_sets, 1)
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def test_a_span_for_another_tenant_is_a_partial_success_and_a_retry_counts_once(server, tenant):
    token = server.token(tenant, "agent", tenant)
    spans = request(*(tool("sms", {}, {}) | {"amends.tenant_id": t} for t in (tenant, "other")))

    answers = [server.ask("/v1/traces", spans, token).json() for _ in range(2)]

    assert answers[0] == answers[1]
    assert answers[0]["partialSuccess"] == {
        "rejectedSpans": "1",
        "errorMessage": "tenant_id: the token is not for 'other'",
    }
    assert list(server.actions(f"tenant_id={tenant}&tenant_id=other")) == [f"{'ab' * 16}:{1:016x}"]


def test_the_answer_is_in_the_encoding_of_the_request(server):
    empty = server.ask("/v1/traces", b"", ADMIN, Content_Type="application/x-protobuf")
    broken = server.ask("/v1/traces", b"\xff\xff", ADMIN, Content_Type="application/x-protobuf")

    assert (empty.status, empty.headers["Content-Type"]) == (200, "application/x-protobuf")
    assert ExportTraceServiceResponse.FromString(empty.data) == ExportTraceServiceResponse()
    assert server.ask("/v1/traces", {}).json() == {}
    assert (broken.status, "protobuf" in error_of(broken).message) == (400, True)


def error_of(answer):
    if answer.headers["Content-Type"] == "application/x-protobuf":
        return Status.FromString(answer.data)
    return ParseDict(answer.json(), Status())


@pytest.mark.parametrize("kind", ["application/json", "application/x-protobuf"])
def test_an_error_is_a_status_in_the_encoding_of_the_request(server, tenant, kind):
    answers = [
        server.ask("/v1/traces", b"\xff", Content_Type=kind),
        server.ask("/v1/traces", b"", "wrong", Content_Type=kind),
        server.ask("/v1/traces", b"", server.token(tenant, "viewer"), Content_Type=kind),
        server.ask("/v1/traces", b"", Content_Type=kind, Content_Encoding="br"),
    ]

    assert {answer.headers["Content-Type"] for answer in answers} == {kind}
    assert [(answer.status, Code.Name(error_of(answer).code)) for answer in answers] == [
        (400, "INVALID_ARGUMENT"),
        (401, "UNAUTHENTICATED"),
        (403, "PERMISSION_DENIED"),
        (415, "INVALID_ARGUMENT"),
    ]
    assert "Content-Encoding 'br'" in error_of(answers[-1]).message
    assert answers[1].headers["WWW-Authenticate"].startswith("Bearer")


SERVED = {"gen_ai.tool.name": "pay", "mcp.method.name": "tools/call"}


def send_one_by_one(server, trace, line, order):
    """Send the spans of a line from a child up to the root, each in a request of its own."""
    export = request(*line)
    spans = export["resourceSpans"][0]["scopeSpans"][0]["spans"]
    for span, parent in zip(spans, [*spans[1:], {}], strict=True):
        span |= {"traceId": trace, "parentSpanId": parent.get("spanId", "")}
    for span in [spans[number] for number in order]:
        spans[:] = [span]
        assert server.ask("/v1/traces", export).json() == {}


def test_layers_that_were_stored_before_their_link_came_are_closed_by_one_undo(server, tenant):
    ours = {"amends.tenant_id": tenant}
    line = [SERVED | ours, {}, tool("pay", {"for": tenant}, "ok") | ours]
    send_one_by_one(server, f"{tenant:0>32}", line, order=[0, 2, 1])

    one = {"action_ids": [f"{tenant:0>32}:{3:016x}"], "expect": 1, "wait": True}
    server.ask("/v1/undo", one)

    eventually(lambda: [*server.states(f"tenant_id={tenant}").values()] == ["reversed"] * 2)


def test_a_layer_that_was_stored_without_its_tenant_is_closed(server, tenant):
    trace, own = f"{tenant:0>32}", {"amends.tenant_id": tenant, "gen_ai.conversation.id": tenant}

    send_one_by_one(server, trace, [SERVED, tool("pay", {}, {}) | own], order=[0, 1])

    rows = server.actions(f"call_id={tenant}&call_id={trace}").values()
    states = {row["tenant_id"]: row["undo_state"] for row in rows}
    assert states == {"default": "recorded", tenant: "none"}


def test_a_tool_call_of_an_unknown_convention_is_a_partial_success(server, tenant):
    spans = request({"acme.tool.name": "pay"}, {"http.route": "/"}, {"acme.span.kind": "TOOL"})

    answer = server.ask("/v1/traces", spans, server.token(tenant, "agent", tenant)).json()

    assert answer["partialSuccess"]["rejectedSpans"] == "2"
    assert "'acme.tool.name'" in answer["partialSuccess"]["errorMessage"]
    assert "'acme.span.kind'" in answer["partialSuccess"]["errorMessage"]


def field(number, value):
    return bytes([number << 3 | 2]) + _VarintBytes(len(value)) + value


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("x-protobuf", field(1, field(2, field(2, field(9, b"") * 16_000_000)))),
        ("json", b'{"resourceSpans": [' + b"{}," * 11_000_000 + b"{}]}"),
    ],
    ids=["protobuf", "json"],
)
def test_millions_of_empty_values_are_refused_before_they_are_parsed(server, kind, body):
    before = peak_megabytes(server.process)

    answer = server.ask("/v1/traces", body, Content_Type=f"application/{kind}")

    assert (answer.status, "1,000,000 values" in error_of(answer).message) == (413, True)
    assert peak_megabytes(server.process) - before < 250


def test_a_span_with_a_result_of_many_megabytes_is_still_an_action(server, tenant):
    spans = request(
        tool("book", {}, {"id": "b-1", "rows": "j" * 9**7}) | {"amends.tenant_id": tenant}
    )
    body = ParseDict(spans, ExportTraceServiceRequest())
    span = body.resource_spans[0].scope_spans[0].spans[0]
    span.trace_id, span.span_id = b"t" * 16, b"s" * 8

    server.ask("/v1/traces", body.SerializeToString(), Content_Type="application/x-protobuf")

    [row] = server.actions(f"tenant_id={tenant}").values()
    assert (row["external_ref"], row["result"]["shortened"]) == ("b-1", True)


def test_a_tool_span_gets_its_conversation_from_a_parent_that_is_exported_later(server, tenant):
    headers = {"Authorization": f"Bearer {server.token(tenant, 'agent', tenant)}"}
    exporter = OTLPSpanExporter(f"{server.url}/v1/traces", headers=headers)
    provider = TracerProvider(resource=Resource({"amends.tenant_id": tenant}))
    provider.add_span_processor(BatchSpanProcessor(exporter))
    tracer = provider.get_tracer("agent")
    run = {"gen_ai.conversation.id": "c9", "gen_ai.agent.id": "desk", "gen_ai.request.model": "m"}
    paying = tool("pay", {"card": "4242", "n": 1.5}, "ok")
    del paying["gen_ai.conversation.id"]

    with tracer.start_as_current_span("run", attributes=run):
        tracer.start_span("a", attributes=paying).end()
        provider.force_flush()
        [before] = server.actions(f"tenant_id={tenant}").values()
    provider.shutdown()

    [after] = server.actions(f"tenant_id={tenant}&call_id=c9").values()
    assert after == before | {"call_id": "c9", "agent_id": "desk", "model": "m"}
    assert after["args"] == {"card": "[redacted]", "n": 1.5}


def test_an_error_in_which_the_catalog_finds_a_ref_is_not_failed(server, tenant):
    headers = {"Authorization": f"Bearer {server.token(tenant, 'agent', tenant)}"}
    provider = TracerProvider(resource=Resource({"amends.tenant_id": tenant}))
    exporter = OTLPSpanExporter(f"{server.url}/v1/traces", headers=headers)
    provider.add_span_processor(BatchSpanProcessor(exporter))

    booking = tool("book", {}, {"ok": False, "id": "b-1"})
    provider.get_tracer("agent").start_span("a", attributes=booking).end()
    provider.shutdown()

    assert [row["status"] for row in server.actions(f"tenant_id={tenant}").values()] == ["started"]
