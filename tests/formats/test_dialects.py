"""Each dialect gives its tool calls once, with their results, statuses, times and versions."""

import json

import pytest

from support.reading import data

NOON = 1772452800  # 2026-03-02T12:00:00Z
HELLO = {"role": "user", "content": "hi"}


def read(*records, fields="tool status result"):
    rows = data("\n".join(map(json.dumps, records)))
    return [row if isinstance(row, str) else tuple(map(row.get, fields.split())) for row in rows]


def chat_call(id_, name="pay"):
    return {"id": id_, "type": "function", "function": {"name": name, "arguments": '{"usd": 5}'}}


def chat(id_, content):
    return [
        {"role": "assistant", "tool_calls": [chat_call(id_)]},
        {"role": "tool", "tool_call_id": id_, "content": content},
    ]


def item(id_, **members):
    return {"type": "function_call", "call_id": id_, "name": "pay", "arguments": "{}"} | members


def output(id_, text, **members):
    return {"type": "function_call_output", "call_id": id_, "output": text} | members


VAPI_MESSAGES = [
    {"role": "user", "message": "Pay it.", "time": NOON * 1000, "secondsFromStart": 0},
    {"role": "tool_calls", "time": NOON * 1000 + 900, "toolCalls": list(map(chat_call, "abc"))},
    {"role": "tool_call_result", "toolCallId": "b", "name": "pay", "error": "no funds"},
    {"role": "tool_call_result", "toolCallId": "a", "name": "pay", "result": '{"id": "p1"}'},
    {"role": "tool_call_result", "toolCallId": "c", "name": "pay", "result": "No result returned."},
]
VAPI_ARTIFACT = {"messages": VAPI_MESSAGES, "messagesOpenAIFormatted": chat("a", '{"id": "p1"}')}
VAPI_CALL = {"id": "v", "orgId": "o", "assistantId": "desk", "assistantVersion": "v3"}
VAPI_ASSISTANT = {
    "model": {"model": "m", "tools": [{"type": "endCall"}, {"type": "transferCall"}]},
    "serverMessages": ["tool-calls", "function-call"],
}
WHOLE_VAPI_CALL = VAPI_CALL | {
    "type": "webCall",
    "assistant": VAPI_ASSISTANT,
    "messages": VAPI_MESSAGES,
    "artifact": VAPI_ARTIFACT,
}
VAPI_REPORT = {
    "type": "end-of-call-report",
    "call": VAPI_CALL,
    "assistant": VAPI_ASSISTANT,
    "artifact": VAPI_ARTIFACT,
}


@pytest.mark.parametrize(
    "records",
    [
        [WHOLE_VAPI_CALL],
        [[WHOLE_VAPI_CALL]],
        [{"results": [WHOLE_VAPI_CALL], "metadata": {"currentPage": 1}}],
        [{"message": VAPI_REPORT}],
        [VAPI_REPORT, WHOLE_VAPI_CALL],
    ],
)
def test_a_vapi_call_is_read_once_whatever_it_comes_in(records):
    assert read(*records, fields="action_id status result") == [
        ("v:001", "committed", {"id": "p1"}),
        ("v:002", "failed", "no funds"),
        ("v:003", "started", "No result returned."),
    ]
    assert set(read(*records, fields="call_id agent_id prompt_version model ts")) == {
        ("v", "desk", "v3", "m", NOON * 1000 + 900)
    }


def test_a_field_beside_a_platforms_own_wins():
    assert set(read(WHOLE_VAPI_CALL | {"agent_id": "mine"}, fields="agent_id")) == {("mine",)}


@pytest.mark.parametrize(
    "members",
    [
        {"type": "chat", "call": {"id": "CA1"}},
        {"call_type": "inbound", "startTime": NOON, "model": "m"},
        {"call_status": "ended", "call_id": "other", "agent_id": "desk"},
    ],
)
def test_a_conversation_that_resembles_a_platforms_keeps_its_own_id(members):
    conversation = members | {"id": "mine", "messages": chat("x", "ok")}

    assert read(conversation, fields="action_id") == [("mine:001",)]


def retell_pair(id_, successful=True, **time):
    return [
        {"role": "tool_call_invocation", "tool_call_id": id_, "name": "pay", "arguments": "{}"}
        | time,
        {"role": "tool_call_result", "tool_call_id": id_, "content": "x", "successful": successful},
    ]


