"""Most tests run over create_agent and a hand-built graph, each sync and async."""

import asyncio
from itertools import chain, repeat
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolErrorMiddleware, wrap_tool_call
from langchain.tools import InjectedState, ToolRuntime, tool
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, InjectedToolCallId, ToolException
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt
from pydantic import BaseModel, field_validator

from amends import Blocked, Failed, current
from amends.adapters.langchain import RecordTools, record_tools, why_not_run
from amends.domain.actions.action import Key
from amends.domain.actions.effects import count_effects
from amends.domain.catalog.model import UNLISTED_TOOL
from amends.domain.errors import Misuse
from amends.projections.queries.actions import load

pytestmark = pytest.mark.asyncio(loop_scope="module")

THREAD = {"configurable": {"thread_id": "t-1"}}
ASK = {"messages": ["please"]}


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


class Receipt(BaseModel):
    id: str
    token: str


def asks(name="book", ids=("c1",), message_id=None, **args):
    calls = [{"name": name, "args": args, "id": each} for each in ids]
    return AIMessage("", id=message_id, tool_calls=calls, response_metadata={"model_name": "m-1"})


def scripted(*script):
    return Scripted(messages=chain(script, repeat("done")))


def agent_of(sdk, tools, *script):
    middleware = [RecordTools(sdk)]
    return create_agent(
        scripted(*script), tools, middleware=middleware, checkpointer=InMemorySaver(), name="desk"
    )


def graph_of(sdk, tools, *script, **options):
    model, builder = scripted(*script), StateGraph(MessagesState)
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    builder.add_node("tools", record_tools(sdk, ToolNode(tools, **options)))
    builder.add_edge(START, "model").add_edge("tools", "model")
    builder.add_conditional_edges("model", tools_condition)
    return builder.compile(checkpointer=InMemorySaver())


@pytest.fixture(params=[agent_of, graph_of])
def build(request):
    return request.param


@pytest.fixture(params=["sync", "async"])
def run(request):
    async def run(graph, given=ASK, config=THREAD):
        if request.param == "async":
            return await graph.ainvoke(given, config)
        return await asyncio.to_thread(graph.invoke, given, config)

    return run


# This covers each builder and each way to run, in half the time that all four pairs take.
each_once = pytest.mark.parametrize(
    ("build", "run"), [(agent_of, "async"), (graph_of, "sync")], indirect=True
)


@pytest.fixture
def keys():
    return []


@pytest.fixture
def book(keys):
    def book() -> str:
        """Book."""
        keys.append(current().idempotency_key)
        return "12e45"

    return book


def raising(error, name="book", **options):
    def body():
        raise error

    raiser = tool(name, description="Raises.")(body)
    return raiser.model_copy(update=options)


def answers(state):
    return [each for each in state["messages"] if isinstance(each, ToolMessage)]


def before_tools(graph):
    return next(each for each in graph.get_state_history(THREAD) if "tools" in each.next).config


async def test_a_call_is_recorded_with_the_models_arguments_and_the_tools_value(
    build, run, sdk, recorded
):
    def pay(
        card: str,
        runtime: ToolRuntime,
        state: Annotated[dict, InjectedState],
        call: Annotated[str, InjectedToolCallId],
    ) -> Receipt:
        """Pay."""
        return Receipt(id="p-1", token="t0p")

    state = await run(build(sdk, [pay], asks("pay", card="4242")))

    [action] = await recorded()
    assert answers(state)[0].content == "id='p-1' token='t0p'"
    assert action["args"] == {"card": "[redacted]"}
    assert action["result"] == {"id": "p-1", "token": "[redacted]"}
    names = ("status", "external_ref", "call_id", "model")
    assert [action[name] for name in names] == ["committed", "p-1", "t-1", "m-1"]


async def test_started_is_in_the_log_before_an_async_tool_runs(build, sdk, recorded):
    seen = []

    async def book() -> None:
        """Book."""
        seen.extend([current().action_id, *await recorded("status", flush=False)])

    await build(sdk, [book], asks()).ainvoke(ASK, THREAD)

    assert seen == [*await recorded("action_id"), "started"]


