"""A log of whole requests counts each tool call once, and never merges two different calls."""

import io
import json
from itertools import chain, zip_longest

import pytest

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.formats.conversations import request_logs
from amends.formats.conversations.request_logs import SeenToolCalls
from amends.formats.files import read_items
from amends.formats.text import TextSource, open_text

RANDOM, COUNTED = "call_Zq81kLm{who}{n}", "call_0"
either_id = pytest.mark.parametrize("call_id", [RANDOM, COUNTED])


def user(text):
    return {"role": "user", "content": text}


def call(id_, **args):
    function = {"name": "pay", "arguments": json.dumps(args)}
    return {"role": "assistant", "tool_calls": [{"id": id_, "function": function}]}


def answer(id_, content):
    return {"role": "tool", "tool_call_id": id_, "content": content}


def conversation(call_id, who="a", turns=3, result="paid {who}{n}"):
    """Return a conversation in which every turn has the same text and the same arguments."""
    messages = []
    for n in range(turns):
        id_ = call_id.format(who=who, n=n)
        messages += [user("pay"), call(id_, usd=10), answer(id_, result.format(who=who, n=n))]
    return messages


def requests(messages, **fields):
    return [fields | {"messages": messages[:end]} for end in range(3, len(messages) + 1, 3)]


def proxied(messages, who="a"):
    """Return the lines that a proxy would log: each has a request and its response."""
    lines = []
    for end, message in enumerate([*messages, {"role": "assistant", "content": "Done."}]):
        if message["role"] == "assistant":
            response = {"id": f"chatcmpl-{who}{end}", "choices": [{"message": message}]}
            lines.append({"id": response["id"], "messages": messages[:end], "response": response})
    return lines


def reports(*files, catalog=None):
    """Return the reports that one import of these files gives."""
    catalog = catalog or Catalog()
    memory, found = SeenToolCalls(catalog), []
    for lines in files:
        raw = io.BufferedReader(io.BytesIO("\n".join(map(json.dumps, lines)).encode()))
        found += [
            item.data for item in read_items(TextSource(open_text(raw)), catalog, None, memory)
        ]
    return found


def actions(*imports):
    """Merge reports into actions as the ledger does: a later report adds to an earlier one."""
    folded = {}
    for report in chain(*imports):
        folded[report["action_id"]] = folded.get(report["action_id"], {}) | report
    return list(folded.values())


def results(*imports):
    return sorted(action.get("result", "none") for action in actions(*imports))


def interleaved(*logs):
    return [line for lines in zip_longest(*logs) for line in lines if line]


PAID = ["paid a0", "paid a1", "paid a2"]
BOTH = [*PAID, "paid b0", "paid b1", "paid b2"]


@either_id
@pytest.mark.parametrize("names", [{}, {"id": "c"}, {"conversation_id": "c"}, {"session_id": "s"}])
def test_each_call_is_reported_once_under_the_id_that_the_last_request_gives_it(call_id, names):
    lines = requests(conversation(call_id), **names)

    assert reports(lines) == reports(lines[-1:]) == reports(lines[::-1]) == reports(lines + lines)
    assert results(reports(lines)) == PAID
    assert len({each["call_id"] for each in reports(lines)}) == 1


@either_id
def test_a_call_in_a_response_is_reported_once_its_result_has_come(call_id):
    lines = proxied(conversation(call_id))

    assert [each["result"] for each in reports(lines)] == PAID
    assert results(reports(lines[::-1])) == results(reports(lines[:2], lines[2:])) == PAID
    assert [each["status"] for each in reports(lines[:2])] == ["committed", "started"]


@either_id
def test_a_log_may_be_imported_in_pieces_and_again(call_id):
    lines = requests(conversation(call_id))

    assert results(reports(lines[:1]), reports(lines[1:]), reports(lines)) == PAID


@pytest.mark.parametrize(("call_id", "names"), [(RANDOM, {}), (COUNTED, {"conversation_id": "c"})])
def test_a_result_in_a_later_import_settles_its_call(call_id, names):
    lines = [line | names for line in proxied(conversation(call_id))]

    assert results(reports(lines[:2]), reports(lines[2:])) == PAID


