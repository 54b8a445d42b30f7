import asyncio

import pytest
from agents import (
    Agent,
    CustomTool,
    FunctionTool,
    LocalShellTool,
    RunConfig,
    RunContextWrapper,
    Runner,
    RunState,
    ToolOutputImage,
    UserError,
    WebSearchTool,
    function_tool,
    handoff,
    set_trace_processors,
)
from agents.mcp import MCPServerStreamableHttp
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseCustomToolCall
from pydantic import BaseModel, field_validator

from amends import Blocked, Failed, current
from amends.adapters.openai_agents import record_tools
from amends.domain.errors import Misuse

pytestmark = pytest.mark.asyncio(loop_scope="module")

GROUP = RunConfig(group_id="g-1")
ITEM = "fc_" + "0123456789abcdef" * 3


class Receipt(BaseModel):
    id: str
    token: str


@pytest.fixture(autouse=True)
def no_trace_uploads():
    set_trace_processors([])


def asks(name="book", args="{}", call_id="c1", **more):
    return function_call(name, args, call_id=call_id, **more)


def agent_of(sdk, tool, *calls):
    model = ScriptedModel([list(calls), [assistant_message("done")], [assistant_message("done")]])
    agent = Agent(name="desk", model=model, tools=[tool])
    record_tools(sdk, agent)
    return agent


async def run(sdk, tool, *calls, config=GROUP):
    """Run an agent that makes these tool calls, and return the outputs that its model gets."""
    result = await Runner.run(agent_of(sdk, tool, *calls), "please", run_config=config)
    return [each.output for each in result.new_items if each.type == "tool_call_output_item"]


def book_tool(keys, **options):
    @function_tool(**options)
    def book(guests: int = 2) -> str:
        keys.append(current().idempotency_key)
        return "ok"

    return book


async def test_a_call_is_recorded_with_the_models_arguments_and_the_tools_value(sdk, recorded):
    receipt = Receipt(id="p-1", token="t0p")

    @function_tool
    def pay(context: RunContextWrapper, card: str) -> Receipt:
        current().set(target="card/1")
        return receipt

    outputs = await run(sdk, pay, asks("pay", {"card": "4242"}))

    [action] = await recorded()
    assert outputs == [receipt]
    assert action["args"] == {"card": "[redacted]"}
    assert action["result"] == {"id": "p-1", "token": "[redacted]"}
    names = ("status", "external_ref", "call_id", "agent_id", "target")
    assert [action[name] for name in names] == ["committed", "p-1", "g-1", "desk", "card/1"]


async def test_started_is_in_the_log_before_a_hand_built_tool_runs(sdk, recorded):
    async def invoke(context: RunContextWrapper, arguments: str):
        return (await recorded("status", flush=False))[0]

    book = FunctionTool("book", "Book.", {}, invoke)

    assert await run(sdk, book, asks()) == ["started"]


async def test_the_model_is_named_where_the_agent_names_it(sdk, recorded):
    agent = agent_of(sdk, book_tool([]), asks())
    agent.model.model = "m-1"  # As the SDK's own models do.

    await Runner.run(agent, "please")

    assert await recorded("model") == ["m-1"]


async def test_without_a_group_the_call_is_the_trace_if_there_is_one(sdk, recorded):
    for config in (RunConfig(trace_id="trace_1"), RunConfig(tracing_disabled=True)):
        await run(sdk, book_tool([]), asks(), config=config)

    assert await recorded("call_id") == ["trace_1", None]


@pytest.mark.parametrize("item_id", ["__fake_id__", "fc_0"])
async def test_runs_that_reuse_ids_and_parallel_duplicates_are_all_actions_of_their_own(
    sdk, recorded, item_id
):
    for _ in range(2):
        with sdk.call("mine"):
            duplicates = [asks(call_id=each, item_id=item_id) for each in ("c1", "c2")]
            await run(sdk, book_tool([]), *duplicates)

    assert await recorded("call_id") == ["mine"] * 4


