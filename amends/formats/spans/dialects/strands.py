"""Strands Agents, which follows the GenAI conventions but keeps payloads in span events."""

from typing import Any

from amends.domain.events.tool_results import parse_result
from amends.formats.spans.payloads import without_wrapper
from amends.formats.spans.shapes import Attributes, Dialect, Span, ToolCall

_OUTCOMES = ("", "ok", "success", "completed", "error")


def _read(span: Span) -> ToolCall:
    own = span.attributes
    details = Attributes(own | span.event("gen_ai.client.inference.operation.details"))
    is_strands = "strands" in own.text("gen_ai.system", "gen_ai.provider.name")
    args = span.event("gen_ai.tool.message").json("content")
    result = span.event("gen_ai.choice").json("message")
    if args is None:
        args = _part(details.json("gen_ai.input.messages"), "arguments")
    if result is None:
        result = _part(details.json("gen_ai.output.messages"), "response")
    if result is None and is_strands:
        result = own.json("gen_ai.tool.call.result")
    status = own.text("gen_ai.tool.status", "tool.status")
    # A tool that was interrupted for a person's answer ends its span with no outcome.
    is_interrupted = is_strands and not status and result is None and span.error is None
    return ToolCall(
        args,
        _without_blocks(result),
        error="" if status.lower() == "error" else None,
        is_unfinished=is_interrupted or status.lower() not in _OUTCOMES or None,
    )


def _part(messages: Any, name: str) -> Any:
    match messages:
        case [{"parts": [dict(part)]}]:
            return part.get(name)
    return None


def _without_blocks(content: Any) -> Any:
    """Unwrap a result's content, which is a list of `{"text": ...}` and `{"json": ...}`."""
    match content:
        case [{"json": value}]:
            return value
        case [dict(), *_]:
            texts = [
                isinstance(block, dict) and without_wrapper(block, "text") for block in content
            ]
            if all(isinstance(text, str) for text in texts):
                return parse_result("\n".join(map(str, texts)))
    return content


DIALECT = Dialect(read=_read, reads_all=True)