RETELL_TRANSCRIPT = [
    {"role": "user", "content": "Pay it.", "words": [{"word": "it.", "start": 1, "end": 2.5}]},
    *retell_pair("b"),
    {"role": "node_transition", "new_node_id": "n"},
    *retell_pair("c", successful=False, time_sec=7),
]
RETELL_CALL = {
    "call_id": "r",
    "agent_id": "desk",
    "agent_version": 0,
    "start_timestamp": NOON * 1000,
    "end_timestamp": NOON * 1000 + 60_000,
    "pre_session_transcript_with_tool_calls": retell_pair("a"),
    "transcript_with_tool_calls": RETELL_TRANSCRIPT,
    "scrubbed_transcript_with_tool_calls": RETELL_TRANSCRIPT,
    "post_session_transcript_with_tool_calls": retell_pair("d"),
}


@pytest.mark.parametrize(
    "record", [RETELL_CALL, {"event": "call_ended", "call": RETELL_CALL}, {"items": [RETELL_CALL]}]
)
def test_a_retell_call_is_dated_from_its_start(record):
    assert read(record, fields="action_id status ts") == [
        ("r:001", "committed", NOON * 1000),
        ("r:002", "committed", NOON * 1000 + 2500),
        ("r:003", "failed", NOON * 1000 + 7000),
        ("r:004", "committed", NOON * 1000 + 60_000),
    ]
    assert set(read(record, fields="call_id agent_id prompt_version")) == {("r", "desk", 0)}


def test_a_retell_chat_has_a_time_for_each_message():
    messages = retell_pair("a", created_timestamp=NOON * 1000)
    record = {"chat_id": "c", "agent_id": "desk", "version": 2, "message_with_tool_calls": messages}

    assert read(record, fields="call_id prompt_version ts") == [("c", 2, NOON * 1000)]


LIVEKIT_ITEMS = [
    {"type": "agent_handoff", "new_agent_id": "greeter"},
    {"type": "message", "role": "user", "content": ["Pay it."]},
    item("a", created_at=NOON),
    output("a", "no funds", is_error=True),
    {"type": "agent_handoff", "old_agent_id": "greeter", "new_agent_id": "billing"},
    item("b", created_at=NOON + 5),
    output("b", "The tool `pay` has updated, message: waiting", is_error=False),
    item("b_update_1"),
    output("b_update_1", "still waiting", is_error=False),
    item("b_final"),
    output("b_final", "paid", is_error=False),
]


@pytest.mark.parametrize("records", [[{"items": LIVEKIT_ITEMS}], [LIVEKIT_ITEMS], LIVEKIT_ITEMS])
def test_a_livekit_tool_that_reports_progress_is_one_action_of_the_agent_at_the_time(records):
    assert read(*records, fields="agent_id status result ts") == [
        ("greeter", "failed", "no funds", NOON),
        ("billing", "committed", "paid", NOON + 5),
    ]


def test_a_livekit_tool_that_has_only_reported_progress_is_started():
    assert read({"items": LIVEKIT_ITEMS[5:9]}) == [("pay", "started", None)]


def test_a_livekit_report_names_the_call_and_gives_its_historys_action_ids():
    history = {"items": LIVEKIT_ITEMS}
    event = {"function_calls": LIVEKIT_ITEMS[2:3], "function_call_outputs": LIVEKIT_ITEMS[3:4]}
    usage = [{"type": "tts_usage", "model": "voice"}, {"type": "llm_usage", "model": "m"}]
    report = {"room_id": "RM_1", "events": [event], "chat_history": history, "usage": usage}

    assert read(report, fields="call_id model") == [("RM_1", "m")] * 2
    assert read(report, fields="action_id") == read(history, fields="action_id")


@pytest.mark.parametrize(
    ("content", "status"),
    [
        ("IN_PROGRESS", "started"),
        ("CANCELLED", "started"),
        ("COMPLETED", "committed"),
        ("CANCELLED order 7", "committed"),
        ("The function `pay` failed and returned no result.", "started"),
        ("The function `pay` is not currently available.", "failed"),
    ],
)
def test_pipecats_placeholders_are_read_in_any_models_dialect(content, status):
    assert read(chat("x", content), fields="status") == [(status,)]


