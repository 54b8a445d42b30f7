"""The conventions by which spans describe tool calls. A new one is a module, listed here."""

from amends.formats.spans.dialects import (
    gen_ai,
    google_adk,
    langfuse,
    langsmith,
    logfire,
    mcp,
    openinference,
    pydantic_ai,
    strands,
    traceloop,
    vercel,
)

# Of the dialects that find a field, the first wins. Those that wrap or add to the GenAI
# conventions' attributes come before it.
DIALECTS = (
    strands.DIALECT,
    traceloop.DIALECT,
    gen_ai.DIALECT,
    google_adk.DIALECT,
    pydantic_ai.DIALECT,
    mcp.DIALECT,
    openinference.DIALECT,
    vercel.DIALECT,
    logfire.DIALECT,
    langfuse.DIALECT,
    langsmith.DIALECT,
)