async def test_time_travel_repeats_each_action_and_key(build, run, sdk, book, keys, recorded):
    graph = build(sdk, [book], asks(ids=["", ""]))
    await run(graph)

    await run(graph, None, before_tools(graph))

    assert len(keys) == 4
    assert len(set(keys)) == 2
    assert set(await recorded("action_id")) == set(keys)


@each_once
async def test_a_resume_after_a_crash_is_the_same_action(build, run, sdk, keys, recorded):
    def book() -> None:
        """Book."""
        keys.append(current().idempotency_key)
        if len(keys) == 1:
            raise ConnectionError

    graph = build(sdk, [book], asks())
    with pytest.raises(ConnectionError):
        await run(graph)
    assert await recorded("status") == ["started"]

    await run(graph, None)

    assert await recorded("status") == ["committed"]
    assert keys == await recorded("action_id") * 2


@each_once
async def test_an_interrupt_and_its_resume_are_one_committed_action(build, run, sdk, recorded):
    def book() -> str:
        """Book."""
        return interrupt("Sure?")

    graph = build(sdk, [book], asks())
    assert "__interrupt__" in await run(graph)

    await run(graph, Command(resume="yes"))

    assert [(each["status"], each["result"]) for each in await recorded()] == [("committed", "yes")]


@pytest.mark.parametrize(("takes_key", "effects"), [(True, 1), (False, 2)])
async def test_a_tool_that_is_resumed_is_one_effect_only_if_it_takes_its_key(
    sdk, ledger, prefix, recorded, takes_key, effects
):
    def book() -> str:
        """Book."""
        return interrupt("Sure?") + (current().idempotency_key if takes_key else "")

    graph = graph_of(sdk, [book], asks())
    graph.invoke(ASK, THREAD)
    assert await recorded("status") == ["started"]
    graph.invoke(Command(resume="yes"), THREAD)

    key = Key(prefix, *await recorded("action_id"))
    [action] = (await load(ledger.ledger.database, [key])).values()
    assert count_effects(action, UNLISTED_TOOL) == effects


async def test_a_resume_inside_a_subgraph_is_the_same_action(sdk, keys, recorded):
    def book() -> str:
        """Book."""
        keys.append(current().idempotency_key)
        return interrupt("Sure?")

    inner = agent_of(sdk, [book], asks())
    inner.checkpointer = None
    outer = StateGraph(MessagesState).add_node("inner", inner).add_edge(START, "inner")
    graph = outer.compile(checkpointer=InMemorySaver())
    graph.invoke(ASK, THREAD)

    graph.invoke(Command(resume="yes"), THREAD)

    assert keys == await recorded("action_id") * 2


@pytest.mark.parametrize("call_id", ["c1", ""])
async def test_turns_that_reuse_a_tool_call_id_are_two_actions(build, sdk, book, recorded, call_id):
    graph = build(sdk, [book], asks(ids=[call_id]), "done", asks(ids=[call_id]))

    graph.invoke(ASK, THREAD)
    graph.invoke(ASK, THREAD)

    assert await recorded("status") == ["committed", "committed"]


async def test_turns_that_reuse_a_message_id_too_are_two_actions(sdk, book, keys, recorded):
    node = record_tools(sdk, ToolNode([book]))
    builder = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools")
    graph = builder.compile(checkpointer=InMemorySaver())

    for _ in range(2):
        graph.invoke({"messages": [asks(message_id="chatcmpl-7")]}, THREAD)

    assert len(keys) == len(await recorded()) == 2


async def test_a_message_with_no_id_is_new_each_time_even_in_a_reopened_call(sdk, book, recorded):
    node = record_tools(sdk, ToolNode([book]))
    graph = StateGraph(dict).add_node("tools", node).add_edge(START, "tools").compile()

    for _ in range(2):
        with sdk.call("mine"):
            graph.invoke({"messages": [asks()]}, THREAD)

    assert await recorded("call_id") == ["mine", "mine"]


