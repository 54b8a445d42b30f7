"""What every reader yields."""

from dataclasses import dataclass
from typing import Any

from amends.domain.events import cloudevents
from amends.domain.events.parser import ALIASES
from amends.domain.values import exact_json


def _spellings(field: str) -> tuple[str, ...]:
    return field, *(alias for alias, name in ALIASES.items() if name == field)


ID_NAMES = frozenset(_spellings("action_id"))
_EVENT_KEYS = (*ID_NAMES, "tool", cloudevents.MARK)
# What a wrapper or a conversation may say about all of its actions, and the names of each.
_SHARED_FIELDS = {
    field: _spellings(field)
    for field in (
        "tenant_id", "call_id", "agent_id", "model", "prompt_version", "tool_version", "ts", "url",
    )
}  # fmt: skip


class NotReadable(ValueError):
    """The file as a whole is in no format that amends reads."""


def cause_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


@dataclass(slots=True)
class Item:
    """One record of a file: its data, or the reason why it has none."""

    place: str
    text: str | None = None
    data: Any = None
    problem: str | None = None
    may_repeat: bool = False  # A tool call that an earlier request, imported before, may have too.
    is_nearest: bool = False  # Its versions replace those that this import first gave the call.

    def raw(self) -> bytes:
        if self.text is None:
            return exact_json.dumps(self.data)
        return self.text.encode(errors="backslashreplace")


def shared_fields(data: dict[str, Any]) -> dict[str, Any]:
    """What it says about all the actions in it, under the fields' own names."""
    return {
        field: data[name]
        for field, names in _SHARED_FIELDS.items()
        for name in reversed(names)
        if data.get(name) not in (None, "")
    }


def is_event(data: object) -> bool:
    """Whether it is meant as one, though it may have fields that a trace or a wrapper has too."""
    if not isinstance(data, dict):
        return False
    # An item of OpenAI's Responses may have an `action` too, which is an object.
    return not data.keys().isdisjoint(_EVENT_KEYS) or isinstance(data.get("action"), str)
