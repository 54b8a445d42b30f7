"""A LangGraph graph that replays a tool call, which counts once. Run it in this folder."""

import langsmith
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

import amends
from amends.adapters.langchain import record_tools

langsmith.configure(enabled=False)  # Nothing leaves this machine.


def book_table(slot: str, phone: str) -> dict[str, str]:
    """Book a table."""
    key = amends.current().idempotency_key  # Hand it to the booking system.
    print(f"Booking {slot} with the key {key}")
    return {"id": f"B-{key[:6]}", "slot": slot}


booking = {"name": "book_table", "args": {"slot": "19:00", "phone": "+15550100"}, "id": "call_1"}
# For a real one: model = init_chat_model("openai:gpt-5").bind_tools([book_table])
model = GenericFakeChatModel(messages=iter([AIMessage("", tool_calls=[booking])]))

ledger = amends.Ledger(agent_id="front-desk")
builder = StateGraph(MessagesState)
builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
builder.add_node("tools", record_tools(ledger, ToolNode([book_table])))
builder.add_edge(START, "model").add_edge("model", "tools")
graph = builder.compile(checkpointer=InMemorySaver())

thread = {"configurable": {"thread_id": "langgraph-demo"}}
question = {"messages": ["A table at 19:00, please. My number is +15550100."]}
graph.invoke(question, thread, durability="sync")

before_tools = next(state for state in graph.get_state_history(thread) if state.next == ("tools",))
graph.invoke(None, before_tools.config)

print("It ran twice with one key. See it with: amends actions --call langgraph-demo")