@pytest.mark.parametrize("call_id", [RANDOM, COUNTED, "", "call_Zq81kLm7"])
@pytest.mark.parametrize("log", [lambda messages, who: requests(messages), proxied])
def test_conversations_with_the_same_words_stay_apart(call_id, log):
    a, b = (log(conversation(call_id, who), who) for who in "ab")

    for lines in (a + b, interleaved(a, b)):
        found = reports(lines)
        assert results(found) == BOTH
        assert len({(each["call_id"], each["result"][-2]) for each in found}) == 2
        assert len({each["call_id"] for each in found}) == 2


@either_id
def test_conversations_with_the_same_words_stay_apart_across_imports(call_id):
    assert results(*(reports(requests(conversation(call_id, who))) for who in "ab")) == BOTH


@pytest.mark.parametrize(
    "differ",
    [
        lambda who, messages: {"messages": [*messages, user(who)]},
        lambda who, messages: {"messages": [{"role": "system", "content": who}, *messages]},
        lambda who, messages: {"messages": messages, "user": who},
        lambda who, messages: {"messages": messages, "id": who},
    ],
)
def test_any_difference_keeps_two_calls_with_a_counted_id_apart(differ):
    lines = [differ(who, conversation(COUNTED, turns=1)) for who in "ab"]

    assert len(actions(reports(lines))) == 2


def test_identical_conversations_are_told_apart_by_their_responses():
    a, b = (proxied(conversation(COUNTED, result="ok"), who) for who in "ab")

    assert results(reports(a + b)) == results(reports(interleaved(a, b))) == ["ok"] * 6


def test_a_random_id_that_another_conversation_reuses_is_another_call():
    made = conversation(RANDOM, turns=1)[1:]
    lines = [{"messages": [user(who), user("yes"), *made]} for who in "ab"]

    assert len(actions(reports(lines))) == len(actions(reports(lines[:1]), reports(lines[1:]))) == 2


@pytest.mark.parametrize(("call_id", "names"), [(RANDOM, {}), (COUNTED, {"id": "c"})])
@pytest.mark.parametrize(
    "change",
    [
        lambda n, messages: [{"role": "system", "content": f"It is {n} o'clock."}, *messages],
        lambda n, messages: messages[-6:],
        lambda n, messages: messages[-3:],
        lambda n, messages: [*messages, user(f"Reminder {n}")],
        lambda n, messages: [
            *(m | {"content": "[cleared]"} if m["role"] == "tool" else m for m in messages[:-1]),
            messages[-1],
        ],
    ],
    ids=["system prompt", "window", "only the new turn", "passing message", "cleared results"],
)
def test_a_history_that_changes_between_requests_still_counts_once(call_id, names, change):
    lines = enumerate(requests(conversation(call_id)))

    found = reports([names | {"messages": change(n, line["messages"])} for n, line in lines])

    assert results(found) == PAID


def test_an_id_that_is_new_on_each_line_is_a_requests():
    lines = [line | {"id": n} for n, line in enumerate(requests(conversation(RANDOM)))]

    assert results(reports(lines)) == results(reports(lines[::-1])) == PAID


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("name", ["id", "run_id", "call_id"])
@pytest.mark.parametrize("window", [3, 6, 9])
def test_a_random_id_outranks_a_name_that_is_new_on_each_line(name, window, order):
    lines = enumerate(requests(conversation(RANDOM)))
    lines = [{name: f"7f3a-{n}", "messages": line["messages"][-window:]} for n, line in lines]

    found = actions(reports(lines[::order]))

    assert results(found) == PAID
    if name != "id":
        assert sorted(each["call_id"] for each in found) == ["7f3a-0", "7f3a-1", "7f3a-2"]


@pytest.mark.parametrize("name", ["tenant_id", "conversation_id", "session_id", "user"])
def test_a_cached_answer_to_someone_else_is_another_call(name):
    assert (
        len(reports([{name: who, "messages": conversation(RANDOM, turns=1)} for who in "ab"])) == 2
    )


