"""Lists the dialects, and maps a record or a message of any of them to the common shape."""

from collections.abc import Iterator
from typing import Any

from amends.formats.conversations.dialects import (
    anthropic,
    bedrock,
    gemini,
    langchain,
    litellm,
    livekit,
    openai_agents,
    openai_chat,
    openai_responses,
    pipecat,
    proxy_logs,
    pydantic_ai,
    retell,
    vapi,
    vercel,
)
from amends.formats.conversations.dialects.dialect import first, objects
from amends.formats.conversations.steps import Json, ToolCall, ToolResult, ToolStep, Utterance
from amends.formats.items import shared_fields
from amends.formats.written_times import likely_time

# Each works on what the earlier ones made, so a platform comes before the dialects that it builds
# on. The order also numbers the tool calls of a message that mixes dialects, and so sets their ids.
DIALECTS = (
    proxy_logs.DIALECT,
    litellm.DIALECT,
    vapi.DIALECT,
    retell.DIALECT,
    livekit.DIALECT,
    pipecat.DIALECT,
    langchain.DIALECT,
    pydantic_ai.DIALECT,
    openai_agents.DIALECT,
    openai_chat.DIALECT,
    openai_responses.DIALECT,
    anthropic.DIALECT,
    bedrock.DIALECT,
    gemini.DIALECT,
    vercel.DIALECT,
)

_TIMES = ("ts", "timestamp", "created_at", "createdAt")
_AUTHORS = ("agent_id", "model", "prompt_version", "tool_version")


def common_record(record: Json) -> Json | None:
    """Return None if no dialect has anything to add. Raises Unreadable."""
    common = None
    for dialect in DIALECTS:
        if (members := dialect.read_record(common or record)) is not None:
            common = _merged(common or record, members)
    return common


def common_message(data: object) -> Json | None:
    """Return None if `data` is a message in no dialect."""
    if not isinstance(data, dict):
        return None
    common = None
    for dialect in DIALECTS:
        if (members := dialect.read_message(common or data)) is not None:
            common = _merged(common or data, members)
    return common


def has_messages(data: object) -> bool:
    return isinstance(data, list) and any(map(common_message, data))


def steps(original: Json) -> Iterator[Utterance | ToolStep]:
    """Yield a message's text, tool calls and results in order, or raise Unreadable."""
    message = common_message(original) or original
    tool_steps = _tool_steps(message)
    ts = next((message[name] for name in _TIMES if message.get(name)), None)
    if "role" in message:
        utterance = Utterance("" if tool_steps else _text_of(message), message["role"])
        # A system prompt's time is left out, because each request writes the prompt again.
        yield utterance if utterance.is_system else utterance._replace(ts=str(ts or ""))
    for step in tool_steps:
        if isinstance(step, ToolResult):
            step = _revised(step)
        elif isinstance(step, ToolCall):
            time = ts or likely_time(message)
            step.fields = _authors(message) | ({"ts": time} if time else {})
        if step.source is message:
            step.source = original
        yield step


def _merged(data: Json, members: Json) -> Json:
    """Add the members, but keep a shared field that the user has put beside the dialect's own."""
    if not members:
        return data
    added = {name: value for name, value in members.items() if value is not None}
    return data | added | {k: v for k, v in shared_fields(data).items() if added.get(k)}


def _tool_steps(message: Json) -> list[ToolStep]:
    found: list[ToolStep] = []
    for dialect in DIALECTS:
        if new := list(dialect.read_tools(message)):
            sources = {id(step.source) for step in found if step.source}
            # LangChain has an Anthropic tool call twice: in `tool_calls`, and as a content block.
            ids = {(type(step), step.id) for step in found if step.id}
            found += [s for s in new if id(s.source) not in sources and (type(s), s.id) not in ids]
    if len(found) > 1:  # A message in the role `tool` is no result itself if its parts are.
        return [s for s in found if s.id or s.source is not message or isinstance(s, ToolCall)]
    return found


def _revised(result: ToolResult) -> ToolStep:
    step: ToolStep = result
    for dialect in DIALECTS:
        if isinstance(step, ToolResult):
            step = dialect.revise_result(step)
    return step


def _authors(message: Json) -> Json:
    fields = shared_fields(message)
    return {k: fields[k] for k in _AUTHORS if isinstance(fields.get(k), str | int | float)}


def _text_of(message: Json) -> str:
    content = first(message, "content") or objects(message, "parts")
    parts: list[Any] = content if isinstance(content, list) else [content]
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return "".join(text for text in texts if isinstance(text, str)).strip()
