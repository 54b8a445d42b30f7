"""Computes an `inspect` function's answer from the target's current fields."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, TypedDict

from amends.domain.privacy.redaction import contains_redacted
from amends.domain.values import exact_json
from amends.domain.values.exact_json import comparison_key


class Comparison(TypedDict):
    undone: bool
    changed: list[str]


def compare(action: Mapping[str, Any], current: Mapping[str, Any] | None) -> Comparison:
    """Compare a target's `current` fields with the action's `prior_state` and `new_state`.

    `undone` is true only if every field that either state names has its prior value. That is true
    from the start for a write that changed nothing. Otherwise `changed` lists the fields that
    differ from how the action left them.

    A field that is missing from a state or from `current` is unknown, which is not the same as
    null. Pass None for a target that does not exist: all of its fields then count as null.
    """
    prior, new = _fields(action.get("prior_state")), _fields(action.get("new_state"))
    if not new:
        return {"undone": False, "changed": []}
    as_written = prior | new
    actual = dict.fromkeys(as_written) if current is None else dict(current)

    def differing(state: dict[str, Any]) -> list[str]:
        return sorted(f for f in state if f not in actual or not _same(state[f], actual[f]))

    if new.keys() <= prior.keys() and not differing(prior):
        return {"undone": True, "changed": []}
    return {"undone": False, "changed": differing(as_written)}


def _fields(state: object) -> dict[str, Any]:
    return state if isinstance(state, dict) else {}


def _same(recorded: object, value: object) -> bool:
    """Compare a value that was stored as JSON with one that may be a time, tuple or Decimal."""
    if contains_redacted(recorded):  # Two different secrets look alike once they are redacted.
        return False
    if isinstance(value, float | Decimal) and not isinstance(recorded, str):
        return comparison_key(recorded) == comparison_key(value)
    return comparison_key(recorded) == comparison_key(exact_json.loads(exact_json.as_text(value)))
