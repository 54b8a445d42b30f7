"""The fold of the holds topic, one action at a time: who has room, and who may run once."""

from collections.abc import Callable, Iterable
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any

from amends.domain import bounds
from amends.domain.actions.action import Action, Key
from amends.domain.actions.effects import count_effects, took_key
from amends.domain.catalog.model import Tool
from amends.domain.events.truncation import stub
from amends.domain.gate.controls import Budget
from amends.domain.gate.holds import Finished, Grant, Hold, Settled, Stage
from amends.domain.undo.decisions import CLOSED, UNDONE, Decision, Frozen
from amends.domain.undo.plans import part_asked
from amends.domain.values import exact_json
from amends.domain.values.money import EXACT, countable

_UNUSED: tuple[Stage, ...] = ("asked", "permitted")
_AS_ASKED = (
    *("tenant_id", "agent_id", "terms", "amount", "currency"),
    *("provider_key", "tool_version", "took_key", "needs_person", "starts", "replays"),
)
_ATTEMPTS_KEPT = 20
# A proposal may wait for longer than a period, so it counts in each until it has run.
_WHEN_IT_RUNS = 2**61


class Reservation(Frozen):
    """Where an action that asked first stands."""

    tenant_id: str
    action_id: str
    agent_id: str | None = None
    terms: str
    stage: Stage
    ts: datetime | None = None
    offset: int  # Of its latest hold.
    at: int  # When it took its room, in epoch milliseconds.
    accounts: tuple[str, ...] = ()
    amount: Decimal | None = None  # Once it has ended: what a partial undo has left.
    currency: str | None = None
    attempts: tuple[str | None, ...] = ()  # Those that are not known to have failed.
    effects: int = 1  # How many its runs may have had. Each takes room.
    provider_key: str | None = None
    tool_version: str | None = None  # Of its first run. Another version may not take the key.
    took_key: bool = False  # Its runs are known to have passed that key to the provider.
    first_at: int | None = None  # When the key was first used, if a later run has moved `at`.
    needs_person: bool = False
    starts: bool = False
    by_permission: bool = False
    replays: bool = False
    result: str | None = None

    @property
    def key(self) -> Key:
        return Key(self.tenant_id, self.action_id)

    @property
    def is_unused(self) -> bool:
        return self.stage in _UNUSED

    @property
    def has_room(self) -> bool:
        return self.stage in ("taken", "committed") or (self.stage == "ended" and bool(self.amount))


def admit(
    hold: Hold,
    own: Reservation | None,
    alike: Reservation | None,
    used: Callable[[Budget], Decimal],
    offset: int,
    at: int,
) -> tuple[Grant, Reservation | None]:
    """Answer a hold, and give the booking that it changes.

    `own` is what the hold's id has been before. `alike` is the same agent's unused request with
    the same terms.
    """
    if own and own.terms != hold.terms:
        detail = f"{hold.action_id} was asked for before, with other arguments or another amount"
        return Grant.refusal(hold.action_id, "conflict", detail, is_repeat=True), None
    if own and not own.is_unused and not _may_try_again(hold, own):
        return _repeat(hold, own, used, offset, at)
    request = own if own and own.is_unused else None
    if hold.needs_approval and not hold.is_proposal:
        request = request or alike
    if request and (request.stage == "asked" or hold.is_proposal):
        return _for_a_person("waiting", hold, request.action_id), None

    booking = Reservation(
        **{name: getattr(hold, name) for name in _AS_ASKED},
        action_id=(request or hold).action_id,
        stage="asked",
        ts=own.ts if own else hold.ts,
        offset=offset,
        at=_WHEN_IT_RUNS if hold.is_proposal else at,
        by_permission=bool(request or hold.needs_approval),
    )
    if hold.needs_approval and not request:
        return _for_a_person("queued", hold, hold.action_id), booking
    if full := _lack_of_room(hold, used):
        return Grant.refusal(hold.action_id, "over_limit", full, may_be_stale=True), None
    accounts = tuple(dict.fromkeys(room.account for room in hold.rooms))
    grant = Grant(outcome="granted", action_id=booking.action_id, was_approved=bool(request))
    return grant, booking.replace(stage="taken", accounts=accounts, attempts=(hold.attempt,))


