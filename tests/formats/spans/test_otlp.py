import json
from base64 import b64encode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.formats.spans.buffer import SpanBuffer
from support.reading import data
from support.spans import TRACE, export, pairs, read, span, tool


def tool_spans(request):
    spans = SpanBuffer(Catalog())
    spans.add(request)
    return spans.finish()


def test_a_tool_span_is_an_action_and_other_spans_are_nothing():
    values = {"gen_ai.tool.call.arguments": '{"n": 1}', "gcp.vertex.agent.tool_response": "ok"}
    chat = span(2, {"gen_ai.operation.name": "chat", "gen_ai.tool.name": "pay"})

    assert read(tool(1, values, startTimeUnixNano="1772452800000000001"), chat) == [
        {
            "action_id": f"{TRACE}:0000000000000001",
            "call_id": TRACE,
            "tool": "pay",
            "ts": "1772452800000000001",
            "args": {"n": 1},
            "result": "ok",
            "status": "committed",
        }
    ]


@pytest.mark.parametrize("spell", [lambda raw: raw.hex().upper(), lambda r: b64encode(r).decode()])
def test_an_id_is_the_same_in_hex_and_in_base64(spell):
    [row] = read(tool(traceId=spell(b"\xab" * 16), spanId=spell(b"\xfb" * 8)))

    assert row["action_id"] == f"{TRACE}:{'fb' * 8}"


def test_only_an_error_status_is_a_failure():
    codes = [None, 1, "STATUS_CODE_OK", 2, "2", "STATUS_CODE_ERROR"]

    rows = read(*(tool(status={"code": code}) for code in codes))

    assert [row["status"] for row in rows] == ["committed"] * 3 + ["failed"] * 3


def test_every_kind_of_value_becomes_its_json():
    kinds = [{"intValue": str(2**62)}, {"doubleValue": 0.5}, {"boolValue": False}, {}]
    args = {"kvlistValue": {"values": pairs({"all": {"arrayValue": {"values": kinds}}, "s": "7"})}}

    [row] = read(tool(1, {"gen_ai.tool.call.arguments": args}))

    assert row["args"] == {"all": [2**62, 0.5, False, None], "s": "7"}


def test_who_decided_comes_from_the_nearest_span_that_says():
    rows = read(
        tool(1, {"session.id": "session"}, parent=2),
        span(2, {"gen_ai.agent.name": "near", "gen_ai.request.model": "m"}, parent=3),
        span(3, {"gen_ai.agent.id": "far", "gen_ai.conversation.id": "talk"}, parent=2),
        tool(4, {"session.id": "session"}),
        resource={"service.name": "shop"},
    )

    assert [(row["call_id"], row["agent_id"], row.get("model")) for row in rows] == [
        ("talk", "near", "m"),
        ("session", "shop", None),
    ]


def test_the_user_is_the_subject_unless_the_catalog_names_subjects():
    trace = export(tool(1, parent=2), span(2, {"user.id": "g-17"}))
    asked = {"role": "assistant", "tool_calls": [{"id": "x", "function": {"name": "pay"}}]}
    talk = {"user": "g-17", "subject": "Your table", "messages": [asked]}
    naming = Catalog.parse('[tools.other]\nclass = 1\nsubject = "{args.guest}"')

    for text in map(json.dumps, (trace, talk)):
        assert (data(text)[0]["subject"], data(text, naming)[0].get("subject")) == ("g-17", None)


def test_our_own_attributes_set_any_field_but_the_type():
    own = {"amends.tenant_id": "span", "amends.run_id": "r", "amends.type": "undo.requested"}
    own |= {"amends.specversion": "1.0", "amends.new_state": '{"paid": true}'}
    resource = {"amends.tenant_id": "resource", "amends.class": {"intValue": "3"}}

    [row] = read(tool(1, own), resource=resource)

    assert (row["tenant_id"], row["call_id"], row["class"]) == ("span", "r", 3)
    assert (row["new_state"], "type" in row, "specversion" in row) == ({"paid": True}, False, False)


@pytest.mark.parametrize(
    ("broken", "reason"),
    [
        (tool(traceId="0" * 32), "traceId: "),
        (tool(spanId="xyz"), "spanId: "),
        (tool(status={"code": 7}), "status.code: "),
        (tool(1, {"gen_ai.tool.name": {}}), "gen_ai.tool.name: "),
        (tool(1, {"gen_ai.tool.call.arguments": {"n": 1}}), "gen_ai.tool.call.arguments: "),
    ],
)
def test_a_malformed_tool_span_is_a_problem_and_its_neighbour_is_read(broken, reason):
    problem, row = read(broken, tool(2))

    assert (problem[: len(reason)], row["tool"]) == (reason, "pay")


def test_the_older_names_are_read():
    newer = json.dumps(export(tool()))
    older = newer.replace("resourceSpans", "batches").replace("scope", "instrumentationLibrary")

    assert data(older) == data(newer) == read(tool())