@pytest.mark.parametrize("config", [GROUP, None])
async def test_a_saved_run_that_is_resumed_twice_is_one_action(sdk, recorded, config):
    keys = []
    agent = agent_of(sdk, book_tool(keys, needs_approval=True), asks(item_id=ITEM))
    saved = (await Runner.run(agent, "please", run_config=config)).to_state().to_string()
    assert await recorded() == []

    for _ in range(2):
        state = await RunState.from_string(agent, saved)
        state.approve(*state.get_interruptions())
        await Runner.run(agent, state, run_config=config)

    assert await recorded("status") == ["committed"]
    assert keys == await recorded("action_id") * 2


async def test_arguments_that_validation_changes_still_need_approval(sdk):
    async def never(context, args, call_id):
        return False

    keys = []
    agent = agent_of(sdk, book_tool(keys, needs_approval=never), asks(args={"guests": "3"}))

    result = await Runner.run(agent, "please")

    assert (len(result.interruptions), keys) == (1, [])


@pytest.mark.parametrize(("kind", "status"), [(Failed, "failed"), (OSError, "started")])
async def test_a_swallowed_exception_keeps_its_meaning_and_not_its_text(
    sdk, recorded, kind, status
):
    @function_tool(failure_error_function=lambda context, error: f"Sorry: {error}")
    def pay() -> None:
        raise kind("card 4242")

    outputs = await run(sdk, pay, asks("pay"))

    [action] = await recorded()
    assert outputs == ["Sorry: card 4242"]
    assert (action["status"], action["attempt_error"]) == (status, kind.__name__)


async def test_an_exception_swallowed_beneath_the_users_own_wrapper_stays_started(sdk, recorded):
    @function_tool
    def book() -> None:
        raise OSError

    invoke = book.on_invoke_tool
    book.on_invoke_tool = lambda context, arguments: invoke(context, arguments)

    await run(sdk, book, asks())

    assert await recorded("status") == ["started"]


async def test_a_tool_that_is_cancelled_while_it_runs_stays_started(sdk, recorded):
    is_running, has_ended = asyncio.Event(), asyncio.Event()

    @function_tool
    async def book() -> None:
        asyncio.current_task().add_done_callback(lambda task: has_ended.set())
        is_running.set()
        await asyncio.Event().wait()

    running = asyncio.create_task(run(sdk, book, asks()))
    await is_running.wait()

    running.cancel()
    await asyncio.gather(running, has_ended.wait(), return_exceptions=True)

    assert [(each["status"], each["attempt_error"]) for each in await recorded()] == [
        ("started", "CancelledError")
    ]


@pytest.mark.parametrize("args", ['{"card": "secret"}', '{"card": "secret'])
async def test_arguments_that_do_not_parse_are_failed(sdk, recorded, args):
    @function_tool
    def pay(card: int) -> None: ...

    await run(sdk, pay, asks("pay", args))

    assert await recorded("status") == ["failed"]
    assert "secret" not in str(await recorded())


async def test_bad_arguments_to_a_tool_that_the_tool_called_stay_started(sdk, recorded):
    inner = book_tool([], failure_error_function=None)

    @function_tool
    async def book(context: RunContextWrapper) -> None:
        await inner.on_invoke_tool(context, '{"guests": "many"}')

    await run(sdk, book, asks())

    assert [(each["status"], each["attempt_error"]) for each in await recorded()] == [
        ("started", "ModelBehaviorError")
    ]


async def test_a_blocked_tool_does_not_run_and_follows_its_failure_policy(blocking_sdk):
    keys = []
    telling = book_tool(keys, failure_error_function=lambda context, error: error.reason)

    outputs = await run(blocking_sdk, telling, asks())
    with pytest.raises(UserError) as raised:
        await run(blocking_sdk, book_tool(keys, failure_error_function=None), asks())

    assert (outputs, keys) == (["unavailable"], [])
    assert isinstance(raised.value.__cause__, Blocked)


