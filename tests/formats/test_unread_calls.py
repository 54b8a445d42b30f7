"""Whatever looks like a tool call and is not loaded is a reject, and nothing else is."""

import json

import pytest

from amends.formats.items import UnreadableFile
from support.reading import data, items

ASKED = {"role": "assistant", "tool_calls": [{"id": "call_0", "name": "pay", "args": {"n": 1}}]}
ANSWERED = {"role": "tool", "tool_call_id": "call_0", "content": "paid"}
STRAY = {"name": "refund", "arguments": {"passport": "X1"}}
LOADED = ("line 1, tool call 1", "pay")


def found(*records):
    """Return each item's place, with its problem or else its tool."""
    text = "".join(json.dumps(record) + "\n" for record in records)
    return [(item.place, item.problem or item.data["tool"]) for item in items(text)]


def conversation(*messages, **members):
    return {"id": "c", "messages": [ASKED, ANSWERED, *messages]} | members


def with_part(part):
    return conversation({"role": "assistant", "parts": [part]})


@pytest.mark.parametrize(
    ("record", "place"),
    [
        (conversation({"type": "teleport_call"}), "messages[2]"),
        (conversation({"from": "function_call", "value": "refund()"}), "messages[2]"),
        (conversation({"role": "assistant", "toolCall": STRAY}), "messages[2].toolCall"),
        (with_part({"type": "tool", "tool": "refund", "state": {}}), "messages[2].parts[0]"),
        (with_part({"type": "tool-refund", "state": "new"}), "messages[2].parts[0]"),
        (conversation(log={"tool_calls": [{"name": "hang_up"}]}), "log.tool_calls[0]"),
        (conversation(steps=[{"type": "tool_call", "data": STRAY}]), "steps[0].data"),
        (conversation(steps=[{"tool": "refund", "tool_input": "7"}]), "steps[0]"),
        (conversation(tools=[STRAY]), "tools[0]"),
        (conversation(body=json.dumps({"function": STRAY})), "body"),
        (conversation({"role": "ai", "content": json.dumps([STRAY])}), "messages[2].content[0]"),
        (conversation(later={"id": "call_0", "name": "pay", "args": {"n": 2}}), "later"),
    ],
)  # fmt: skip
def test_a_call_that_no_dialect_reads_is_rejected_with_its_place_and_costs_no_other(record, place):
    loaded, (where, problem) = found(record)

    assert (loaded, where) == (LOADED, f"line 1, {place}")
    assert problem.startswith("unknown format: this looks like a tool call")


@pytest.mark.parametrize(
    "record",
    [
        conversation(tools=[{"type": "function", "function": {"name": "a", "parameters": {}}}]),
        conversation(tools=[{"name": "a", "description": "A.", "args": {"n": "int"}}]),
        conversation(tools=[{"name": "a", "input_schema": {"examples": [STRAY]}}]),
        conversation(tool_choice={"type": "tool", "name": "a"}, function_call={"name": "a"}),
        conversation(usage={"server_tool_use": {"web_search_requests": 1}, "tool_calls": 1}),
        conversation(channel={"type": "phone_call", "call_id": "p", "call_result": {"result": 1}}),
        conversation({"role": "assistant", "tool_calls": [], "function_call": None}),
        conversation({"role": "tool_calls", "toolCalls": []}),
        conversation({"role": "user", "content": json.dumps({"tool_calls": [STRAY]})}),
        conversation(summary=f"It would call {json.dumps(STRAY)}."),
        conversation(copy=[ASKED, ANSWERED | {"content": [STRAY]}]),
        {"messages": [{"tool_calls": [{"name": "pay", "args": STRAY}], "role": "assistant"}]},
        {"messages": [ASKED, ANSWERED | {"content": {"tool_calls": [STRAY]}}]},
    ],
)
def test_definitions_text_copies_and_a_calls_own_data_raise_no_alarm(record):
    assert found(record) == [LOADED]


def test_a_result_in_an_unknown_shape_is_rejected_although_its_call_is_loaded():
    record = {"messages": [ASKED], "answers": [{"toolCallId": "call_0", "result": "paid"}]}
    problem = "unknown format: this looks like a tool's result ('call_0'), and was not loaded"

    assert found(record) == [("line 1, answers[0]", problem), LOADED]


