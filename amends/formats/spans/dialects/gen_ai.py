"""OpenTelemetry's GenAI conventions."""

from collections.abc import Iterator

from amends.formats.spans.model_outputs import flattened_requests, requests_in
from amends.formats.spans.shapes import Dialect, Request, Span, ToolCall

_OPERATION = "execute_tool"
_OUTPUT = "gen_ai.output.messages"


def _tool(span: Span) -> str | None:
    first_word, _, rest = span.name.partition(" ")
    tool = span.attributes.text("gen_ai.tool.name") or (rest if first_word == _OPERATION else "")
    if operation := span.attributes.text("gen_ai.operation.name"):
        return tool if operation == _OPERATION else None
    return tool if tool or "gen_ai.tool.name" in span.attributes else None


def _read(span: Span) -> ToolCall:
    return ToolCall(
        args=span.attributes.json("gen_ai.tool.call.arguments"),
        result=span.attributes.json("gen_ai.tool.call.result"),
        id=span.attributes.text("gen_ai.tool.call.id") or None,
        version=span.attributes.text("gen_ai.tool.version") or None,
    )


def _requests(span: Span) -> Iterator[Request]:
    """Over their versions, the conventions have kept a model's output in each of these places."""
    yield from requests_in(span.attributes.get(_OUTPUT))
    yield from flattened_requests(span.attributes, "gen_ai.completion.", ".name")
    for name, event in span.events:
        yield from requests_in(event.get("message" if name == "gen_ai.choice" else _OUTPUT))


DIALECT = Dialect(
    tool=_tool,
    read=_read,
    requests=_requests,
    context={
        "conversation": ("gen_ai.conversation.id",),
        "session": ("session.id",),
        "user": ("user.id", "enduser.id"),
        "agent": ("gen_ai.agent.id", "gen_ai.agent.name"),
        "service": ("service.name",),
        "model": ("gen_ai.request.model", "gen_ai.response.model"),
        "prompt": ("gen_ai.prompt.version",),
        "version": ("gen_ai.agent.version",),
    },
)
