import json

import pytest

from amends.domain import bounds
from support.reading import data

ARGS = '{"n": 1.50}'
HELLO = {"role": "user", "content": "hi"}


class Chat:
    @staticmethod
    def calls(*pairs):
        made = [{"id": id_, "function": {"name": name, "arguments": ARGS}} for id_, name in pairs]
        return [{"role": "assistant", "content": None, "tool_calls": made}]

    @staticmethod
    def answer(id_, content, **flags):
        return [{"role": "tool", "tool_call_id": id_, "content": content, **flags}]

    @staticmethod
    def request(messages):
        return {"messages": messages}

    @staticmethod
    def response(messages):
        return {"created": 1772452800, "choices": [{"message": messages[0]}]}


class Responses:
    @staticmethod
    def calls(*pairs):
        call = {"type": "function_call", "arguments": ARGS, "status": "completed"}
        return [call | {"id": "fc", "call_id": id_, "name": name} for id_, name in pairs]

    @staticmethod
    def answer(id_, content, **flags):
        return [{"type": "function_call_output", "call_id": id_, "output": content, **flags}]

    @staticmethod
    def request(messages):
        return {"input": messages}

    @staticmethod
    def response(messages):
        return {"created_at": 1772452800, "output": [{"type": "reasoning"}, *messages]}


class Anthropic:
    @staticmethod
    def calls(*pairs):
        use = {"type": "tool_use", "input": {"n": 1.5}}
        return [{"role": "assistant", "content": [use | {"id": i, "name": n} for i, n in pairs]}]

    @staticmethod
    def answer(id_, content, **flags):
        block = {"type": "tool_result", "tool_use_id": id_, "content": content, **flags}
        return [{"role": "user", "content": [block]}]

    request = Chat.request

    @staticmethod
    def response(messages):
        return {"type": "message", **messages[0]}


every_dialect = pytest.mark.parametrize("dialect", [Chat, Responses, Anthropic])


def outcomes(conversation):
    rows = data(json.dumps(conversation))
    return [a if isinstance(a, str) else (a["tool"], a["status"], a.get("result")) for a in rows]


@every_dialect
def test_each_response_in_a_log_gives_numbered_actions_under_its_own_id(dialect):
    response = dialect.response(dialect.calls(("x", "pay"), ("y", "sms"))) | {"model": "m"}

    rows = data("\n".join(json.dumps(response | {"id": id_}) for id_ in (7, "r")))

    assert [(row["action_id"], row["call_id"], row["tool"]) for row in rows] == [
        ("7:001", 7, "pay"), ("7:002", 7, "sms"), ("r:001", "r", "pay"), ("r:002", "r", "sms"),
    ]  # fmt: skip
    assert {(row["model"], row["status"], row["args"]["n"]) for row in rows} == {
        ("m", "started", 1.5)
    }


def test_a_responses_time_is_its_actions_time_and_arguments_keep_their_digits():
    [row] = data(json.dumps(Responses.response(Responses.calls(("x", "pay")))))

    assert (row["ts"], str(row["args"]["n"])) == (1772452800, "1.50")


@every_dialect
def test_a_reused_or_empty_id_is_answered_in_order_within_the_latest_turn(dialect):
    messages = [
        *dialect.calls(("x", "lost")),
        HELLO,
        *dialect.calls(("x", "first"), ("x", "second"), ("", "third"), ("z", "flagged")),
        *dialect.answer("x", '{"ok": true}'),
        *dialect.answer("", [{"type": "text", "text": "fine"}]),
        *dialect.answer("x", "Error: no seats"),
        *dialect.answer("x", "one too many"),
        *dialect.answer("z", "no", is_error=True),
    ]

    assert outcomes(dialect.request(messages)) == [
        ("lost", "started", None),
        ("first", "committed", {"ok": True}),
        ("second", "failed", "Error: no seats"),
        ("third", "committed", "fine"),
        ("flagged", "failed", "no"),
        "the result for 'x' answers no tool call, and was not loaded",
    ]


@every_dialect
def test_a_late_result_finds_its_call_if_no_other_has_taken_the_id(dialect):
    messages = [*dialect.calls(("x", "slow")), *dialect.calls(("y", "quick"))]
    messages += [*dialect.answer("y", "1"), *dialect.answer("x", "2")]

    assert outcomes(messages) == [("slow", "committed", 2), ("quick", "committed", 1)]


@every_dialect
def test_a_conversation_without_an_id_gets_the_same_one_in_every_shape(dialect):
    messages = [HELLO, *dialect.calls(("x", "pay")), *dialect.answer("x", "ok")]
    shapes = [json.dumps(dialect.request(messages), indent=indent) for indent in (None, 1)]
    shapes += [json.dumps(messages), json.dumps([messages]), json.dumps({"data": messages})]
    shapes.append("\n".join(map(json.dumps, messages)))
    shapes.append('{"messages": [\n' + ",\n".join(map(json.dumps, messages)) + "\n]}")

    [row] = data(shapes[0])
    assert [data(shape) for shape in shapes] == [[row]] * 7


def test_the_older_function_call_is_a_tool_call():
    asked = {"role": "assistant", "function_call": {"name": "pay", "arguments": "{"}}

    assert outcomes([asked, {"role": "function", "name": "pay", "content": ""}]) == [
        ("pay", "committed", "")
    ]


