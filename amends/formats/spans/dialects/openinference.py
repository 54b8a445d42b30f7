"""OpenInference, the conventions of Arize and Phoenix."""

import re

from amends.formats.spans.model_outputs import flattened_requests
from amends.formats.spans.payloads import from_langchain
from amends.formats.spans.shapes import Dialect, Span, ToolCall

_HANDOFF = "handoff to "


def _tool(span: Span) -> str | None:
    if span.attributes.text("openinference.span.kind").upper() != "TOOL":
        return None
    name = span.name
    if name.startswith(_HANDOFF):  # Give it the name by which OpenAI Agents' model asks for it.
        name = "transfer_to_" + re.sub("[^a-zA-Z0-9]", "_", name.removeprefix(_HANDOFF)).lower()
    return span.attributes.text("tool.name") or name


def _read(span: Span) -> ToolCall:
    own = span.attributes
    args = own.json("input.value", "tool_call.function.arguments")
    call = from_langchain(args, own.json("output.value"))
    return call._replace(id=own.text("tool.id", "tool_call.id") or call.id)


DIALECT = Dialect(
    tool=_tool,
    read=_read,
    requests=lambda span: flattened_requests(
        span.attributes, "llm.output_messages.", ".function.name"
    ),
    context={
        "agent": ("agent.name",),
        "model": ("llm.model_name",),
        "prompt": ("llm.prompt_template.version",),
    },
    metadata=("metadata",),
)
