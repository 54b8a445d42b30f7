"""What agents import. It loads no Faust, ClickHouse or web server.

It logs through the standard library, so that the agent's own configuration decides where to, and
nothing reaches standard output, which may be an MCP server's wire.
"""
