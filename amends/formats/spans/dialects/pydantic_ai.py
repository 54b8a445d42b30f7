"""pydantic-ai, which follows the GenAI conventions except for its older names for payloads."""

from amends.formats.spans.shapes import Dialect, Span, ToolCall


def _read(span: Span) -> ToolCall:
    # A deferred tool call ends its span without an error, and may run later or elsewhere.
    deferral = span.attributes.text("pydantic_ai.tool.deferral.name")
    return ToolCall(
        args=span.attributes.json("tool_arguments"),
        result=span.attributes.json("tool_response"),
        error="approval required" if deferral == "ApprovalRequired" else None,
        is_unfinished=deferral == "CallDeferred" or None,
    )


DIALECT = Dialect(read=_read, reads_all=True, context={"agent": ("agent_name",)})
