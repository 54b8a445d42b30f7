"""Several spans of one tool call are one action, in any order, and two tool calls are two."""

import io
import json
from itertools import permutations

import pytest

from amends.domain import bounds
from amends.domain.access.tokens import TokenHolder
from amends.domain.catalog.model import Catalog
from amends.domain.events.models import STATUSES
from amends.formats.conversations.request_logs import SeenToolCalls
from amends.formats.files import read_items
from amends.formats.text import TextSource, open_text
from support.reading import data
from support.spans import TRACE, export, pick, post, read, span, tool

MCP = {"mcp.method.name": "tools/call"}
ARGS, RESULT = "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"
CALL = {"gen_ai.tool.call.id": "c1", ARGS: '{"n": 1}', RESULT: '{"id": "ch_1"}'}
AGENT = tool(1, CALL)
CLIENT = span(2, MCP, parent=1, name="MCP send tools/call pay")
HTTP = span(3, {"http.route": "/mcp"}, parent=2)
SERVER = tool(4, MCP, parent=3)
ERROR = {"code": 2}


def open_actions(events):
    """Merge the reports as the ledger does, and keep one action for each effect that is open."""
    actions = {}
    for event in sorted(events, key=lambda event: STATUSES.index(event["status"])):
        key = event["tenant_id"], event["action_id"]
        actions[key] = actions.get(key, {}) | event
    effects = {
        (a.get("idempotency_key", key), a["tool"], str(a.get("args"))): a
        for key, a in actions.items()
        if "undo" not in a and a["status"] != "failed"
    }
    return list(effects.values())


@pytest.mark.parametrize("order", [*permutations([AGENT, CLIENT, HTTP, SERVER])])
def test_an_mcp_call_is_one_open_action_in_any_order_of_requests_and_their_retries(order):
    events = [
        event
        for one in order
        for _ in range(2)
        for event in post(one, resource={"service.name": "desk" if one is AGENT else "till"})
    ]

    assert pick(open_actions(events), "args", "result", "status", "agent_id") == [
        ({"n": 1}, {"id": "ch_1"}, "committed", "desk")
    ]
    assert pick(read(*order), "action_id", "args") == [(f"{TRACE}:{4:016x}", {"n": 1})]


@pytest.mark.parametrize("order", [*permutations([(CLIENT, AGENT), (SERVER, HTTP)])])
def test_the_batches_of_an_agent_and_a_server_give_one_id(order):
    assert len({event["action_id"] for batch in order for event in post(*batch)}) == 1


@pytest.mark.parametrize("order", [*permutations([(CLIENT, AGENT), (SERVER, HTTP)])])
def test_the_files_of_one_import_are_joined(order):
    repeats = SeenToolCalls(Catalog())
    files = (io.BufferedReader(io.BytesIO(json.dumps(export(*one)).encode())) for one in order)

    rows = [i.data for f in files for i in read_items(TextSource(open_text(f)), repeats=repeats)]

    assert (len({row["action_id"] for row in rows}), rows[-1]["args"]) == (1, {"n": 1})


def test_a_layer_that_comes_after_its_action_was_released_joins_it(monkeypatch):
    monkeypatch.setattr(bounds, "BATCH_BYTES", 1)

    rows = data("\n".join(json.dumps(export(one)) for one in (AGENT, tool(2, MCP, parent=1))))

    assert pick(rows, "action_id") == [(f"{TRACE}:{1:016x}",)] * 2


def test_an_mcp_span_with_no_agent_above_it_is_an_action():
    rows = read(CLIENT, tool(5, MCP, parent=1), span(1, {}))

    assert pick(rows, "tool", "status") == [("pay", "committed")] * 2


def test_two_runs_beneath_one_span_are_two_actions_and_the_last_has_its_result():
    runs = [tool(n, MCP, parent=1, startTimeUnixNano=f"17724528{9 - n}0000000000") for n in (2, 3)]

    rows = read(*runs, AGENT)

    assert pick(rows, "args", "result") == [({"n": 1}, {"id": "ch_1"}), ({"n": 1}, None)]
    assert len({row["action_id"] for row in rows}) == 2


def test_a_second_run_in_a_later_request_is_another_action():
    events = post(AGENT) + post(tool(2, MCP, parent=1)) + post(tool(3, MCP, parent=1))

    assert len(open_actions(events)) == 2