def test_tools_that_the_provider_runs_are_actions_with_their_own_outcomes():
    refused = {"type": "web_search_tool_result_error"}
    blocks = [
        {"type": "server_tool_use", "id": "s", "name": "web_search"},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": refused},
    ]

    assert outcomes(
        [
            {"type": "mcp_call", "name": "pay", "output": "paid", "error": None},
            {"type": "mcp_call", "name": "pay", "output": None, "error": "declined"},
            {"type": "web_search_call", "action": {"query": "q"}, "status": "completed"},
            {"role": "assistant", "content": blocks},
        ]
    ) == [
        ("pay", "committed", "paid"),
        ("pay", "failed", "declined"),
        ("web_search", "committed", None),
        ("web_search", "failed", refused),
    ]


@pytest.mark.parametrize(
    ("conversation", "reason"),
    [
        ({"messages": [{"role": "assistant", "content": [{"type": "tool"}]}]}, "a tool call"),
        ({"input": [HELLO, {"type": "teleport_call"}]}, "looks like a tool call ('teleport_call')"),
        ({"model": "m", "choices": [{"message": HELLO}] * 2}, "choices: there are several"),
        ({"messages": "hi"}, "messages: should be a list of objects"),
    ],
)
def test_a_trace_that_is_not_understood_is_refused_and_not_read_as_empty(conversation, reason):
    [problem] = data(json.dumps(conversation))

    assert reason in problem


def test_too_many_loose_messages_are_refused_together_and_not_read_in_part(monkeypatch):
    monkeypatch.setattr(bounds, "RECORD_CHARS", 1000)

    [problem] = data("\n".join(map(json.dumps, Chat.calls(("x", "pay")) * 20)))

    assert 'Write one {"id", "messages"} a line' in problem


def test_a_conversation_goes_by_its_id_or_else_by_any_name_for_a_call():
    names = [{"conversation_id": "A"}, {"call_id": "B"}, {"id": "C", "session_id": "s"}]

    rows = data(json.dumps([each | {"messages": Chat.calls(("x", "pay"))} for each in names]))

    digest = data(json.dumps({"messages": Chat.calls(("x", "pay"))}))[0]["call_id"]
    assert [(row["action_id"], row["call_id"]) for row in rows] == [
        (f"A:{digest}:001", "A"), (f"B:{digest}:001", "B"), ("C:001", "C"),
    ]  # fmt: skip


def test_two_conversations_of_one_session_share_no_id():
    lines = [{"session_id": "s", "messages": Chat.calls((name, "pay"))} for name in "xy"]

    first, second = data("\n".join(map(json.dumps, lines)))

    assert (first["call_id"], first["action_id"] == second["action_id"]) == ("s", False)


@pytest.mark.parametrize("own", [{}, {"run_id": "its own"}, {"call_id": "x"}])
def test_a_result_on_a_line_of_its_own_never_begins_a_conversation(own):
    lines = [Chat.calls(("x", "pay"))[0] | {"session_id": "s"}, Chat.answer("x", "ok")[0] | own]

    [row] = data("\n".join(map(json.dumps, lines)))

    assert (row["call_id"], row["status"]) == ("s", "committed")


@every_dialect
def test_messages_on_lines_of_their_own_are_grouped_by_tenant_and_call(dialect):
    owners = [{"tenant_id": t, "conversation_id": c} for t, c in ("aA", "aB", "bA")]
    lines = [dialect.calls(("x", "pay"))[0] | owner for owner in owners]
    lines.append(dialect.answer("x", "ok")[0] | owners[1])

    rows = data("\n".join(map(json.dumps, lines)))

    assert [(row["tenant_id"], row["call_id"], row["status"]) for row in rows] == [
        ("a", "A", "started"), ("a", "B", "committed"), ("b", "A", "started"),
    ]  # fmt: skip


CALLS = [{"id": "x", "name": "pay", "args": {}}]
ANSWER = {"tool_call_id": "x", "content": "ok"}


@pytest.mark.parametrize(
    "messages",
    [
        [{"role": "assistant", "toolCalls": CALLS}, ANSWER],
        [{"type": "ai", "data": {"tool_calls": CALLS}}, {"type": "tool", "data": ANSWER}],
        [{"lc": 1, "kwargs": {"tool_calls": CALLS}}, {"lc": 1, "kwargs": ANSWER}],
        [
            {"type": "ai", "tool_calls": CALLS, "content": [CALLS[0] | {"type": "tool_use"}]},
            {"type": "tool"} | ANSWER,
        ],
    ],
)
def test_the_spellings_of_frameworks_give_one_call_with_its_result(messages):
    assert outcomes({"messages": messages}) == outcomes(messages) == [("pay", "committed", "ok")]


@every_dialect
def test_a_response_that_a_proxy_logged_beside_the_messages_is_read(dialect):
    response = dialect.response(dialect.calls(("x", "pay")))

    assert outcomes({"messages": [HELLO], "response": response}) == [("pay", "started", None)]


def test_a_response_with_calls_in_an_unknown_shape_is_refused():
    logged = {"messages": [HELLO], "response": {"body": {"tool_calls": CALLS}}}

    assert data(json.dumps(logged)) == [
        "unknown format: this looks like a tool call ('pay'), and was not loaded"
    ]


@pytest.mark.parametrize(
    "response",
    [
        Chat.response(Chat.calls(("x", "pay"))),
        {"text": "Done.", "finish_reason": "tool_calls", "num_tool_calls": 1},
        {"output": ["Done."]},
    ],
)
def test_a_response_that_adds_no_call_changes_nothing(response):
    logged = {"messages": Chat.calls(("x", "pay")) + Chat.answer("x", "ok"), "response": response}

    assert outcomes(logged) == [("pay", "committed", "ok")]
