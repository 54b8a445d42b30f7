"""A LangChain agent whose tool calls are recorded. Run it in this folder."""

import langsmith
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

import amends
from amends.adapters.langchain import RecordTools

langsmith.configure(enabled=False)  # Nothing leaves this machine.


def book_table(slot: str, phone: str) -> dict[str, str]:
    """Book a table."""
    key = amends.current().idempotency_key  # Hand it to the booking system.
    return {"id": f"B-{key[:6]}", "slot": slot}


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


booking = {"name": "book_table", "args": {"slot": "19:00", "phone": "+15550100"}, "id": "call_1"}
script = iter([AIMessage("", tool_calls=[booking]), AIMessage("Your table is booked.")])
model = ScriptedModel(messages=script)  # For a real one: model = "openai:gpt-5"

ledger = amends.Ledger(agent_id="front-desk")
agent = create_agent(model, [book_table], middleware=[RecordTools(ledger)])

state = agent.invoke(
    {"messages": ["A table at 19:00, please. My number is +15550100."]},
    {"configurable": {"thread_id": "langchain-demo"}},
)
print(state["messages"][-1].content)
print("See it with: amends actions --call langchain-demo")