@pytest.mark.parametrize(
    ("outer", "inner", "count"),
    [
        ({}, {}, 2),
        ({}, {"gen_ai.operation.name": "x", "ai.toolCall.name": "pay"}, 1),
        ({"gen_ai.tool.name": "till__pay"}, MCP, 1),
        ({"gen_ai.tool.name": "till_pay"}, MCP, 1),
        ({"gen_ai.tool.name": "cancel_pay"}, MCP, 2),
        ({"gen_ai.tool.name": "check_out"}, MCP, 2),
        ({"gen_ai.tool.call.id": "a"}, MCP | {"gen_ai.tool.call.id": "b"}, 2),
        (MCP | {ARGS: "[1]"}, MCP | {ARGS: "[2]"}, 2),
        ({"amends.tenant_id": "a"}, MCP | {"amends.tenant_id": "b"}, 2),
        ({"amends.action_id": "mine"}, MCP, 2),
    ],
)
def test_only_the_layers_of_one_tool_call_are_joined(outer, inner, count):
    rows = read(tool(1, outer), tool(2, inner, parent=1), resource={"service.name": "till"})

    assert len({row["action_id"] for row in rows}) == len(rows) == count


@pytest.mark.parametrize(
    ("agent", "server", "status"),
    [
        (tool(1, {"error.type": "Timeout"}), tool(2, MCP, parent=1), "committed"),
        (tool(1, {RESULT: "Error: no funds"}), tool(2, MCP, parent=1), "started"),
        (tool(1, {RESULT: "no funds"}), tool(2, MCP, parent=1, status=ERROR), "failed"),
        (tool(1, status=ERROR), tool(2, MCP, parent=1, status=ERROR), "failed"),
    ],
)
def test_the_layers_give_one_status(agent, server, status):
    assert pick(read(agent, server), "status") == [(status,)]


def test_a_servers_failure_that_the_agent_puts_in_doubt_leaves_an_open_action():
    events = post(tool(2, MCP, parent=1, status=ERROR)) + post(tool(1, {"error.type": "Timeout"}))

    assert pick(open_actions(events), "status") == [("started",)]


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        ({"amends.tenant_id": "t"}, ("t", "pay")),
        ({"gen_ai.tool.name": "a__pay"}, ("default", "a__pay")),
    ],
)
def test_a_server_that_lacks_the_agents_tenant_or_prefix_leaves_one_open_action(agent, expected):
    events = post(tool(2, MCP, parent=1)) + post(tool(1, CALL | agent))

    assert pick(open_actions(events), "tenant_id", "tool", "args") == [(*expected, {"n": 1})]


def test_a_stored_layer_stays_open_if_the_joined_action_is_rejected():
    sender = TokenHolder(name="b", role="agent", tenants=("mine",))
    post(tool(2, MCP, parent=1), sender=sender)

    assert post(tool(1, {"amends.tenant_id": "t"}), sender=sender) == [
        "tenant_id: the token is not for 't'"
    ]


@pytest.mark.parametrize(
    ("answer", "status"),
    [('{"id": "ch_1"}', "started"), ('{"type": "text", "text": "no funds"}', "failed")],
)
def test_a_failed_inner_layer_does_not_hide_an_effect_in_the_outer_result(answer, status):
    inner = tool(2, {"mcp.method.name": "tools/call"}, parent=1, status={"code": 2})
    rows = read(tool(1, {"gen_ai.tool.call.result": answer}), inner)
    assert pick(rows, "status") == [(status,)]


def test_a_layer_without_a_tenant_does_not_link_two_tenants():
    mcp = {"mcp.method.name": "tools/call"}
    agent, client = tool(1, {"amends.tenant_id": "a"}), tool(2, mcp, parent=1)
    for tenant, expected in [("b", [("a",), ("b",)]), ("a", [("a",)])]:
        server = tool(3, mcp | {"amends.tenant_id": tenant}, parent=2)
        assert pick(read(agent, client, server), "tenant_id") == expected


def test_runs_that_each_pay_a_part_keep_their_own_amounts():
    def pay(number, cents, **values):
        args = {"gen_ai.tool.call.arguments": f'{{"cents": {cents}}}'}
        return tool(number, args | ({"mcp.method.name": "tools/call"} if values else {}), **values)

    rows = read(pay(1, 100), pay(2, 60, parent=1), pay(3, 40, parent=1))
    assert sorted(row["args"]["cents"] for row in rows) == [40, 60]


def test_an_earlier_run_that_learns_its_tenant_is_open_only_there():
    mcp = {"mcp.method.name": "tools/call"}
    first, _ = post(tool(2, mcp, parent=1), tool(3, mcp, parent=1))
    for _ in range(2):  # The first write may have failed.
        later = post(tool(1, {"amends.tenant_id": "a"}))
        again = [row for row in later if row["action_id"] == first["action_id"]]
        states = [(row["tenant_id"], (row.get("undo") or {}).get("state")) for row in again]
        assert states == [("a", None), ("default", "recorded")]