@pytest.mark.parametrize("options", [{}, {"output_type": Receipt}])
async def test_by_default_the_model_is_told_the_reason_and_not_the_note(
    frozen, sdk, recorded, options
):
    keys = []

    outputs = await run(sdk, book_tool(keys, **options), asks())

    assert outputs == ["book was not run: it is blocked (frozen)."]
    assert keys == await recorded() == []


async def test_the_runs_error_formatter_decides_what_the_model_is_told(frozen, sdk):
    config = RunConfig(tool_error_formatter=lambda failure: f"Sorry: {failure.error.reason}")

    assert await run(sdk, book_tool([]), asks(), config=config) == ["Sorry: frozen"]


async def test_a_tool_that_ran_into_a_block_is_not_said_not_to_have_run(
    budget_for_one, sdk, recorded
):
    @function_tool
    async def book() -> None:
        async with sdk.action("pay"):
            pass

    assert await run(sdk, book, asks()) == ["An error occurred while running the tool."]
    assert await recorded("status") == ["started"]


async def test_the_models_next_call_runs_once_as_the_approved_action(sdk, approve, recorded):
    ran = []
    sign = function_tool(lambda: ran.append(current().action_id), name_override="sign")
    [outputs] = await run(sdk, sign, asks("sign"))
    waiting = await approve()

    await run(sdk, sign, asks("sign", call_id="c2"), asks("sign", call_id="c3"))

    assert "needs_approval" in outputs
    assert waiting in outputs
    assert ran == [waiting]
    assert await recorded("status") == ["committed", "held"]


async def sent_twice(sdk, output, returns, **options):
    """Run a step and its replay. Return both outputs for the model, and how often the tool ran."""
    ran, sent = [], []

    def send():
        ran.append(1)
        return output

    send.__annotations__ = {"return": returns} if returns else {}
    for _ in range(2):
        agent = agent_of(sdk, function_tool(send, **options), asks("send", item_id=ITEM))
        result = await Runner.run(agent, "please", run_config=GROUP)
        sent.append(result.new_items[1].raw_item["output"])
    return *sent, len(ran)


class Cents(BaseModel):
    amount: int

    @field_validator("amount")
    @classmethod
    def from_euros(cls, amount):
        return amount * 100


@pytest.mark.parametrize(
    ("output", "returns", "options"),
    [
        ('{"id": "é"}', None, {}),
        ({"id": 7}, dict, {}),
        (Receipt(id="p-1", token="t0p"), Receipt, {}),
        (Receipt(id="p-1", token="t0p"), None, {"output_type": Receipt}),
        (ToolOutputImage(file_id="f-1"), None, {}),
    ],
)
async def test_a_replay_tells_the_model_the_same_and_does_not_run_the_tool(
    sdk, output, returns, options
):
    first, again, runs = await sent_twice(sdk, output, returns, **options)

    assert (again, runs) == (first, 1)


async def test_a_replay_never_gives_a_value_that_validation_has_changed(sdk):
    assert await sent_twice(sdk, Cents(amount=5), Cents) == ("amount=500", '{"amount": 500}', 1)


async def test_a_replay_that_cannot_have_its_output_type_is_blocked(sdk):
    _, again, runs = await sent_twice(sdk, Cents(amount=5), None, output_type=Cents)

    assert "(replayed). It has been done already." in again
    assert runs == 1


async def test_a_shared_tool_counts_once_and_only_for_the_agents_named(sdk, recorded):
    book = function_tool(lambda: "ok", name_override="book")
    twice = agent_of(sdk, book, asks()).clone()
    record_tools(sdk, twice)
    other = Agent("other", model=ScriptedModel([[asks()], [assistant_message("")]]), tools=[book])

    await Runner.run(twice, "please")
    await Runner.run(other, "please")

    assert await recorded("agent_id") == ["desk"]