def finish(booking: Reservation, said: Finished, result: str | None) -> Reservation:
    if booking.stage != "taken" or said.attempt not in booking.attempts:
        return booking
    if said.took_key and booking.effects == 1:
        booking = booking.replace(took_key=True)
    if said.status == "started":
        return booking
    if said.status == "committed":
        return booking.replace(stage="committed", result=result)
    left = tuple(each for each in booking.attempts if each != said.attempt)
    effects = booking.effects if None in left else max(1, min(booking.effects, len(left)))
    return booking.replace(attempts=left, effects=effects, stage="taken" if left else "failed")


def settle(booking: Reservation, known: Settled, result: str | None, at: int) -> Reservation:
    """Whoever wrote it may have been slow, so it never brings a permission back."""
    if known.of != booking.offset or (known.stage in _UNUSED and booking.stage != "asked"):
        return booking
    at = booking.at if known.stage == "taken" else min(at, booking.at)
    runs = {"effects": known.effects, "took_key": known.took_key}
    return booking.replace(stage=known.stage, amount=known.amount, result=result, at=at, **runs)


def settlement(
    booking: Reservation, action: Action, tool: Tool, undo: Decision, undoers: Iterable[Action] = ()
) -> tuple[Settled, bytes] | None:
    """The message that brings a booking into line with the ledger, if it is not."""
    stage, amount, result = _stage(booking, action, undo), booking.amount, booking.result
    whole = action.amount if action.currency == booking.currency else None
    if stage == "ended":
        part = _refunded(action, undo, undoers)
        is_partial = undo.state in ("reversed", "compensated") and part is not None
        left = EXACT.subtract(whole, abs(part or Decimal())) if is_partial and whole else None
        amount = countable(left) if left and left > 0 else None
    elif stage in ("taken", "committed") and whole is not None and whole >= 0:
        amount = countable(whole)
    if stage == "committed" and booking.replays and action.status == "committed":
        result = result or _to_keep(action.result)
    effects = 1 if stage == "ended" else max(1, count_effects(action, tool))
    # The agent may have told the book of its key before the ledger has that report.
    is_keyed = took_key(action, tool) or (booking.took_key and action.status == "started")
    is_keyed = is_keyed and effects == 1 and bool(booking.accounts)
    # Most holds are committed as they were taken, which changes nothing that anyone asks.
    is_plain = (booking.stage, stage) == ("taken", "committed")
    is_plain = is_plain and not booking.by_permission and booking.at != _WHEN_IT_RUNS
    facts: dict[str, Any] = {"amount": amount, "effects": effects, "took_key": is_keyed}
    is_known = result == booking.result and facts.items() <= vars(booking).items()
    if is_known and (is_plain or stage == booking.stage):
        return None
    known = Settled(**booking.key._asdict(), of=booking.offset, stage=stage, **facts)
    return known, (result or "").encode()


def _stage(booking: Reservation, action: Action, undo: Decision) -> Stage:
    if booking.is_unused or booking.stage == "withdrawn":
        is_wanted = action.status == "held" and (undo.state == "none" or undo.awaits_verdict_on_run)
        if not is_wanted:
            return "withdrawn"
        is_permitted = booking.is_unused and undo.run and undo.run.phase == "permitted"
        return "permitted" if is_permitted else booking.stage
    if undo.state in UNDONE or action.status == "lapsed":
        return "ended"
    if action.status in ("committed", "failed"):
        return action.status
    if undo.state in CLOSED and booking.at == _WHEN_IT_RUNS:
        return "committed"  # A person has let it stand, not knowing whether it ran.
    return "taken" if booking.stage == "ended" else booking.stage  # The agent may be ahead.


def _refunded(action: Action, undo: Decision, undoers: Iterable[Action]) -> Decimal | None:
    """None for all of it. What an agent has refunded in another currency cannot be counted."""
    refunds = [each for each in undoers if each.status == "committed"]
    if not (refunds and all(each.amount for each in refunds)):
        return part_asked(undo) if undo.amount is None else undo.amount
    same = (each for each in refunds if each.currency in (None, action.currency))
    return sum((abs(each.amount or Decimal()) for each in same), Decimal())


