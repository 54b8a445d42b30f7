"""What every reader yields."""

from dataclasses import dataclass
from typing import Any

from amends.ledger import exact_json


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
