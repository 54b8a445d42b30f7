"""Works out an `inspect` function's answer from what the target looks like now."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any, TypedDict

from amends.domain.privacy.redaction import holds_redacted
from amends.domain.values import exact_json
from amends.domain.values.exact_json import meaning


class Comparison(TypedDict):
    undone: bool
    changed: list[str]


def compare(action: Mapping[str, Any], current: Mapping[str, Any] | None) -> Comparison:
    """Hold a target's `current` fields against the action's `prior_state` and `new_state`.

    It is `undone` only if every field that either state names is at its prior value, which holds
    at once for a write that changed nothing. Otherwise `changed` names the fields that are not as
    the action left them.

    A field that a state or `current` leaves out is not known, which is not the same as null. Pass
    None for a target that does not exist: all of its fields are then null.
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
    """`recorded` has been through JSON. `value` may be a time, a tuple or a Decimal."""
    if holds_redacted(recorded):  # Two different secrets look alike once they are redacted.
        return False
    if isinstance(value, float | Decimal) and not isinstance(recorded, str):
        return meaning(recorded) == meaning(value)
    return meaning(recorded) == meaning(exact_json.loads(exact_json.as_text(value)))
