"""Decides whether an attempt that may have taken effect can safely be repeated.

Only the idempotency key makes a repeat safe. So the key must have reached the provider, and the
provider must still remember it. A risk is returned as a ruling that sends the action to review.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime

from amends.domain.actions.action import Action
from amends.domain.catalog.model import BUILT_IN, Tool, is_url
from amends.domain.undo.decisions import Decision, KeyUse, Run
from amends.domain.undo.rulings import Ruling, to_review

# This compensator first looks for its own earlier refund by metadata, which does not expire.
_FINDS_ITS_OWN_UNDO = "stripe"


def must_read_key(tool: Tool, address: str | None) -> bool:
    """Whether the only evidence that this function uses the key is that it reads `undo.key`."""
    is_function = address is not None and not is_url(address) and address not in BUILT_IN
    return is_function and not tool.states_idempotent


def used_key(use: KeyUse, tool: Tool, address: str | None) -> bool:
    """Whether the attempts that may have taken effect sent their key to the provider."""
    if tool.states_idempotent or address in BUILT_IN:
        return tool.idempotent
    return not must_read_key(tool, address) if use.key_was_read is None else use.key_was_read


def risk_of_run(run: Run, name: str, tool: Tool, now: datetime) -> Ruling | None:
    """Return the risk in calling a proposal's `run` again. A `run` has no `inspect` to ask."""
    if not run.doubt:
        return None
    if not used_key(run, tool, tool.run):
        return _missing_key_risk(name, tool)
    return _expired_key_risk(name) if _has_expired(run.key_used_at or run.due, tool, now) else None


def risk_of_undo(
    action: Action, effect: Sequence[Decision], tool: Tool, now: datetime
) -> Ruling | None:
    """Return the risk in calling the compensator again. `effect` has the undos of all its ids."""
    if not tool.idempotent and any(undo.may_have_run for undo in effect):
        return _missing_key_risk(action.tool, tool)
    for use, first_used in _keys_in_doubt(action, effect):
        if not used_key(use, tool, tool.undo):
            return _missing_key_risk(action.tool, tool)
        # `inspect` cannot tell an undo that the provider is still working on from no undo.
        can_be_settled = tool.inspect is not None and not use.was_accepted
        if _relies_on_expired_key(first_used, tool, now) and not can_be_settled:
            return _expired_key_risk(action.tool)
    return None


def needs_inspect(action: Action, effect: Sequence[Decision], tool: Tool, now: datetime) -> bool:
    """Whether a key has expired, so that `inspect` must first confirm that nothing was undone."""
    return any(_relies_on_expired_key(at, tool, now) for _, at in _keys_in_doubt(action, effect))


def _missing_key_risk(name: str, tool: Tool) -> Ruling:
    if not tool.idempotent:
        detail = f"{name} takes no idempotency key, and a call may have taken effect"
    else:
        detail = (
            "an attempt may have taken effect, and the function was not seen to read `undo.key`. "
            f"Check at the provider, or if a repeat is safe, set `idempotent = true` for {name}"
        )
    return to_review("called_already", detail)


def _expired_key_risk(name: str) -> Ruling:
    detail = (
        "an attempt may have taken effect, and the provider may have forgotten its key. "
        f"Check at the provider, or if it keeps keys for longer, raise `key_lifetime` for {name}"
    )
    return to_review("key_expired", detail)


def _keys_in_doubt(action: Action, effect: Sequence[Decision]) -> Iterator[tuple[KeyUse, datetime]]:
    """Yield each key in doubt with its first use under any id, or else the earliest possible."""
    for undo in effect:
        if attempt := undo.unsettled_attempt:
            first_uses = (
                other.attempt.key_used_at or other.first_asked or action.ts
                for other in effect
                if other.attempt and other.attempt.key == attempt.key
            )
            was_accepted = attempt.was_accepted or attempt.phase == "accepted"
            yield attempt.replace(was_accepted=was_accepted), min(first_uses)
        elif undo.may_have_run and not undo.attempt:  # Its stored decision was unreadable.
            yield KeyUse(), action.ts


def _relies_on_expired_key(first_used: datetime, tool: Tool, now: datetime) -> bool:
    return tool.undo != _FINDS_ITS_OWN_UNDO and _has_expired(first_used, tool, now)


def _has_expired(first_used: datetime, tool: Tool, now: datetime) -> bool:
    margin = min(tool.timeout, tool.key_lifetime / 10)  # A repeat takes time to reach the provider.
    return now - first_used >= tool.key_lifetime - margin
