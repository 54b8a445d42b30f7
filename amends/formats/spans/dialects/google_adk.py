"""Google's Agent Development Kit, which follows the GenAI conventions except for payloads."""

from amends.formats.spans.model_outputs import requests_in
from amends.formats.spans.shapes import Dialect, ToolCall

DIALECT = Dialect(
    read=lambda span: ToolCall(
        args=span.attributes.json("gcp.vertex.agent.tool_call_args"),
        result=span.attributes.json("gcp.vertex.agent.tool_response"),
    ),
    reads_all=True,
    # Such a span sums up parallel tool calls, which have their own.
    not_tools=("(merged tools)", "(merged)"),
    requests=lambda span: requests_in(span.attributes.get("gcp.vertex.agent.llm_response")),
    context={"session": ("gcp.vertex.agent.session_id",)},
)