def test_a_pipecat_tool_that_runs_in_the_background_is_answered_by_its_last_report():
    def report(**members):
        return json.dumps({"type": "async_tool", "tool_call_id": "x"} | members)

    running = chat("x", report(status="running"))
    finished = {"role": "developer", "content": report(status="finished", result='{"id": "p1"}')}

    assert read(running) == [("pay", "started", None)]
    assert read([*running, finished]) == [("pay", "committed", {"id": "p1"})]
    assert read([*running, finished | {"role": "user"}]) == [("pay", "started", None)]


@pytest.mark.parametrize("is_spend_log", [False, True])
def test_litellm_counts_a_call_once_although_each_request_has_its_own_trace(is_spend_log):
    asked, answered = chat("call_0", "paid")

    def line(n, messages, reply):
        response = {"id": f"r{n}", "choices": [{"message": reply}]}
        common = {"call_type": "acompletion", "model": "m", "startTime": NOON + n}
        if not is_spend_log:
            return common | {
                "id": n,
                "trace_id": f"t{n}",
                "messages": messages,
                "response": response,
            }
        request = json.dumps({"model": "m", "messages": messages})
        stored = {
            "messages": "{}",
            "proxy_server_request": request,
            "response": json.dumps(response),
        }
        return common | stored | {"request_id": n, "session_id": f"t{n}"}

    lines = [line(1, [HELLO], asked), line(2, [HELLO, asked, answered], HELLO)]
    embedding = line(3, ["text"], None) | {"response": {"data": []}}

    assert read(*lines, embedding, fields="status result ts") == [("committed", "paid", NOON + 1)]
    assert read(lines[1], fields="call_id") == [("t2",)]


def bedrock_use(id_):
    use = {"toolUseId": id_, "name": "pay", "input": {"usd": 5}}
    return {"role": "assistant", "content": [{"text": "Paying."}, {"toolUse": use}]}


def bedrock_result(id_, block, **status):
    return {
        "role": "user",
        "content": [{"toolResult": {"toolUseId": id_, "content": [block]} | status}],
    }


def test_a_bedrock_request_has_results_as_json_or_text():
    messages = [bedrock_use("a"), bedrock_result("a", {"json": {"id": "p1"}})]
    messages += [bedrock_use("b"), bedrock_result("b", {"text": "no funds"}, status="error")]
    tools = {"tools": [{"toolSpec": {"name": "pay"}}], "toolChoice": {"tool": {"name": "pay"}}}
    request = {"modelId": "nova", "messages": messages, "toolConfig": tools}

    assert read(request, fields="model args status result") == [
        ("nova", {"usd": 5}, "committed", {"id": "p1"}),
        ("nova", {"usd": 5}, "failed", "no funds"),
    ]


def test_a_bedrock_invocation_log_dates_a_call_by_the_response_that_made_it():
    def line(ts, messages, reply):
        return {
            "schemaType": "ModelInvocationLog",
            "timestamp": ts,
            "modelId": "nova",
            "requestMetadata": {"prompt_version": "p-1"},
            "input": {"inputBodyJson": {"messages": messages}},
            "output": {"outputBodyJson": {"output": {"message": reply}}},
        }

    history = [HELLO, bedrock_use("a"), bedrock_result("a", {"text": "paid"})]
    lines = [line(NOON, history[:1], history[1]), line(NOON + 9, history, HELLO)]
    elsewhere = lines[0] | {"input": {"inputBodyS3Path": "s3://logs/1"}}

    assert read(*lines, elsewhere, fields="model prompt_version ts result") == [
        ("nova", "p-1", NOON, "paid"),
        "the log has no body for this request, only a path in S3",
    ]


def gemini_turns(call="functionCall", response="functionResponse"):
    calls = [{"name": "pay", "args": {"n": 1}}, {"name": "sms", "id": "s"}, {"name": "pay"}]
    replies = [
        {"name": "sms", "response": {"error": "no number"}},
        {"name": "pay", "response": {"result": {"id": "p1"}}},
        {"name": "pay", "id": "made up", "response": {"id": "p2"}},
    ]
    return [
        {"role": "model", "parts": [{call: each, response: None} for each in calls]},
        {"role": "user", "parts": [{response: each, call: None} for each in replies]},
    ]


