"""Each convention for a span's attributes."""

import json

import pytest

from amends.domain.catalog.model import Catalog
from support.spans import event, pick, post, read, span, tool

ARGS, RESULT = {"cents": 40}, {"id": "ch_1"}
IN, OUT = json.dumps(ARGS), json.dumps(RESULT)
STRANDS = {"gen_ai.system": "strands-agents", "gen_ai.tool.status": "success"}
INFERENCE = {"openinference.span.kind": "TOOL", "tool.name": "pay"}
TRACELOOP = {"traceloop.span.kind": "tool", "traceloop.entity.name": "pay"}
LANGFUSE = {"langfuse.observation.type": "tool"}
MESSAGE = {"content": OUT, "type": "tool", "tool_call_id": "c1", "status": "success"}


def strands_events(content):
    return [
        event("gen_ai.tool.message", {"content": IN}),
        event("gen_ai.choice", {"message": json.dumps(content)}),
    ]


def details(name, **part):
    messages = json.dumps([{"role": "tool", "parts": [part]}])
    return event("gen_ai.client.inference.operation.details", {f"gen_ai.{name}.messages": messages})


def payloads(prefix, args=ARGS, result=RESULT, names=("input", "output")):
    return {prefix + names[0]: json.dumps(args), prefix + names[1]: json.dumps(result)}


def inference(args=IN, result=RESULT):
    return span(1, INFERENCE | {"input.value": args, "output.value": json.dumps(result)})


SPANS = {
    "adk": tool(1, payloads("gcp.vertex.agent.tool_", names=("call_args", "response"))),
    "pydantic-ai": tool(1, {"tool_arguments": IN, "tool_response": OUT}),
    "openinference": inference(),
    "openinference with langchain": inference(str(ARGS), {"type": "tool", "data": MESSAGE}),
    "langgraph's command": inference(result={"update": {"messages": [MESSAGE]}}),
    "vercel": span(
        1, {"ai.toolCall.name": "pay"} | payloads("ai.toolCall.", names=("args", "result"))
    ),
    "vercel's other names": span(1, {"ai.toolCall.name": "pay"} | payloads("ai.toolCall.")),
    "strands text": tool(1, STRANDS, events=strands_events([{"text": OUT}])),
    "strands json": tool(1, STRANDS, events=strands_events([{"json": RESULT}])),
    "strands details": tool(
        1,
        STRANDS,
        events=[details("input", arguments=ARGS), details("output", response=[{"text": OUT}])],
    ),
    "traceloop": span(1, TRACELOOP | payloads("traceloop.entity.", {"args": [], "kwargs": ARGS})),
    "traceloop with langchain": tool(
        1,
        TRACELOOP
        | payloads(
            "traceloop.entity.",
            {"input_str": str(ARGS), "inputs": ARGS},
            {"output": {"lc": 1, "kwargs": MESSAGE}, "kwargs": {}},
        ),
    ),
    "logfire": span(1, {"logfire.msg_template": "Function: {name}", "name": "pay"} | payloads("")),
    "langfuse": span(1, LANGFUSE | payloads("langfuse.observation."), name="pay"),
    "langsmith": span(
        1,
        {"langsmith.span.kind": "tool"}
        | payloads("gen_ai.", result={"output": RESULT}, names=("prompt", "completion")),
        name="pay",
    ),
}


@pytest.mark.parametrize("reader", [read, post])
@pytest.mark.parametrize("dialect", SPANS)
def test_a_dialects_tool_span_gives_its_arguments_and_its_result(dialect, reader):
    rows = reader(SPANS[dialect])

    assert pick(rows, "tool", "args", "result", "status") == [("pay", ARGS, RESULT, "committed")]


DECLINED = MESSAGE | {"content": "no funds", "status": "error"}
DEFERRAL = "pydantic_ai.tool.deferral.name"


