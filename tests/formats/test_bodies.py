"""How the server's reader parses request bodies, including several in a row."""

import json

import pytest

from amends.app.ingest import body_reader
from amends.domain import bounds
from amends.domain.access.tokens import ADMIN, TokenHolder
from amends.domain.errors import Misuse, TooLarge
from amends.formats.bodies import RequestBody
from amends.formats.spans.trees import RecentSpans
from support.reading import data

GOOD = '{"action_id": "g", "tool": "t"}'
PAY = {"gen_ai.tool.name": "pay", "gen_ai.tool.call.id": "x"}
ARGS = {"gen_ai.tool.call.arguments": '{"n": 1.50}'}


@pytest.fixture(autouse=True)
def _nothing_remembered(monkeypatch):
    monkeypatch.setattr(body_reader, "_spans", RecentSpans())


def read(text, is_trace=False, sender=ADMIN):
    return body_reader.read(sender, RequestBody(text.encode(), "application/json", {}), is_trace)


def pairs(values):
    return [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]


def span(number, parent, values):
    ids = {"traceId": "ab" * 16, "spanId": f"{number:016x}", "parentSpanId": f"{parent:016x}"}
    return ids | {"attributes": pairs(values)}


def export(*spans, resource=()):
    batch = {"resource": {"attributes": pairs(dict(resource))}, "scopeSpans": [{"spans": spans}]}
    return json.dumps({"resourceSpans": [batch]})


def send(*spans, sender=ADMIN, resource=()):
    events = read(export(*spans, resource=resource), True, sender).batch.events
    return [json.loads(each, parse_float=str) for each in events]


@pytest.mark.parametrize(
    "text",
    [
        '[G,{"tool": "5" disk"},G,G]', '[{"n": "5" a"},G,{"n": "6" b"},G]', "[\nG\nG\n]",
        "[G,,G]", "[G,G", "[G],G]", "[][]",
    ],
)  # fmt: skip
def test_an_array_whose_items_cannot_be_told_apart_is_refused_whole(text):
    with pytest.raises(Misuse, match="Nothing was stored"):
        read(text.replace("G", GOOD))


@pytest.mark.parametrize(
    ("text", "index"), [('[G,{"n": oops}]', 1), ("[G,5]", 1), ('{"tool":\nG', 0), ("[oops\nG", 0)]
)
def test_a_broken_record_with_a_clear_end_costs_no_neighbour(text, index):
    loaded, refusals = read(text.replace("G", GOOD))

    assert (len(loaded.events), [each["index"] for each in refusals]) == (1, [index])


def test_an_object_that_is_no_export_is_refused():
    with pytest.raises(Misuse, match="resourceSpans"):
        read(GOOD, is_trace=True)


def test_a_body_that_comes_to_too_much_is_refused_and_not_remembered(monkeypatch):
    monkeypatch.setattr(bounds, "LOADED_BODY_BYTES", 50_000)

    with pytest.raises(TooLarge, match="events and rejects"):
        send(*(span(n, 99, PAY) for n in range(1, 20)), resource={"amends.note": "x" * 5000})

    assert send(span(99, 0, {"session.id": "s"})) == []


def test_a_large_resource_is_not_copied_into_its_spans():
    text = export(span(1, 0, PAY), resource={"amends.note": "x" * 500_000})

    [reject] = read(text, is_trace=True).batch.rejects

    assert len(reject) < 1000
    assert data(text) == ["resource: its amends.* attributes have over 8,192 bytes"]


def test_each_late_ancestor_gives_a_report_with_the_same_tenant_and_args_and_so_does_its_retry():
    [first] = send(span(1, 2, PAY | ARGS), resource={"amends.tenant_id": "a"})
    root = span(3, 0, {"gen_ai.conversation.id": "c", "amends.tenant_id": "b"})

    assert send(span(2, 3, {"gen_ai.agent.id": "desk"})) == [first | {"agent_id": "desk"}]
    for _ in range(2):
        assert send(root, resource={"amends.tenant_id": "b"}) == [
            first | {"agent_id": "desk", "call_id": "c"}
        ]


def test_one_senders_spans_say_nothing_of_anothers():
    send(span(1, 2, PAY))

    assert send(span(2, 0, {"session.id": "s"}), sender=TokenHolder(name="b", role="agent")) == []


@pytest.mark.parametrize(("limit", "value"), [("SPAN_WINDOW", 2), ("SPAN_BYTES_REMEMBERED", 3000)])
def test_the_oldest_spans_are_forgotten_to_make_space(monkeypatch, limit, value):
    monkeypatch.setattr(bounds, limit, value)
    send(*(span(n, 9, PAY) for n in (1, 2, 3)))

    assert [each["action_id"][-1] for each in send(span(9, 0, {"session.id": "s"}))] == ["2", "3"]


def test_the_summary_of_parallel_calls_is_no_action():
    assert send(span(1, 0, {"gen_ai.tool.name": "(merged tools)"})) == []


@pytest.mark.parametrize("requests", [[[1, 2, 3]], [[3, 2, 1]], [[1], [2], [3], [3]]])
def test_a_call_that_several_layers_traced_is_one_action(requests):
    spans = {1: span(1, 2, PAY), 2: span(2, 3, PAY), 3: span(3, 0, PAY | ARGS)}

    events = [each for numbers in requests for each in send(*map(spans.get, numbers))]

    assert {each["action_id"][-1] for each in events} == {"1"}
    assert events[-1]["args"] == {"n": "1.50"}


@pytest.mark.parametrize("other", [{"gen_ai.tool.call.id": "y"}, {"gen_ai.tool.name": "sms"}])
def test_a_call_inside_another_is_an_action_of_its_own(other):
    assert len(send(span(1, 2, PAY), span(2, 0, PAY | other))) == 2


def test_a_trace_that_is_not_utf_8_is_refused():
    body = RequestBody(b'{"resourceSpans": [], "n": "\xe9"}', "application/json", {})

    with pytest.raises(Misuse, match="another encoding"):
        body_reader.read(ADMIN, body, True)