def test_a_result_inside_a_call_is_rejected_unless_a_message_has_it_too():
    asked = ASKED | {"tool_calls": [ASKED["tool_calls"][0] | {"result": "paid"}]}
    problem = "result: is in an unknown format, so the call was loaded with no result"

    assert found({"messages": [asked]}) == [("line 1, tool call 1", problem), LOADED]
    assert found({"messages": [asked, ANSWERED]}) == [LOADED]


def test_an_error_in_place_of_a_results_content_is_no_success():
    [row] = data(json.dumps([ASKED, ANSWERED | {"content": None, "error": "no funds"}]))

    assert (row["status"], row["result"]) == ("failed", "no funds")


def test_a_result_with_no_call_is_rejected_once():
    record = conversation(ANSWERED | {"tool_call_id": "lost"})

    assert found(record, record) == [
        LOADED,
        ("line 1", "the result for 'lost' answers no tool call, and was not loaded"),
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_a_shortened_history_may_begin_with_a_result_that_another_line_pairs(order):
    lines = [conversation(), {"id": "c", "messages": [ANSWERED]}]

    assert [what for _, what in found(*lines[::order])] == ["pay"]


@pytest.mark.parametrize(
    ("message", "problem"),
    [
        (7, "a message should be an object"),
        ({"role": "assistant", "tool_calls": "pay"}, "tool_calls: should be a list of objects"),
    ],
)
def test_a_malformed_message_costs_no_other(message, problem):
    assert found(conversation(message)) == [LOADED, ("line 1, messages[2]", problem)]


@pytest.mark.parametrize(("time", "cause"), [("teatime", "is not a time"), (12.5, "too small")])
def test_a_time_that_cannot_be_read_is_rejected_and_its_call_takes_the_conversations(time, cause):
    record = {"ts": 1772452800, "messages": [ASKED | {"timestamp": time}, ANSWERED]}

    row, problem = data(json.dumps(record))

    assert (row["ts"], cause in problem) == (1772452800, True)


def test_a_messages_time_may_be_written_as_people_write_it():
    [row] = data(json.dumps([ASKED | {"timestamp": "5 Nov 2026 14:02"}, ANSWERED]))

    assert row["ts"] == "5 Nov 2026 14:02"


def test_a_standalone_message_is_rejected_by_its_own_line():
    stray = {"role": "assistant", "content": [{"type": "tool_call"} | STRAY]}

    assert [place for place, _ in found(ASKED, ANSWERED, stray)][1:] == ["line 3, content[0]"]


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_a_call_beside_a_wrappers_list_is_rejected_once(order, is_split):
    rows = [{"action_id": name, "tool": "pay"} for name in "ab"]
    text = json.dumps(dict([("other", [STRAY]), ("data", [{"n": 1}, *rows])][::order]))

    problems = data(text.replace("1}", "oops}") if is_split else text)

    assert sum("a tool call ('refund')" in problem for problem in problems) == 1


def test_the_reject_of_a_stray_call_or_result_keeps_none_of_its_data():
    record = conversation(ANSWERED | {"tool_call_id": "lost", "content": "X1"}, steps=[STRAY])

    raws = [item.raw() for item in items(json.dumps(record)) if item.problem]

    assert (len(raws), b"X1" in b"".join(raws)) == (2, False)


@pytest.mark.parametrize(
    "record",
    [
        {"name": "ana"},
        {"action": "login", "user": "ana", "timestamp": 1772452800},
        {"type": "tool", "tool": "bash", "state": {}, "callID": "x"},
        {"tool": {"name": "linter"}},
        {"messages": [{"info": {}, "parts": []}]},
        7,
    ],
)
def test_a_record_of_another_system_is_rejected_with_what_amends_reads(record):
    with pytest.raises(UnreadableFile, match=r"unknown format\. amends reads rows"):
        data(json.dumps([record, record]))
    problem, _ = data(json.dumps([record, conversation()]))

    assert problem.startswith("unknown format. amends reads rows with an action_id")
    assert "Vapi" in problem


@pytest.mark.parametrize(
    "row",
    [
        {"tool": "pay"},
        {"id": 1, "action": "pay", "inputs": {}},
        {"tool": "pay", "args": {}, "call_id": "c", "a": 1, "b": 2, "c": 3, "data": []},
        {"type": "undo.reported", "outcome": "failed"},
    ],
)
def test_a_row_that_lacks_its_id_is_left_for_validation_to_say_so(row):
    assert data(json.dumps(row)) == [row]


def test_a_conversation_with_an_action_of_its_own_is_still_a_conversation():
    assert found(conversation(action="chat", agent_id="desk", tenant_id="t")) == [LOADED]


@pytest.mark.parametrize("text", ["[tool]\na = 1\n", "[14:00] up\n", 'up\n{"level": "info"}\n'])
def test_text_that_only_starts_like_json_is_refused(text):
    with pytest.raises(UnreadableFile, match="unknown format"):
        items(text)


def test_an_unknown_records_reject_keeps_none_of_its_data():
    reject, _ = items(json.dumps([{"step": STRAY}, conversation()]))

    assert (reject.place, reject.raw()) == ("item 1", b"")


def test_the_search_for_a_known_record_is_bounded(monkeypatch):
    monkeypatch.setattr("amends.formats.files._RECORDS_TRIED", 3)
    foreign = [{"level": "info"}] * 3

    assert found(*foreign[:2], conversation())[-1] == ("line 3, tool call 1", "pay")
    with pytest.raises(UnreadableFile, match="unknown format"):
        found(*foreign, conversation())


NOON = "2026-11-05T12:00:00Z"


@pytest.mark.parametrize(
    "record",
    [
        conversation(start_time=NOON),
        conversation(time=1.5, date=NOON),
        conversation(metadata={"timestamp": NOON}),
        {"messages": [ASKED | {"time": NOON}, ANSWERED]},
        {"messages": [{"role": "user", "content": "Pay.", "timestamp": NOON}, ASKED, ANSWERED]},
        {"messages": [ASKED, ANSWERED | {"timestamp": NOON}]},
    ],
)
def test_a_call_is_dated_by_whatever_time_its_record_has(record):
    assert [row["ts"] for row in data(json.dumps(record))] == [NOON]


@pytest.mark.parametrize(
    ("members", "status"),
    [
        ({"success": False}, "failed"),
        ({"status": "denied"}, "failed"),
        ({"status": "timeout", "is_error": True}, "started"),
        ({"error": "no funds"}, "started"),
        ({"error": "none", "success": True}, "committed"),
        ({"role": "tool_call_result", "content": "timeout of 9000ms exceeded"}, "started"),
        ({"role": "tool_call_result", "toolCallId": "call_0", "content": None}, "started"),
    ],
)
def test_what_a_result_says_beside_its_content_counts(members, status):
    [row] = data(json.dumps([ASKED, ANSWERED | members]))

    assert row["status"] == status


def test_a_retell_calls_summary_gives_the_outcome_and_time_that_its_transcript_lacks():
    asked = {"role": "tool_call_invocation", "tool_call_id": "call_0", "name": "pay"}
    call = {
        "call_id": "c",
        "start_timestamp": 1772452800000,
        "transcript_with_tool_calls": [asked, ANSWERED | {"role": "tool_call_result"}],
        "tool_calls": [{"tool_call_id": "call_0", "start_time_sec": 4.2, "success": False}],
    }

    [row] = data(json.dumps(call))

    assert (row["status"], row["ts"]) == ("failed", 1772452804200)


def test_a_litellm_history_that_was_cut_short_is_rejected():
    line = {"call_type": "completion", "startTime": NOON, "model": "m", "spend": 1}

    assert found(line | {"messages": json.dumps([ASKED])[:-9]}) == [
        ("line 1, messages", "messages: should be a list of objects")
    ]


def test_a_history_that_litellm_has_redacted_is_rejected():
    messages = [{"role": "user", "content": "redacted-by-litellm"}]
    logged = {"call_type": "completion", "startTime": 1793887363, "model": "m", "response": {}}

    [(_, problem)] = found(logged | {"messages": messages})

    assert "LiteLLM has redacted them" in problem


def test_an_ambiguous_date_under_a_common_name_is_not_passed_over():
    [action] = data(json.dumps(conversation(date="05/11/2026", time="12s")))

    assert action["ts"] == "05/11/2026"  # The import rejects it, and says how to write it.


def test_an_error_in_one_of_a_bedrock_results_blocks_leaves_it_in_doubt():
    use = {"toolUse": {"toolUseId": "t", "name": "pay", "input": {}}}
    blocks = [{"json": {"order": 7}}, {"text": "Error: card declined"}]
    result = {"toolResult": {"toolUseId": "t", "content": blocks}}
    messages = [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]

    [action] = data(json.dumps({"modelId": "m", "messages": messages}))

    assert action["status"] == "started"
