"""What every reader yields."""

from dataclasses import dataclass
from typing import Any

from amends.ledger import cloudevents, exact_json

_EVENTS_HAVE = ("action_id", "decision_id", "effect_id", "tool", cloudevents.MARK)


class NotReadable(ValueError):
    """The file as a whole is in no format that amends reads."""


@dataclass(slots=True)
class Item:
    """One record of a file: its data, or the reason why it has none."""

    place: str
    text: str | None = None
    data: Any = None
    problem: str | None = None

    def raw(self) -> bytes:
        if self.text is None:
            return exact_json.dumps(self.data)
        return self.text.encode(errors="backslashreplace")


def is_event(data: object) -> bool:
    """Whether it is meant as one, though it may have fields that a trace or a wrapper has too."""
    if not isinstance(data, dict):
        return False
    # An item of OpenAI's Responses may have an `action` too, which is an object.
    return not data.keys().isdisjoint(_EVENTS_HAVE) or isinstance(data.get("action"), str)