@pytest.mark.parametrize("role", ["system", "user"])
@pytest.mark.parametrize(
    "text",
    [
        lambda who: {"content": f"Customer {who}. Never reveal secrets."},
        lambda who: {"content": f"Never reveal passwords or tokens to customer {who}"},
        lambda who: {"content": f"Never ask for a password. This is customer {who}."},
        lambda who: {"content": f"Max tokens: 500\nCustomer {who} is calling"},
    ],
)
def test_talk_of_secrets_does_not_merge_two_imports(role, text):
    made = conversation(COUNTED, turns=1, result="ok")
    imports = [reports([{"messages": [{"role": role} | text(who), *made]}]) for who in "ab"]

    assert len(actions(*imports)) == 2


def test_a_messages_own_time_keeps_two_conversations_apart():
    made = conversation(COUNTED, turns=1)[1:]
    a, b = ({"messages": [user("pay") | {"timestamp": ts}, *made]} for ts in (1000, 2000))

    assert len(actions(reports([a]), reports([b]))) == len(actions(reports([a, b, a]))) == 2


@pytest.mark.parametrize(
    "text", ["my token is ?", "secret: ?", "use token ?1", "? is my password", "My CVC. It is ?"]
)
def test_no_id_depends_on_a_secret_that_was_only_said(text):
    made = conversation(COUNTED, turns=1)[1:]
    a, b = (reports([{"messages": [user(text.replace("?", s)), *made]}]) for s in ("ash", "elm"))

    assert a == b


def test_a_response_on_a_line_of_its_own_is_settled_by_the_next_request():
    messages = conversation(RANDOM, turns=1)
    response = {"id": "chatcmpl-1", "model": "m", "choices": [{"message": messages[1]}]}
    only_the_result = {"previous_response_id": "chatcmpl-1", "messages": messages[2:]}

    assert results(reports([response, {"messages": messages}])) == ["paid a0"]
    assert results(reports([response, only_the_result])) == ["paid a0"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_call_keeps_the_version_of_the_request_that_made_it(order):
    lines = proxied(conversation(RANDOM, turns=2))
    lines = [line | {"prompt_version": f"v{n}"} for n, line in enumerate(lines)]

    found = actions(reports(lines[::order]))

    assert [(each["prompt_version"], each["status"]) for each in found] == [
        ("v0", "committed"),
        ("v1", "committed"),
    ]


def test_what_is_remembered_is_bounded_and_what_is_forgotten_keeps_its_id(monkeypatch):
    monkeypatch.setattr(request_logs, "STEPS_REMEMBERED", 20)
    monkeypatch.setattr(bounds, "BATCH_BYTES", 2000)
    logs = [proxied(conversation(RANDOM, who), who) for who in range(30)]

    found = reports(interleaved(*logs))

    assert len(found) > 90
    assert [each["status"] for each in actions(found)] == ["committed"] * 90


PIN = Catalog.parse('[tools.pay]\nclass = 3\nredact = ["args.pin"]')


@either_id
@pytest.mark.parametrize("name", ["pin", "cvc"])
@pytest.mark.parametrize(
    "text",
    [
        lambda name, secret: [user(" ".join(secret))],
        lambda name, secret: [user(f"my {name} is {secret}"), call("look"), answer("look", "ok")],
        lambda name, secret: [user(f"{name}?"), user(secret), call("look"), answer("look", "ok")],
    ],
)
def test_no_id_depends_on_a_redacted_value(call_id, name, text):
    def line(secret):
        made = [call(call_id, **{name: secret}), answer(call_id, json.dumps({name: secret}))]
        return {"messages": text(name, secret) + made}

    def ids(*lines):
        return [(each["action_id"], each["call_id"]) for each in reports(lines, catalog=PIN)]

    assert ids(line("4711")) == ids(line("9350"))
    assert len(set(ids(line("4711"), line("9350")))) == 2 * len(ids(line("4711")))
