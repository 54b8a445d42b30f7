"""Notices what no dialect reads, so that no tool call or payload is dropped in silence."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from amends.domain import bounds
from amends.domain.events.ambiguous_errors import as_words
from amends.formats.spans.model_outputs import requests_in
from amends.formats.spans.shapes import Attributes, Span

# These patterns match a name as words, so `toolName`, `tool.name` and `tool_name` are the same.
_TOOL = r"(.* )?tool (call )?(function )?"
_TOOL_NAME = re.compile(rf"{_TOOL}name")
_TOOL_PAYLOAD = re.compile(rf"{_TOOL}(args|arguments|input|result|output|response)( value)?")
_KIND = re.compile(r"(.* )?(kind|type|operation( name)?|method name|op)")
_TOOL_KIND = re.compile(r"(gen ai )?(execute |call )?tool( call| use| execution)?|tools call")
_TOOL_SPAN = re.compile(r"(execute|call) tool\b.*|tool (call|use)( .*)?")
_PAYLOADS = {
    "args": re.compile(r"(.* )?(args|arguments?|input)( value)?|mcp request argument .+"),
    "result": re.compile(r"(.* )?(result|output|response|return value)( value| content)?"),
}
# A list's items and users' metadata describe something other than the span itself.
_NOT_OWN = re.compile(r"\b(\d+|metadata|properties|choice|definitions?|build|amends|header)\b")
_KEY_CHARS = 200
_PUNCTUATION = re.compile(r"[^a-z0-9]+")


class Sign(NamedTuple):
    attribute: str  # What makes a span look like a tool call.
    tool: str  # Empty if the span seems to name none.
    is_in_trace_output: bool = False  # Then the tool call is another span's, if there is one.


def sign_of_tool_call(span: Span) -> Sign | None:
    if request := next(requests_in(span.trace_output), None):
        return Sign("output", request.tool[: bounds.ID_CHARS], is_in_trace_output=True)
    if span.attributes.text("gen_ai.operation.name") in ("chat", "text_completion"):
        return None
    signs, tool = [], ""
    for key, words, attributes in _own_attributes(span):
        if _is_sign(words):
            signs.append(key)
            tool = tool or (attributes.text(key) if _TOOL_NAME.fullmatch(words) else "")
        elif _is_kind(words) and _TOOL_KIND.fullmatch(_words(attributes.text(key)[:100])):
            signs.append(key)
    if not signs and _TOOL_SPAN.fullmatch(_words(span.name[:100])):
        signs.append("name")
    return Sign(signs[0][:_KEY_CHARS], tool[: bounds.ID_CHARS]) if signs else None


def unread_payload(span: Span, field: str) -> str | None:
    """Return an attribute or event that seems to hold the `args` or `result` of a tool span."""
    keys = (
        key[:_KEY_CHARS]
        for key, words, attributes in _own_attributes(span)
        if _PAYLOADS[field].fullmatch(words) and key not in attributes.parsed_keys
    )
    events = (
        name[:_KEY_CHARS]
        for name, own in span.events
        if own and _PAYLOADS[field].fullmatch(_words(name))
    )
    return next(keys, None) or next(events, None)


def _own_attributes(span: Span) -> Iterator[tuple[str, str, Attributes]]:
    for attributes in (span.attributes, *(event for _, event in span.events)):
        for key, value in attributes.items():
            if (words := _own_words(key[:_KEY_CHARS])) and value not in (None, ""):
                yield key, words, attributes


@lru_cache(maxsize=4096)
def _own_words(key: str) -> str:
    return "" if _NOT_OWN.search(words := _words(key)) else words


@lru_cache(maxsize=4096)
def _is_sign(words: str) -> bool:
    return bool(_TOOL_NAME.fullmatch(words) or _TOOL_PAYLOAD.fullmatch(words))


@lru_cache(maxsize=4096)
def _is_kind(words: str) -> bool:
    return bool(_KIND.fullmatch(words))


def _words(name: str) -> str:
    return _PUNCTUATION.sub(" ", as_words(name[:_KEY_CHARS])).strip()