GEMINI_REPLY = {
    "candidates": [{"content": {"role": "model", "parts": [{"text": "Done."}]}}],
    "automaticFunctionCallingHistory": gemini_turns(),
}


@pytest.mark.parametrize(
    "records",
    [
        [{"contents": gemini_turns()}],
        [{"request": {"contents": gemini_turns()}}],
        [GEMINI_REPLY],
        [{"contents": gemini_turns(), "response": GEMINI_REPLY}],
        gemini_turns("function_call", "function_response"),
    ],
)
def test_a_gemini_response_answers_the_first_open_call_of_its_tool(records):
    assert read(*records) == [
        ("pay", "committed", {"id": "p1"}),
        ("sms", "failed", {"error": "no number"}),
        ("pay", "committed", {"id": "p2"}),
    ]


def test_a_gemini_candidate_has_the_responses_id_model_and_time():
    parts = [
        {"executableCode": {"code": "1 / 0"}},
        {"codeExecutionResult": {"outcome": "OUTCOME_FAILED", "output": "division by zero"}},
    ]
    response = {"responseId": "g", "modelVersion": "m", "createTime": NOON}
    response["candidates"] = [{"content": {"role": "model", "parts": parts}}]

    assert read(response, fields="action_id tool status model ts") == [
        ("g:001", "code_execution", "failed", "m", NOON)
    ]


@pytest.mark.parametrize(
    "kind", [{"type": "tool-pay"}, {"type": "dynamic-tool", "toolName": "pay"}]
)
@pytest.mark.parametrize(
    ("state", "members", "status"),
    [
        ("input-streaming", {}, "started"),
        ("input-available", {}, "started"),
        ("approval-requested", {"approval": {"id": "a"}}, "started"),
        ("approval-responded", {"approval": {"approved": True}}, "started"),
        ("approval-responded", {"approval": {"approved": False}}, "failed"),
        ("output-denied", {"approval": {"approved": False, "reason": "took too long"}}, "failed"),
        ("output-available", {"output": "paid"}, "committed"),
        ("output-available", {"output": "paying", "preliminary": True}, "started"),
        ("output-error", {"errorText": "no funds"}, "failed"),
        ("output-error", {"errorText": "Request timed out"}, "started"),
        ("output-error", {"errorText": "An error occurred."}, "started"),
    ],
)
def test_the_state_of_a_vercel_part_gives_its_status(kind, state, members, status):
    part = kind | members | {"toolCallId": "x", "state": state, "input": {"usd": 5}}
    message = {"role": "assistant", "chatId": "c", "createdAt": NOON, "parts": [part]}

    assert read(message, fields="tool args status call_id ts") == [
        ("pay", {"usd": 5}, status, "c", NOON)
    ]


INVOCATION = {"state": "result", "toolCallId": "x", "toolName": "pay", "args": {}, "result": "paid"}
INVOCATION_PART = {"type": "tool-invocation", "toolInvocation": INVOCATION}


@pytest.mark.parametrize(
    "members",
    [
        {"toolInvocations": [INVOCATION]},
        {"parts": [INVOCATION_PART]},
        {"toolInvocations": [INVOCATION], "parts": [INVOCATION_PART]},
    ],
)
def test_a_message_of_vercels_version_4_gives_each_call_once(members):
    assert read({"role": "assistant", "content": ""} | members) == [("pay", "committed", "paid")]