@pytest.mark.parametrize(
    ("traced", "status"),
    [
        (inference(result={"type": "tool", "data": DECLINED}), "failed"),
        (inference(result=DECLINED | {"content": "it timed out"}), "started"),
        (inference(result="content='no funds' tool_call_id='c1' status='error'"), "failed"),
        (
            tool(1, {"gen_ai.tool.status": "error"}, events=strands_events([{"text": "x"}])),
            "failed",
        ),
        (tool(1, {"tool.status": "error"}), "failed"),
        (tool(1, {"gen_ai.system": "strands-agents"}), "started"),
        (tool(1, {DEFERRAL: "ApprovalRequired"}), "failed"),
        (tool(1, {DEFERRAL: "CallDeferred"}), "started"),
        (span(1, LANGFUSE | {"langfuse.observation.level": "ERROR"}, name="pay"), "failed"),
        (span(1, LANGFUSE | {"langfuse.observation.status_message": "ask"}, name="p"), "started"),
        (span(1, TRACELOOP | payloads("traceloop.entity.", result=None)), "committed"),
    ],
)
def test_an_outcome_is_read_where_the_spans_status_does_not_show_it(traced, status):
    assert pick(read(traced), "status") == [(status,)]


@pytest.mark.parametrize(
    "values",
    [
        {"session.id": "s", "agent.name": "a", "llm.model_name": "m"}
        | {"llm.prompt_template.version": "v"},
        {"ai.telemetry.functionId": "a", "ai.model.id": "m"}
        | {"ai.telemetry.metadata.sessionId": "s", "ai.telemetry.metadata.promptVersion": "v"},
        {"metadata": '{"thread_id": "s", "lc_agent_name": "a", "ls_model_name": "m"}'}
        | {"langfuse.trace.metadata.revision_id": '"v"'},
        {"gen_ai.conversation.id": "s", "gen_ai.agent.id": "a", "gen_ai.request.model": "m"}
        | {"gen_ai.agent.version": "other", "gen_ai.prompt.version": "v"},
    ],
)
def test_a_parent_gives_the_call_the_agent_the_model_and_the_version(values):
    rows = read(tool(1, parent=2), span(2, values), resource={"service.name": "shop"})

    assert pick(rows, "call_id", "agent_id", "model", "prompt_version") == [("s", "a", "m", "v")]


def asking(number, call_id, model):
    call = "llm.output_messages.0.message.tool_calls.0.tool_call."
    asked = {call + "id": call_id, call + "function.name": "pay"}
    return span(number, asked | {"llm.model_name": model, "llm.prompt_template.version": model}, 9)


def test_the_model_span_that_asked_gives_the_model_and_the_version():
    first, second = (span(n, INFERENCE | {"tool.id": f"c{n}"}, 9) for n in (1, 2))

    rows = read(first, second, asking(3, "c1", "old"), asking(4, "c2", "new"))

    assert pick(rows, "model", "prompt_version") == [("old", "old"), ("new", "new")]


def test_no_model_is_guessed_if_several_may_have_asked():
    tools = (span(n, INFERENCE, 9) for n in (1, 2))

    assert pick(read(*tools, asking(3, "c1", "old"), asking(4, "c2", "new")), "model") == [
        (None,),
        (None,),
    ]


def test_a_model_span_in_a_later_request_gives_its_model_too():
    post(span(1, INFERENCE | {"tool.id": "c1"}, 9))

    assert pick(post(asking(3, "c1", "m")), "tool", "model") == [("pay", "m")]


@pytest.mark.parametrize("args", ["X123", '{"args": ["X123"], "kwargs": {}}', '{"input": "X123"}'])
def test_arguments_without_names_are_redacted_whole_if_the_catalog_redacts_any(args):
    catalog = Catalog.parse('[tools.pay]\nclass = 3\nredact = ["args.passport"]')

    assert pick(read(inference(args), catalog=catalog), "args") == [("[redacted]",)]
    assert "X123" in str(read(inference(args)))


@pytest.mark.parametrize(
    ("exception", "status"),
    [
        ("GraphInterrupt", "started"),
        ("langgraph.errors.ParentCommand", "started"),
        ("pydantic_ai.exceptions.CallDeferred", "started"),
        ("ValueError", "failed"),
    ],
)
def test_a_pause_or_a_hand_over_is_not_a_failure(exception, status):
    raised = event("exception", {"exception.type": exception})
    assert pick(read(tool(status={"code": 2}, events=[raised])), "status") == [(status,)]


def test_a_handoff_answers_the_model_that_asked_for_it():
    asked = "llm.output_messages.0.message.tool_calls.0.tool_call.function.name"
    handoff = span(2, {"openinference.span.kind": "TOOL"}, name="handoff to Billing desk")
    rows = read(span(1, {asked: "transfer_to_billing_desk"}), handoff)
    assert pick(rows, "tool") == [("transfer_to_billing_desk",)]
