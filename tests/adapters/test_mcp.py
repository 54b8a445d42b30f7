from typing import Annotated

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import (
    CallToolResult,
    ElicitResult,
    InputRequiredResult,
    TextContent,
    ToolAnnotations,
)
from pydantic import BaseModel

from amends import Failed, current
from amends.adapters.mcp import CALL_ID, record_tools

pytestmark = pytest.mark.asyncio(loop_scope="module")


class Receipt(BaseModel):
    id: str
    token: str


class Consent(BaseModel):
    agrees: bool


RECEIPT = {"id": "p-1", "token": "t0p"}


@pytest.fixture
def server(sdk):
    server = MCPServer("shop")
    record_tools(sdk, server)
    return server


async def call(server, name, *, times=1, meta=None, **args):
    async with Client(server) as client:
        return [await client.call_tool(name, args, meta=meta) for _ in range(times)][-1]


@pytest.mark.parametrize(
    ("returns", "value"),
    [
        (Receipt, Receipt(**RECEIPT)),
        (Receipt | None, Receipt(**RECEIPT)),
        (dict, RECEIPT),
        (str, Receipt(**RECEIPT).model_dump_json()),
    ],
)
async def test_a_call_is_recorded_with_its_arguments_and_the_tools_value(
    server, recorded, returns, value
):
    def pay(card: str, context: Context) -> returns:
        current().set(target="card/1")
        return value

    server.add_tool(pay)

    answer = await call(server, "pay", card="4242", meta={CALL_ID: "c-1"})

    [action] = await recorded()
    assert "t0p" in answer.content[0].text
    assert action["args"] == {"card": "[redacted]"}
    assert action["result"] == {"id": "p-1", "token": "[redacted]"}
    names = ("status", "external_ref", "call_id", "target")
    assert [action[name] for name in names] == ["committed", "p-1", "c-1", "card/1"]


async def test_a_read_only_hint_does_not_lower_the_catalogs_class(server, recorded):
    async def body() -> list[str]:
        return await recorded("status", flush=False)

    for name in ("pay", "look"):
        server.add_tool(body, name, annotations=ToolAnnotations(read_only_hint=True))

    before_it_ran = await call(server, "pay")
    await call(server, "look")

    assert before_it_ran.structured_content == {"result": ["started"]}
    assert await recorded("class") == [3, 0]


@pytest.mark.parametrize("meta", [None, {CALL_ID: "c-1"}])
async def test_identical_requests_are_two_actions_of_one_call(server, sdk, recorded, meta):
    server.add_tool(lambda: "ok", "book")
    record_tools(sdk, server)

    await call(server, "book", times=2, meta=meta)

    first, second = await recorded("call_id")
    assert first == second


@pytest.mark.parametrize(("mode", "calls"), [("legacy", 2), ("auto", 4)])
async def test_clients_over_http_never_share_a_call(server, recorded, mode, calls):
    server.add_tool(lambda: "ok", "book")
    in_process = httpx2.ASGITransport(server.streamable_http_app(json_response=True))

    async with server.session_manager.run(), httpx2.AsyncClient(transport=in_process) as http:
        for _ in range(2):
            transport = streamable_http_client("http://127.0.0.1:8000/mcp", http_client=http)
            async with Client(transport, mode=mode) as client:
                await client.call_tool("book")
                await client.call_tool("book")

    call_ids = await recorded("call_id")
    assert (len(call_ids), len(set(call_ids))) == (4, calls)


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (Failed("card 4242"), "failed"),
        (OSError("card 4242"), "started"),
        (ToolError("Unknown tool: 4242"), "started"),
    ],
)
async def test_an_exception_keeps_its_meaning_and_not_its_text(server, recorded, error, status):
    @server.tool()
    def pay() -> None:
        raise error

    answer = await call(server, "pay")

    [action] = await recorded()
    assert answer.is_error
    assert (action["status"], action["attempt_error"]) == (status, type(error).__name__)


async def test_only_a_call_that_never_ran_is_failed_for_validation(server, recorded):
    @server.tool()
    def pay(card: int) -> Receipt:
        return Receipt.model_validate({})

    await call(server, "made_up", card="secret")
    await call(server, "pay", card="secret")
    await call(server, "pay", card=4242)

    assert await recorded("status") == ["failed", "failed", "started"]
    assert "secret" not in str(await recorded())