@pytest.mark.parametrize(
    ("members", "status", "result"),
    [
        ({"output": {"type": "json", "value": {"id": 1}}}, "committed", {"id": 1}),
        ({"output": {"type": "error-text", "value": "no funds"}}, "failed", "no funds"),
        ({"output": {"type": "execution-denied"}}, "failed", None),
        (
            {"output": {"type": "text", "value": "a", "id": 1}},
            "committed",
            {"type": "text", "value": "a", "id": 1},
        ),
        ({"result": "no funds", "isError": True}, "failed", "no funds"),
    ],
)
def test_vercels_model_messages_are_paired_by_id(members, status, result):
    call = {"type": "tool-call", "toolCallId": "x", "toolName": "pay", "input": {}}
    asked = {"type": "tool-approval-request", "approvalId": "a", "toolCallId": "x"}
    messages = [
        {"role": "assistant", "content": [call, asked]},
        {"role": "tool", "content": [{"type": "tool-approval-response", "approvalId": "a"}]},
        {"role": "tool", "content": [{"type": "tool-result", "toolCallId": "x"} | members]},
    ]

    assert read(messages) == [("pay", status, result)]


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        ({}, "committed"),
        ({"outcome": "failed"}, "failed"),
        ({"outcome": "retried"}, "failed"),
        ({"outcome": "denied"}, "failed"),
        ({"outcome": "interrupted"}, "started"),
        ({"outcome": "skipped"}, "started"),
        ({"outcome": "something new"}, "started"),
        ({"content": "Tool not executed - a final result was already processed."}, "failed"),
        ({"part_kind": "retry-prompt"}, "failed"),
    ],
)
def test_a_pydantic_history_is_one_conversation_across_its_runs(answer, status):
    call = {"tool_name": "pay", "tool_call_id": "x"}
    about_the_text = {"part_kind": "retry-prompt", "tool_call_id": "y", "content": "Be brief."}
    response = {"kind": "response", "model_name": "m", "timestamp": NOON, "run_id": "1"}
    response["parts"] = [call | {"part_kind": "tool-call", "args": '{"usd": 5}'}]
    request = {"kind": "request", "run_id": "2"}
    request["parts"] = [
        about_the_text,
        call | {"part_kind": "tool-return", "content": "x"} | answer,
    ]
    named = [message | {"conversation_id": "c"} for message in (response, request)]

    assert read(response, request, fields="args status model ts") == [
        ({"usd": 5}, status, "m", NOON)
    ]
    assert read(named, fields="call_id") == read(*named, fields="call_id") == [("c",)]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("paid", "committed"),
        ("An error occurred while running the tool.", "failed"),
        ("An error occurred while running the tool. Please try again.", "started"),
        ("Tool execution was not approved.", "failed"),
        ("Tool 'pay' not found.", "failed"),
        ("Tool 'pay' timed out after 5 seconds.", "started"),
        ("Multiple handoffs detected, ignoring this one.", "failed"),
    ],
)
def test_the_agents_sdks_own_texts_are_no_success_in_either_language(text, status):
    call = {"type": "function_call", "callId": "x", "name": "pay", "arguments": "{}"}
    result = {
        "type": "function_call_result",
        "callId": "x",
        "output": {"type": "text", "text": text},
    }

    assert read(item("x"), output("x", text)) == [("pay", status, text)]
    assert read(HELLO, call, result) == read({"history": [HELLO, call, result]})
    assert read(HELLO, call, result) == [("pay", status, text)]


def test_the_agents_sdks_built_in_tools_and_aborted_calls_have_their_own_outcomes():
    def shell(id_, **run):
        kind = {"type": "shell_call_output"}
        return {"type": "shell_call", "call_id": id_}, output(id_, [run]) | kind

    hosted = {"type": "hosted_tool_call", "name": "mcp_call", "status": "completed", "output": "ok"}

    assert read(
        hosted | {"providerData": {"type": "mcp_call", "name": "pay", "arguments": "{}"}},
        *shell("a", stderr="Tool execution was not approved."),
        *shell("b", stderr="", outcome={"type": "timeout"}),
        item("c"),
        output("c", "aborted", status="incomplete"),
        fields="tool status",
    ) == [("pay", "committed"), ("shell", "failed"), ("shell", "started"), ("pay", "started")]


def test_a_search_for_tools_is_no_action():
    search = {"type": "tool_search_call", "call_id": "s", "arguments": {"q": "pay"}}
    found = {"type": "tool_search_output", "call_id": "s", "tools": [{"name": "pay"}]}

    assert read({"id": "c", "input": [search, found, item("x")]}, fields="action_id tool") == [
        ("c:001", "pay")
    ]


def test_a_messages_own_time_and_version_win_over_its_conversations():
    first, second = chat("a", "ok"), chat("b", "ok")
    second[0] |= {"timestamp": NOON + 5, "prompt_version": "p-2"}
    conversation = {"ts": NOON, "prompt_version": "p-1", "messages": first + second}

    assert read(conversation, fields="ts prompt_version") == [(NOON, "p-1"), (NOON + 5, "p-2")]
