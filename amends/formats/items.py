"""The records that every reader yields."""

from dataclasses import dataclass
from typing import Any

from amends.domain.events import cloudevents
from amends.domain.events.models import ActionRecorded
from amends.domain.events.parser import ALIASES
from amends.domain.values import exact_json


def _spellings(field: str) -> tuple[str, ...]:
    return field, *(alias for alias, name in ALIASES.items() if name == field)


ID_NAMES = frozenset(_spellings("action_id"))
_EVENT_KEYS = (*ID_NAMES, cloudevents.SPEC_VERSION)
_EVENT_TYPES = ("action.", "undo.", "call.asked")
_ROW_NAMES = {*ActionRecorded.model_fields, *ALIASES, "class"}
_IN_ANY_LOG = {"ts", "timestamp", "type", "kind", "status", "model", "url", "id"}
# The fields that a wrapper or a conversation may set for all of its actions, with their aliases.
_SHARED_FIELDS = {
    field: _spellings(field)
    for field in (
        "tenant_id", "call_id", "agent_id", "model", "prompt_version", "tool_version", "ts", "url",
    )
}  # fmt: skip


class UnreadableFile(ValueError):
    """The file as a whole is in no format that amends reads."""


def cause_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


@dataclass(slots=True)
class Item:
    """One record of a file, with its data or the problem that makes it a reject."""

    place: str  # Where it is in the file, such as "line 7".
    text: str | None = None  # The record as written, which a reject keeps in place of `data`.
    data: Any = None  # The event's fields, not yet validated.
    problem: str | None = None
    may_repeat: bool = False  # True for a conversation's tool call, which may be imported already.
    # True if this record is nearer to the tool call than the one that this import first found it
    # in, so that its prompt version and model replace those.
    is_nearest: bool = False

    def raw(self) -> bytes:
        if self.text is None:
            return exact_json.dumps(self.data)
        return self.text.encode(errors="backslashreplace")


def shared_fields(data: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that `data` sets for all of its actions, with aliases resolved."""
    return {
        field: data[name]
        for field, names in _SHARED_FIELDS.items()
        for name in reversed(names)
        if data.get(name) not in (None, "")
    }


def is_event(data: object) -> bool:
    """Return whether `data` is meant as an event, even if it also has a trace's keys."""
    if not isinstance(data, dict):
        return False
    return not data.keys().isdisjoint(_EVENT_KEYS) or str(data.get("type")).startswith(_EVENT_TYPES)


def is_row_without_id(data: object) -> bool:
    """Tell such a row from another system's record that has a `tool` or an `action` too."""
    if not isinstance(data, dict) or not isinstance(data.get("tool", data.get("action")), str):
        return False
    names = data.keys() - _IN_ANY_LOG
    known = len(names & _ROW_NAMES)
    return known >= 3 or 2 * known > len(names)