def test_a_collectors_file_may_have_the_parent_on_a_later_line():
    lines = export(tool(parent=2)), export(span(2, {"gen_ai.conversation.id": "talk"}))

    assert [row["call_id"] for row in data("\n".join(map(json.dumps, lines)))] == ["talk"]


@pytest.mark.parametrize("indent", [None, 1])
def test_an_export_past_the_limit_of_a_record_gives_the_same_actions(monkeypatch, indent):
    spans = []
    for n in range(1, 400, 2):
        spans += [tool(n, parent=n + 1), span(n + 1, {"gen_ai.conversation.id": f"c{n}"})]
    resource = {"amends.tenant_id": "t"}
    monkeypatch.setattr(bounds, "RECORD_CHARS", 5000)
    monkeypatch.setattr(bounds, "SPAN_WINDOW", 3)

    rows = data(json.dumps(export(*spans, resource=resource), indent=indent))

    assert (len(rows), rows) == (200, read(*spans, resource=resource))


def test_spans_are_not_streamed_before_their_resource_is_known(monkeypatch):
    batch = {"scopeSpans": [{"spans": [tool()] * 50}], "resource": {}}
    monkeypatch.setattr(bounds, "RECORD_CHARS", 5000)

    [problem] = data(json.dumps({"resourceSpans": [batch]}))

    assert "longer than" in problem


KEYS = st.sampled_from(
    [*tool(), "status", "code", "name", "startTimeUnixNano", "key", "value", "values"]
    + [f"{kind}Value" for kind in ("string", "int", "array", "kvlist")]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=5,
)
NAMES = ["gen_ai.tool.name", "gen_ai.tool.call.result", "session.id", "amends.class", "amends.undo"]


@given(st.sampled_from(NAMES), st.dictionaries(KEYS, JSON), st.dictionaries(KEYS, JSON), JSON)
def test_no_json_crashes_the_reader_of_spans(name, value, fields, junk):
    request = export(junk, tool(1, {name: value}), tool() | fields, tool(9))
    request["resourceSpans"] += [junk, {"resource": junk, "scopeSpans": junk}]

    assert list(tool_spans(request))[-1].data["action_id"].endswith("9")


def raised(kind, message=""):
    values = {"exception.type": kind, "exception.message": message}
    return {"events": [{"name": "exception", "attributes": pairs(values)}]}


ERROR = {"status": {"code": 2}}
RESULT = "gen_ai.tool.call.result"


@pytest.mark.parametrize(
    ("values", "fields", "status"),
    [
        ({"error.type": "tool_error"}, {}, "failed"),
        ({"gen_ai.tool.status": "error"}, {"status": {"code": 1}}, "failed"),
        ({RESULT: "Error: order 503 not found"}, {"status": {"code": 1}}, "failed"),
        ({RESULT: '{"error": "declined"}'}, {}, "failed"),
        ({}, ERROR | raised("CardError", "declined"), "failed"),
        ({"error.type": "httpx.ReadTimeout"}, ERROR, "started"),
        ({"error.type": "503"}, {}, "started"),
        ({}, {"status": {"code": 2, "message": "Connection reset by peer"}}, "started"),
        ({}, ERROR | raised("asyncio.CancelledError"), "started"),
        ({RESULT: "Error: no luck"}, raised("TimeoutError"), "started"),
        ({RESULT: "it timed out"}, ERROR, "started"),
        ({}, raised("ValueError"), "started"),
        ({RESULT: "declined"}, ERROR, "failed"),
        ({RESULT: '{"id": "ch_1"}'}, ERROR, "started"),
        ({RESULT: '{"id": "ch_1"}'}, raised("TimeoutError"), "committed"),
        ({RESULT: '{"error": null}', "error.type": ""}, {}, "committed"),
    ],
)
def test_an_error_is_read_wherever_a_span_has_it(values, fields, status):
    [action] = read(tool(1, values, **fields))

    assert action["status"] == status


def test_a_timeout_that_only_the_outer_layer_names_leaves_the_call_in_doubt():
    call = {"gen_ai.tool.call.id": "x"}

    [action] = read(tool(1, call, parent=2, **ERROR), tool(2, call | {"error.type": "Timeout"}))

    assert action["status"] == "started"


@pytest.mark.parametrize("limit", [bounds.RECORD_CHARS, 5000])
def test_the_items_of_resource_spans_are_read_without_their_list(monkeypatch, limit):
    spans = [tool(n) for n in range(1, 40)]
    [item] = export(*spans, resource={"service.name": "shop"})["resourceSpans"]
    expected = read(*spans, resource={"service.name": "shop"})
    monkeypatch.setattr(bounds, "RECORD_CHARS", limit)

    assert data(json.dumps(item)) == data(json.dumps([item], indent=1)) == expected
    assert len(expected) == 39
