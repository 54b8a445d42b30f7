"""LiveKit's chat histories and session reports, whose items are like those of OpenAI Responses."""

import re
from collections.abc import Iterator

from amends.formats.conversations.dialects.dialect import (
    Dialect,
    first,
    first_id,
    has_history,
    member,
    objects,
)
from amends.formats.conversations.steps import Json

_OWN_ITEMS = ("agent_handoff", "agent_config_update")
# A tool that reports progress is listed again for each report, under its id with such an ending.
_LATER_ENTRY = re.compile(r"_(update_\d+|final)\Z")
_PROGRESS = re.compile(r"The tool `[^`]*` has updated")


def _record(record: Json) -> Json | None:
    history = member(record, "chat_history", "chatHistory", "history") or record
    if has_history(record):  # A bare list of items has become `messages`.
        items = objects(record, "messages")
        is_own = any(i.get("type") in _OWN_ITEMS or {"call_id", "is_error"} <= {*i} for i in items)
    else:
        items = objects(history, "items")
        is_own = any({"role", "content"} <= {*i} or i.get("type") == "function_call" for i in items)
    if not (is_own or (history is not record and "items" in history)):
        return None
    models = [
        use.get("model") for use in objects(record, "usage") if use.get("type") == "llm_usage"
    ]
    return {
        "amends_label": first(record, "room_id", "job_id"),
        "agent_id": record.get("agent_name"),
        "model": models[0] if len(models) == 1 else None,
        "messages": list(_with_agents(_without_progress(items))),
    }


def _with_agents(items: Iterator[Json]) -> Iterator[Json]:
    agent = None
    for item in items:
        agent = first(item, "new_agent_id", "newAgentId") or agent
        yield {"agent_id": agent} | item if agent else item


def _without_progress(items: list[Json]) -> Iterator[Json]:
    """Leave one call for each run of a tool, which only its final output answers."""
    ids = [first_id(item, "call_id", "callId") for item in items]
    known = set(ids)
    for item, id_ in zip(items, ids, strict=True):
        run, is_output = _LATER_ENTRY.sub("", id_), item.get("type") == "function_call_output"
        is_later = run != id_ and run in known
        is_progress = f"{id_}_final" in known or _PROGRESS.match(str(item.get("output")))
        if is_later and is_output and id_.endswith("_final"):
            yield item | {"call_id": run}
        elif is_later or (is_output and is_progress):
            yield {"type": "item_reference", "id": id_}
        else:
            yield item


def _message(item: Json) -> Json | None:
    return {} if item.get("type") in _OWN_ITEMS else None


DIALECT = Dialect("LiveKit", _record, _message)
