"""Suggests a correction when a filter has a value that the ledger has never seen."""

import difflib
from collections.abc import Iterable
from typing import NamedTuple

from amends.domain import bounds
from amends.domain.errors import quoted

# The free-text filters, each with its name in messages.
FILTER_NOUNS = {
    "prompt_version": "version",
    "tool_version": "tool version",
    "model": "model",
    "agent_id": "agent",
    "tenant_id": "tenant",
    "call_id": "call",
    "subject": "subject",
    "target": "target",
    "external_ref": "ref",
    "tool": "tool",
    "reason": "reason",
    "owner": "owner",
}
_MIN_SIMILARITY = 0.4  # A difflib ratio. Below it, a suggestion would only mislead.


class UnseenValue(NamedTuple):
    """A filter value that no action has, and the most similar value in the ledger."""

    field: str
    value: str
    nearest: str | None

    def __str__(self) -> str:
        warning = f"The ledger has never seen the {FILTER_NOUNS[self.field]} {quoted(self.value)}."
        if self.nearest is not None:
            warning += f" The nearest is {self.nearest!r}."
        if "," in self.value:
            warning += " A comma does not make a list: give the filter once for each value."
        return warning


def nearest(value: str, known: Iterable[str]) -> str | None:
    """Return the most similar known value, if any, ignoring case and outer spaces."""
    by_plain_form = {_plain_form(text): text for text in sorted(known, reverse=True)}
    matches = difflib.get_close_matches(_plain_form(value), by_plain_form, 1, _MIN_SIMILARITY)
    return by_plain_form[matches[0]] if matches else None


def _plain_form(value: str) -> str:
    return value.strip().casefold()[: bounds.ID_CHARS]