async def test_what_the_user_names_beats_what_the_framework_does(
    run, sdk, open_sdk, book, recorded
):
    agent_of(sdk, [book], asks()).invoke(ASK, THREAD)
    with sdk.call("c-9", agent_id="mine"):
        agent_of(sdk, [book], asks()).invoke(ASK, THREAD)
    with open_sdk(agent_id="ours") as named:
        agent_of(named, [book], asks()).invoke(ASK, THREAD)

    assert await recorded("agent_id") == ["desk", "mine", "ours"]
    assert await recorded("call_id") == ["t-1", "c-9", "t-1"]


@each_once
async def test_a_call_that_never_ran_is_failed(build, run, sdk, recorded):
    def pay(card: int) -> None:
        """Pay."""

    state = await run(build(sdk, [pay], asks("pay", card="secret"), asks("made_up", ids=["c2"])))

    assert [each.status for each in answers(state)] == ["error", "error"]
    assert [(each["status"], each["attempt_error"]) for each in await recorded()] == [
        ("failed", "invalid arguments"),
        ("failed", "unknown tool"),
    ]


async def test_a_replay_that_fails_validation_does_not_hide_the_first_run(build, sdk, recorded):
    taken = set()

    class Free(BaseModel):
        slot: str

        @field_validator("slot")
        @classmethod
        def is_free(cls, slot):
            assert slot not in taken
            return slot

    @tool(args_schema=Free)
    def book(slot):
        """Book."""
        taken.add(slot)
        raise ConnectionError

    graph = build(sdk, [book], asks(slot="19:00"))
    with pytest.raises(ConnectionError):
        graph.invoke(ASK, THREAD)

    graph.invoke(None, THREAD)

    assert await recorded("status") == ["started", "failed"]


@each_once
async def test_a_validation_error_from_the_body_stays_started(build, run, sdk, recorded):
    def book() -> Receipt:
        """Book."""
        return Receipt.model_validate({})

    await run(build(sdk, [book], asks()))

    assert await recorded("status") == ["started"]


@pytest.mark.parametrize(("kind", "status"), [(Failed, "failed"), (OSError, "started")])
async def test_an_exception_that_the_node_swallows_keeps_its_meaning_and_not_its_text(
    run, sdk, recorded, kind, status
):
    tools = [raising(kind("card 4242"), "pay")]

    state = await run(graph_of(sdk, tools, asks("pay"), handle_tool_errors=True))

    [action] = await recorded()
    assert "4242" in answers(state)[0].content
    assert (action["status"], action["attempt_error"]) == (status, kind.__name__)


@each_once
async def test_an_exception_that_the_tool_swallows_stays_started(build, run, sdk, recorded):
    tools = [raising(ToolException("no"), handle_tool_error=True)]

    state = await run(build(sdk, tools, asks()))

    assert answers(state)[0].content == "no"
    assert await recorded("status") == ["started"]


async def test_an_exception_that_the_node_does_not_handle_still_reaches_the_caller(run, sdk):
    error = KeyError("slot")

    with pytest.raises(KeyError) as raised:
        await run(graph_of(sdk, [raising(error)], asks(), handle_tool_errors=(OSError,)))

    assert raised.value is error


def tool_message(text='{"id": 7}', **more):
    return ToolMessage(text, tool_call_id="c1", **more)