async def test_a_decorated_tool_is_refused(sdk):
    @function_tool
    @sdk.tool
    def book() -> None: ...

    with pytest.raises(Misuse, match="count twice"):
        agent_of(sdk, book)


def custom(name, text):
    return ResponseCustomToolCall(type="custom_tool_call", call_id="c1", name=name, input=text)


async def fails_later(context, text):
    raise TimeoutError


@pytest.mark.parametrize(
    ("invoke", "text", "expected"),
    [
        (lambda context, text: '{"id": "p-1"}', "pay 5", ("pay 5", "committed", "p-1")),
        (
            lambda context, text: "Error: no",
            '{"card": 1}',
            ({"card": "[redacted]"}, "failed", None),
        ),
        (fails_later, "pay 5", ("pay 5", "started", None)),
    ],
)
async def test_a_custom_tool_is_recorded(sdk, recorded, invoke, text, expected):
    await run(sdk, CustomTool("pay", "Pay.", invoke), custom("pay", text))

    [action] = await recorded()
    assert (action["args"], action["status"], action["external_ref"]) == expected
    assert (action["call_id"], action["agent_id"]) == ("g-1", "desk")


async def test_a_frozen_custom_tool_does_not_run(frozen, sdk):
    ran = []

    outputs = await run(
        sdk, CustomTool("pay", "Pay.", lambda *given: ran.append(1)), custom("pay", "")
    )

    assert (outputs, ran) == (["pay was not run: it is blocked (frozen)."], [])


@pytest.mark.parametrize("way", ["agent", "handoff", "tool", "added later"])
async def test_every_tool_that_an_agent_reaches_is_recorded(sdk, recorded, caplog, way):
    done = [assistant_message("done")]
    billing = Agent("billing", model=ScriptedModel([[asks()], done]), tools=[book_tool([])])
    name = {"tool": "ask", "added later": "book"}.get(way, "transfer_to_billing")
    args = {"input": "hi"} if way == "tool" else {}
    desk = Agent("desk", model=ScriptedModel([[asks(name, args, "c0")], done]))
    billing.handoffs = [desk]
    desk.handoffs = {"agent": [billing], "handoff": [handoff(billing)]}.get(way, [])
    desk.tools = [billing.as_tool("ask", "Ask.")] if way == "tool" else []
    record_tools(sdk, desk)
    if way == "added later":
        desk.tools.append(function_tool(lambda: "ok", name_override="book"))

    await Runner.run(desk, "please")

    assert ((await recorded("tool")).count("book"), caplog.messages) == (1, [])


async def test_an_agent_that_is_named_later_takes_that_ledger(sdk, open_sdk, recorded):
    model = ScriptedModel([[asks()], [assistant_message("")]])
    billing = Agent("billing", model=model, tools=[book_tool([])])

    with open_sdk(prompt_version="own") as own:
        record_tools(sdk, Agent("desk", handoffs=[billing]))
        record_tools(own, billing)
        record_tools(sdk, Agent("other", handoffs=[billing]))
        await Runner.run(billing, "please")

    assert await recorded("prompt_version") == ["own"]


async def test_what_cannot_be_covered_is_named(sdk, caplog):
    server = MCPServerStreamableHttp({"url": "http://ann:t0p@127.0.0.1/mcp?key=t0p"})
    tools = [WebSearchTool(), LocalShellTool(lambda request: "")]

    record_tools(sdk, Agent("desk", tools=tools, mcp_servers=[server]))

    for name in ("'web_search'", "'local_shell'", "127.0.0.1/mcp"):
        assert caplog.text.count(name) == 1
    assert "t0p" not in caplog.text


async def test_a_tool_that_only_a_clone_has_is_named_when_the_clone_runs(sdk, caplog):
    agent = agent_of(sdk, book_tool([]), asks())
    late = function_tool(lambda: "ok", name_override="pay")

    await Runner.run(agent.clone(tools=[*agent.tools, late]), "please")

    assert "the tool 'pay' of the agent 'desk' is not recorded or gated" in caplog.text
