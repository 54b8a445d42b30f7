"""The library that agents import. It loads no Faust, ClickHouse or web server.

It logs through the standard library, so that the agent's configuration decides where logs go. It
never writes to standard output, which an MCP server may be using for its protocol.
"""