def _to_keep(result: object) -> str:
    text = exact_json.dumps(result)
    return exact_json.as_text(stub(text)) if len(text) > bounds.EVENT_BYTES else text.decode()


def _may_try_again(hold: Hold, own: Reservation) -> bool:
    """The ledger lets a failure be followed only by an attempt that has a name."""
    return own.stage == "failed" and hold.attempt is not None and not own.by_permission


def _lack_of_room(hold: Hold, used: Callable[[Budget], Decimal]) -> str | None:
    for room in hold.rooms:
        cost = (hold.amount or Decimal()) if room.currency else Decimal(1)
        if EXACT.add(taken := used(room), cost) > room.cap:
            return f"the limit {room.name} allows {room}, and {countable(taken):f} is used"
    return None


def _may_act_again(hold: Hold, own: Reservation, at: int) -> bool:
    """A new run is harmless only if the earlier ones took a key that the provider still knows."""
    if hold.key_lifetime_ms is None or hold.attempt in own.attempts:
        return False
    is_keyed = own.took_key and hold.tool_version == own.tool_version
    return not is_keyed or at - (own.first_at or own.at) > hold.key_lifetime_ms


def _repeat(
    hold: Hold, own: Reservation, used: Callable[[Budget], Decimal], offset: int, at: int
) -> tuple[Grant, Reservation | None]:
    again: dict[str, Any] = {"action_id": own.action_id, "is_repeat": True, "ts": own.ts}
    if hold.replays and own.stage == "committed" and own.result is not None:
        return Grant(outcome="replayed", result=own.result, may_be_stale=True, **again), None
    is_same_run = own.stage == "taken" and hold.attempt in own.attempts
    refusal = partial(Grant.refusal, own.action_id, is_repeat=True)
    if own.stage == "withdrawn":
        return refusal("needs_approval", "it was turned down or withdrawn"), None
    if (own.by_permission or hold.needs_approval) and not is_same_run:
        return refusal("needs_approval", "it has been let run once already"), None
    if own.stage not in ("taken", "committed"):
        return refusal("ended", f"{own.action_id} has failed, lapsed or been undone"), None
    has_same_key = hold.provider_key is not None and hold.provider_key == own.provider_key
    if hold.rooms and not has_same_key and hold.attempt not in own.attempts:
        detail = "it may have run before, and no idempotency key keeps it from acting twice"
        return refusal("conflict", detail, may_be_stale=True), None
    if hold.rooms and _may_act_again(hold, own, at):
        if full := _lack_of_room(hold, used):
            detail = f"{full}, and nothing shows that it would not act a second time"
            return refusal("over_limit", detail, may_be_stale=True), None
        # All of its runs now count in this period, since a booking has one time.
        accounts = tuple(dict.fromkeys((*own.accounts, *(room.account for room in hold.rooms))))
        times = {"at": at, "first_at": own.first_at or own.at}
        own = own.replace(effects=own.effects + 1, took_key=False, accounts=accounts, **times)
    attempts = tuple(dict.fromkeys((*own.attempts, hold.attempt)))
    if len(attempts) > _ATTEMPTS_KEPT:  # None can fail, so only the ledger gives its room back.
        attempts = (None, hold.attempt)
    # With no name for its attempt, it would be taken for the one that the ledger has as failed.
    stale = hold.replays or own.by_permission or (hold.attempt is None and bool(own.accounts))
    grant = Grant(outcome="granted", was_approved=own.by_permission, may_be_stale=stale, **again)
    return grant, own.replace(attempts=attempts, offset=offset, replays=own.replays or hold.replays)


def _for_a_person(outcome: str, hold: Hold, action_id: str) -> Grant:
    why = hold.needs_approval or "it was put to a person"
    detail = f"{why}; once a person has approved {action_id}, the same call runs once"
    said = {"reason": "needs_approval", "detail": detail, "may_be_stale": outcome == "waiting"}
    return Grant(outcome=outcome, action_id=action_id, **said)