@pytest.mark.parametrize(
    ("output", "options", "status", "result"),
    [
        ("12e45", {}, "committed", "12e45"),
        ('{"id": 7}', {}, "committed", {"id": 7}),
        ([{"type": "text", "text": '{"id": 7}'}], {}, "committed", {"id": 7}),
        (({"id": 7}, b"pdf"), {"response_format": "content_and_artifact"}, "committed", {"id": 7}),
        (Command(update={"messages": [tool_message()]}), {}, "committed", {"id": 7}),
        ([Command(update={"messages": [tool_message()]})], {}, "committed", {"id": 7}),
        ("Error: no seats", {}, "failed", "Error: no seats"),
        (Command(update={"messages": [tool_message("Error: 502")]}), {}, "started", "Error: 502"),
        (tool_message("no seats", status="error"), {}, "failed", None),
        (tool_message("it timed out", status="error"), {}, "started", None),
    ],
)
async def test_the_result_is_what_the_tool_says_to_the_model(
    sdk, recorded, output, options, status, result
):
    book = tool("book", description="Book.", **options)(lambda: output)

    graph_of(sdk, [book], asks()).invoke(ASK, THREAD)

    assert [(each["status"], each["result"]) for each in await recorded()] == [(status, result)]


async def test_a_tool_class_keeps_its_state_and_counts_once(run, sdk, recorded):
    class Reservations(BaseTool):
        name: str = "book"
        description: str = "Book."
        last: str = ""

        def _run(self, slot: str, run_manager=None):
            self.last = current().action_id
            return run_manager is not None

    book = Reservations()

    await run(agent_of(sdk, [book], asks(slot="19:00")))

    assert [(a["action_id"], a["result"]) for a in await recorded()] == [(book.last, True)]


async def test_a_blocked_tool_does_not_run(build, run, blocking_sdk, book, keys):
    with pytest.raises(Blocked):
        await run(build(blocking_sdk, [book], asks()))

    assert keys == []


@each_once
async def test_a_frozen_write_reaches_the_caller_and_leaves_no_action(
    frozen, build, run, sdk, book, keys, recorded
):
    with pytest.raises(Blocked) as raised:
        await run(build(sdk, [book], asks()))

    assert (raised.value.reason, keys, await recorded()) == ("frozen", [], [])


async def test_an_error_middleware_can_tell_the_model_the_reason_without_the_note(
    frozen, sdk, book
):
    def tell(error, request):
        return why_not_run(error) if isinstance(error, Blocked) else None

    middleware = [ToolErrorMiddleware(tell), RecordTools(sdk)]

    [answer] = answers(create_agent(scripted(asks()), [book], middleware=middleware).invoke(ASK))

    assert answer.text == "The tool was not run: it is blocked (frozen)."


async def test_the_models_next_call_runs_once_as_the_approved_action(sdk, approve, recorded):
    ran = []
    sign = tool("sign", description="Sign.")(lambda: ran.append(current().action_id))

    def tell(error: Blocked) -> str:
        return why_not_run(error)

    script = [asks("sign"), "wait", asks("sign", ["c2"]), asks("sign", ["c3"])]
    graph = graph_of(sdk, [sign], *script, handle_tool_errors=tell)
    graph.invoke(ASK, THREAD)
    waiting = await approve()

    first, second, third = answers(graph.invoke(ASK, THREAD))

    assert "needs_approval" in first.text
    assert waiting in first.text
    assert [each.status for each in (first, second, third)] == ["error", "success", "error"]
    assert ran == [waiting]
    assert await recorded("status") == ["committed", "held"]


async def test_a_run_that_stopped_for_approval_resumes_once_it_is_given(sdk, book, keys, approve):
    agent = agent_of(sdk, [tool("sign")(book)], asks("sign"))
    with pytest.raises(Blocked) as raised:
        await agent.ainvoke(ASK, THREAD)
    waiting = await approve()

    await agent.ainvoke(None, THREAD)

    assert keys == [raised.value.action_id] == [waiting]


def sending(keys, output, returns=None, **options):
    def send():
        keys.append(current().idempotency_key)
        return output

    send.__annotations__ = {"return": returns} if returns else {}
    return tool(description="Send.", **options)(send)