@pytest.mark.parametrize(("cause", "status"), [("declined", "failed"), ("timed out", "started")])
async def test_an_error_that_the_tool_returns_is_read_and_not_kept(server, recorded, cause, status):
    @server.tool()
    def pay() -> CallToolResult:
        return CallToolResult(content=[TextContent(text=f"card 4242 {cause}")], is_error=True)

    await call(server, "pay")

    [action] = await recorded()
    assert (action["status"], action["result"]) == (status, None)


async def test_calls_that_a_tool_makes_are_its_own_and_their_failure_is_not_its(server, recorded):
    @server.tool()
    async def book(depth: int, context: Context) -> None:
        if depth:
            await server.call_tool("book", {"depth": 0}, context)
            await server.call_tool("book", {"depth": 0}, context)
            await server.call_tool("made_up", {})

    await call(server, "book", depth=1)

    assert await recorded("status") == ["started", "committed", "committed", "failed"]


@pytest.mark.parametrize("state", [None, "", "a:b"])
async def test_the_rounds_of_a_call_are_one_action_and_keep_their_state(server, recorded, state):
    seen = []

    @server.tool()
    def book(context: Context) -> str | InputRequiredResult:
        seen.append(context.request_state)
        if len(seen) > 1:
            return "ok"
        if state is None:
            return InputRequiredResult(input_requests={"roots": {"method": "roots/list"}})
        return InputRequiredResult(request_state=state)

    async with Client(server) as client:
        first = await client.session.call_tool("book", allow_input_required=True)
        assert await recorded("status") == ["started"]
        await client.session.call_tool("book", request_state=first.request_state)

    assert seen == [None, state]
    assert await recorded("status") == ["committed"]


async def test_a_tool_that_asks_for_consent_first_is_one_effect(budget_for_one, server, recorded):
    def ask() -> Elicit[Consent]:
        return Elicit("Sure?", Consent)

    @server.tool()
    def book(consent: Annotated[Consent, Resolve(ask)]) -> bool:
        return consent.agrees

    async def agree(context, params):
        return ElicitResult(action="accept", content={"agrees": True})

    async with Client(server, elicitation_callback=agree) as client:
        await client.call_tool("book")

    assert [(each["status"], each["result"]) for each in await recorded()] == [("committed", True)]


async def test_a_blocked_tool_does_not_run_and_the_model_is_told(blocking_sdk):
    server, ran = MCPServer("shop"), []
    server.add_tool(lambda: ran.append(1), "book")
    record_tools(blocking_sdk, server)

    answer = await call(server, "book")

    assert (answer.is_error, ran) == (True, [])
    assert answer.content[0].text == "book was not run: it is blocked (unavailable)."


async def test_a_client_is_not_told_who_froze_a_tool_or_why(frozen, server, recorded):
    server.add_tool(lambda: "ok", "book")

    answer = await call(server, "book")

    assert answer.content[0].text == "book was not run: it is blocked (frozen)."
    assert await recorded() == []


async def test_a_block_inside_a_tool_tells_the_client_nothing_of_the_limit(
    budget_for_one, server, sdk, recorded
):
    @server.tool()
    async def book() -> None:
        async with sdk.action("pay"):
            pass

    answer = await call(server, "book")

    assert answer.content[0].text == "Error executing tool book"
    assert await recorded("status") == ["started"]


async def test_the_clients_next_call_runs_once_as_the_approved_action(server, approve, recorded):
    server.add_tool(lambda: current().action_id, "sign")
    first = await call(server, "sign")
    waiting = await approve()

    second, third = await call(server, "sign"), await call(server, "sign")

    assert [each.is_error for each in (first, second, third)] == [True, False, True]
    assert f"(needs_approval). Once a person has approved action {waiting}" in first.content[0].text
    assert second.content[0].text == waiting
    assert await recorded("status") == ["committed", "held"]


async def test_a_decorated_tool_is_refused_before_it_runs(server, sdk, recorded):
    server.add_tool(sdk.tool(lambda: "ok", name="book"), "book")

    answer = await call(server, "book")

    assert "count twice" in answer.content[0].text
    assert await recorded() == []
