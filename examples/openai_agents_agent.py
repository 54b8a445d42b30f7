"""An agent of the OpenAI Agents SDK whose tool calls are recorded. Run it in this folder."""

from agents import Agent, RunConfig, Runner, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

import amends
from amends.adapters.openai_agents import record_tools

set_tracing_disabled(True)  # Nothing leaves this machine.


@function_tool
def book_table(slot: str, phone: str) -> dict[str, str]:
    """Book a table."""
    key = amends.current().idempotency_key  # Hand it to the booking system.
    return {"id": f"B-{key[:6]}", "slot": slot}


booking = function_call("book_table", {"slot": "19:00", "phone": "+15550100"}, call_id="call_1")
script = [[booking], [assistant_message("Your table is booked.")]]
model = ScriptedModel(script)  # For a real one: model = "gpt-5"

agent = Agent(name="front-desk", model=model, tools=[book_table])
record_tools(amends.Ledger(), agent)

question = "A table at 19:00, please. My number is +15550100."
result = Runner.run_sync(agent, question, run_config=RunConfig(group_id="agents-demo"))
print(result.final_output)
print("See it with: amends actions --call agents-demo")
