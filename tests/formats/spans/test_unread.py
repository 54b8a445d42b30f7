"""What looks like a tool call or its payload, and is not loaded, is a reject."""

import json

import pytest

from support.reading import data, items
from support.spans import event, export, pick, post, read, span, tool


@pytest.mark.parametrize("reader", [read, post])
@pytest.mark.parametrize(
    ("unknown", "sign"),
    [
        (span(1, {"lk.function_tool.name": "pay"}), "lk.function_tool.name"),
        (span(1, {"toolArgs": "{}"}), "toolArgs"),
        (span(1, {"mlflow.spanType": '"TOOL"'}), "mlflow.spanType"),
        (span(1, {"mcp.method.name": "tools/call"}), "mcp.method.name"),
        (span(1, {}, events=[event("ran", {"tool_name": "pay"})]), "tool_name"),
        (span(1, {}, name="tool_call [pay]"), "name"),
    ],
)
def test_a_tool_span_of_an_unknown_convention_is_rejected(reader, unknown, sign):
    [problem] = reader(unknown)

    assert f"looks like a tool call, by its '{sign}'" in problem


def test_a_reject_has_no_payload_of_an_unknown_shape():
    [item] = items(json.dumps(export(span(1, {"tool_name": "pay", "tool_input": "X123"}))))

    assert (b"pay" in item.raw(), b"X123" in item.raw()) == (True, False)


@pytest.mark.parametrize(
    "values",
    [
        {"http.request.method": "POST", "url.path": "/tools/call", "db.operation.name": "SELECT"},
        {"llm.tools.0.tool.name": "pay", "llm.tools.0.tool.json_schema": "{}"},
        {"gen_ai.tool.definitions": '[{"name": "pay"}]', "ai.prompt.toolChoice": "auto"},
        {"llm.input_messages.0.message.tool_calls.0.tool_call.function.name": "pay"},
        {"mcp.method.name": "tools/list", "build.tool.name": "make"},
        {"gen_ai.output.messages": '[{"name": "desk", "parts": [{"type": "text"}]}]'},
        {"ai.response.toolCalls": '[{"toolName": "final_result"}]'},
    ],
)
def test_an_ordinary_span_is_no_reject(values):
    assert read(span(1, values)) == []


def test_a_span_that_repeats_the_name_of_its_tool_span_is_no_reject():
    same, other = (span(n, {"tool_name": name}, parent=1) for n, name in [(2, "pay"), (3, "sms")])

    assert [isinstance(row, str) for row in read(same, other, tool(1))] == [True, False]


@pytest.mark.parametrize(
    ("traced", "status", "place"),
    [
        (tool(1, {"acme.output": "declined"}), "started", "result (in 'acme.output')"),
        (tool(1, events=[event("tool.result", {"x": "y"})]), "started", "(in 'tool.result')"),
        (tool(1, {"gen_ai.tool.input": "{}"}), "committed", "args (in 'gen_ai.tool.input')"),
    ],
)
def test_an_action_whose_payload_is_dropped_is_loaded_with_a_reject(traced, status, place):
    action, problem = read(traced)

    assert (action["status"], place in problem) == (status, True)


def test_a_time_under_another_name_is_read():
    rows = read(tool(1, startTime="2026-11-05T14:02:10Z"), tool(2, endTimeUnixNano="1772452800"))

    assert pick(rows, "ts") == [("2026-11-05T14:02:10Z",), ("1772452800",)]


@pytest.mark.parametrize(
    ("broken", "name"),
    [
        ({"resourceSpans": {"scopeSpans": []}}, "resourceSpans"),
        ({"resourceSpans": [{"scopeSpans": {"spans": [tool()]}}]}, "scopeSpans"),
        ({"resourceSpans": [{"spans": [tool()]}]}, "spans"),
        (export([tool()]), "spans"),
        (export(tool(attributes={"gen_ai.tool.name": "pay"})), "attributes"),
        (export(tool(attributes=[{"gen_ai.tool.name": "pay"}])), "attributes"),
        (export(tool(events={"name": "exception"})), "events"),
        ({"resource": {"attributes": {"a": 1}}, "scopeSpans": [{"spans": [tool()]}]}, "resource"),
    ],
)
def test_a_malformed_list_is_rejected_by_its_name(broken, name):
    assert [problem.partition(":")[0] for problem in data(json.dumps(broken))] == [name]


def asking(number, *ids, parent=9):
    calls = [{"toolCallId": id_, "toolName": "pay", "input": {}} for id_ in ids]
    return span(number, {"ai.response.toolCalls": json.dumps(calls)}, parent)


PART = {"type": "tool_call", "id": "c1", "name": "pay"}
USE = {"toolUse": {"toolUseId": "c1", "name": "pay"}}
FLAT = "gen_ai.completion.0.tool_calls.0."


@pytest.mark.parametrize(
    "model",
    [
        asking(1, "c1"),
        span(1, {"gen_ai.output.messages": json.dumps([{"parts": [PART]}])}),
        span(1, {FLAT + "id": "c1", FLAT + "name": "pay"}),
        span(1, {}, events=[event("gen_ai.choice", {"message": json.dumps([USE])})]),
        span(1, {"gcp.vertex.agent.llm_response": json.dumps({"function_call": PART})}),
    ],
)
def test_a_tool_call_that_only_a_models_output_has_is_rejected(model):
    [problem] = read(model)

    assert problem.startswith("a model asked for the tool 'pay' ('c1'), but its trace has no")
    assert pick(read(model, tool(2, {"gen_ai.tool.call.id": "c1"})), "tool") == [("pay",)]


@pytest.mark.parametrize("values", [{}, {"gen_ai.tool.call.id": "c1"}])
def test_each_request_needs_a_span_of_its_own_however_many_spans_repeat_it(values):
    problem, action = read(asking(1, "c1", "c2"), tool(2, values), asking(9, "c1", "c2", parent=0))

    assert ("('c2')" in problem, action["tool"]) == (True, "pay")


def test_over_http_a_missing_tool_span_is_rejected_once_the_root_has_come():
    assert post(asking(1, "c1", "c2")) == []
    assert pick(post(tool(2, {"gen_ai.tool.call.id": "c1"}, parent=9)), "tool") == [("pay",)]

    for _ in range(2):
        assert ["('c2')" in problem for problem in post(span(9, {}))] == [True]


def test_arguments_that_are_one_attribute_each_are_not_dropped_in_silence():
    _, problem = read(tool(1, {"mcp.request.argument.cents": "40"}))
    assert "without its args (in 'mcp.request.argument.cents')" in problem


def test_an_unknown_tool_status_is_not_a_success():
    [action] = read(tool(1, {"gen_ai.tool.status": "timeout"}))

    assert action["status"] == "started"


def test_a_langsmith_run_that_only_links_to_its_outputs_is_rejected():
    run = {"id": "r", "run_type": "tool", "name": "pay", "inputs": {}, "end_time": "2026-11-05"}

    [problem] = data(json.dumps(run | {"outputs_s3_urls": {"ROOT": {"s3_url": "s3://b/k"}}}))

    assert problem == "outputs: the export has only a link to them"