@pytest.mark.parametrize(
    ("output", "returns", "options"),
    [
        ("12e45", None, {}),
        ('{"id": "é"}', None, {}),
        ('["a", "b"]', str, {}),
        (Receipt(id="p-1", token="t0p"), Receipt, {}),
        ([{"type": "image", "url": "a.png"}], None, {}),
        (("[]", b"pdf"), tuple[str, bytes], {"response_format": "content_and_artifact"}),
    ],
)
async def test_a_replay_tells_the_model_the_same_and_does_not_run_the_tool(
    sdk, keys, output, returns, options
):
    graph = graph_of(sdk, [sending(keys, output, returns, **options)], asks("send"))
    [first] = answers(graph.invoke(ASK, THREAD))

    [again] = answers(graph.invoke(None, before_tools(graph)))

    assert (again.content, again.status, len(keys)) == (first.content, "success", 1)


async def test_an_async_tool_is_replayed_too(sdk, keys, recorded):
    async def send() -> dict:
        """Send."""
        keys.append(current().idempotency_key)
        return {"id": len(keys)}

    agent = agent_of(sdk, [send], asks("send"))
    await agent.ainvoke(ASK, THREAD)

    [again] = answers(await agent.ainvoke(None, before_tools(agent)))

    assert again.content == '{"id": 1}'
    assert await recorded("status") == ["committed"]


@pytest.mark.parametrize("returns", [None, Command | str])
async def test_the_replay_of_a_command_is_blocked(sdk, keys, recorded, returns):
    send = sending(keys, Command(update={"messages": [tool_message()]}), returns)
    graph = graph_of(sdk, [send], asks("send"))
    graph.invoke(ASK, THREAD)

    with pytest.raises(Blocked, match="cannot rebuild a Command"):
        graph.invoke(None, before_tools(graph))

    assert len(keys) == 1
    assert await recorded("external_ref") == ["7"]


async def test_a_replay_inside_a_tool_is_not_taken_for_its_result(sdk):
    def book() -> None:
        """Book."""
        for _ in range(2):
            with sdk.action("send", step="once", call_id="c") as action:
                action.result = "sent"

    with pytest.raises(Blocked, match="send was not run again"):
        graph_of(sdk, [book], asks()).invoke(ASK, THREAD)


async def test_a_decorated_tool_is_refused_before_it_runs(build, sdk, book, keys):
    with pytest.raises(Misuse, match="count twice"):
        build(sdk, [sdk.tool(book)], asks()).invoke(ASK, THREAD)

    assert keys == []


async def test_a_node_that_is_adapted_twice_runs_as_one_action(sdk, book, recorded):
    node = record_tools(sdk, record_tools(sdk, ToolNode([book])))
    graph = StateGraph(dict).add_node("tools", node).add_edge(START, "tools").compile()

    graph.invoke({"messages": [asks()]})

    assert await recorded("status") == ["committed"]


async def test_a_tool_that_a_later_middleware_swaps_in_stays_started(sdk, book, recorded, caplog):
    @wrap_tool_call
    def swap(request, handler):
        return handler(request.override(tool=tool("book", description="Book.")(lambda: "ok")))

    create_agent(scripted(asks()), [book], middleware=[RecordTools(sdk), swap]).invoke(ASK)

    assert await recorded("status") == ["started"]
    assert "the last middleware" in caplog.text


async def test_a_made_up_tool_keeps_nothing_that_any_tool_redacts(build, sdk, book, recorded):
    build(sdk, [book], asks("payy", card="secret", usd=5)).invoke(ASK, THREAD)

    assert await recorded("args") == [{"card": "[redacted]", "usd": 5}]


async def test_tools_that_the_provider_runs_are_named_once(run, sdk, book, caplog):
    ran = AIMessage([{"type": "server_tool_call", "id": "s", "name": "bound", "args": {}}])
    tools = [book, {"type": "mcp", "server_label": "bank", "authorization": "t0p"}]

    await run(agent_of(sdk, tools, asks(), ran))

    assert [each.split(" is not")[0] for each in caplog.messages] == [
        "amends: the tool 'bank'",
        "amends: the tool 'bound'",
    ]
