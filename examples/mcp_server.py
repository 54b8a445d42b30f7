"""An MCP server whose tool calls are recorded. Run it in this folder.

`python mcp_server.py serve` is the server, on stdio: give that command to a real client.
`python mcp_server.py` plays the client: it starts the server and calls its tool once.
"""

import asyncio
import os
import sys

from mcp import Client, StdioServerParameters
from mcp.server import MCPServer

import amends
from amends.adapters.mcp import record_tools

server = MCPServer("restaurant")


@server.tool()
def book_table(slot: str, phone: str) -> dict[str, str]:
    """Book a table."""
    key = amends.current().idempotency_key  # Hand it to the booking system.
    return {"id": f"B-{key[:6]}", "slot": slot}


def serve() -> None:
    record_tools(amends.Ledger(agent_id="front-desk"), server)
    server.run()


async def play_the_client() -> None:
    # A client passes on only the variables that it is told to.
    env = dict(os.environ)
    command = StdioServerParameters(command=sys.executable, args=[__file__, "serve"], env=env)
    async with Client(command) as client:
        booking = {"slot": "19:00", "phone": "+15550100"}
        answer = await client.call_tool("book_table", booking, meta={"amends/call_id": "mcp-demo"})
    print(answer.structured_content)
    print("See it with: amends actions --call mcp-demo")


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        serve()
    else:
        asyncio.run(play_the_client())
