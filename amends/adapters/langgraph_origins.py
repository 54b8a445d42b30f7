"""Identifies a LangGraph tool call, so that its replays get the same step and no other call does.

Time travel changes the graph's task id, and models reuse a tool call's id or leave it empty. So the
step is based on the message that contains the tool call, whose id is kept in the checkpoint.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode


def origin_of(request: ToolCallRequest, node: ToolNode | None) -> dict[str, Any]:
    """Return `step`, `call_id`, `agent_id` and `model`. `node` is None under `create_agent`."""
    config = request.runtime.config
    metadata = config.get("metadata", {})
    thread = config.get("configurable", {}).get("thread_id")
    origin = {
        "step": None,
        "call_id": None if thread is None else str(thread),
        "agent_id": metadata.get("lc_agent_name"),
    }
    messages = messages_of(request, node)
    for index, message in reversed(list(enumerate(messages))):
        if isinstance(message, AIMessage):
            # create_agent gives each tool call its own task, whose path tells them apart.
            is_alone = node is None and "__pregel_push" in metadata.get("langgraph_path", ())
            identity = _identify(request.tool_call, messages, index, is_alone)
            return origin | {
                "step": identity and json.dumps([_task_path(metadata), identity], default=str),
                "model": message.response_metadata.get("model_name"),
            }
    return origin


def messages_of(request: ToolCallRequest, node: ToolNode | None) -> Sequence[Any]:
    state, key = request.state, node._messages_key if node else "messages"
    if isinstance(state, list):
        return state
    return (state.get(key) if isinstance(state, Mapping) else getattr(state, key, None)) or ()


def _task_path(metadata: Mapping[str, Any]) -> list[object]:
    """Return the nodes from the outermost graph inward, and the path of the current task."""
    levels = metadata.get("langgraph_checkpoint_ns", "").split("|")
    return [[level.partition(":")[0] for level in levels], metadata.get("langgraph_path")]


def _identify(
    call: ToolCall, messages: Sequence[Any], index: int, is_alone: bool
) -> list[object] | None:
    """Return None if the message at `index` does not identify the tool call unambiguously."""
    message: AIMessage = messages[index]
    same_id = [other for other in message.tool_calls if other["id"] == call["id"]]
    if is_alone or len(same_id) == 1:
        number: int | None = 0
    else:
        number = next((n for n, other in enumerate(same_id) if other is call), None)
    if not (message.id and same_id) or number is None:
        return None
    # Some providers repeat message ids too. Then either the previous message differs, or the new
    # message has replaced the old one, and the old tool call's answer follows it.
    previous_id = getattr(messages[index - 1], "id", None) if index else None
    answers = [
        later.id
        for later in messages[index:]
        if isinstance(later, ToolMessage) and later.tool_call_id == call["id"]
    ]
    return [previous_id, message.id, call["id"], number, answers]
