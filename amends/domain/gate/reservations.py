"""Applies the holds topic to one action's reservation: its budget, or its permission to run."""

from collections.abc import Callable, Iterable
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any

from amends.domain import bounds
from amends.domain.actions.action import IS_ERASED, Action, Key
from amends.domain.actions.effects import count_effects, took_key
from amends.domain.catalog.model import Tool
from amends.domain.events.truncation import make_stub
from amends.domain.gate.controls import Budget
from amends.domain.gate.holds import Grant, Hold, HoldFinished, HoldSettled, Stage
from amends.domain.undo.decisions import CLOSED, UNDONE, Decision
from amends.domain.undo.plans import amount_undone
from amends.domain.values import exact_json
from amends.domain.values.frozen import Frozen
from amends.domain.values.money import EXACT, round_for_sums

_UNUSED: tuple[Stage, ...] = ("asked", "permitted")
_COPIED_FROM_HOLD = (
    *("tenant_id", "agent_id", "terms", "amount", "currency"),
    *("provider_key", "tool_version", "took_key", "needs_person", "starts", "replays"),
)
_ATTEMPTS_KEPT = 20
# A proposal may wait longer than a limit's period. This far-off `at` counts it in every period.
_NOT_YET_RUN = 2**61


class Reservation(Frozen):
    """What the gate keeps for a write that it has admitted or queued for approval."""

    tenant_id: str
    action_id: str
    agent_id: str | None = None
    terms: str
    stage: Stage
    ts: datetime | None = None
    offset: int  # The offset of the latest hold.
    at: int  # When the budget was taken, in epoch milliseconds.
    accounts: tuple[str, ...] = ()
    amount: Decimal | None = None  # At the stage `ended`, what a partial undo has left.
    currency: str | None = None
    attempts: tuple[str | None, ...] = ()  # The runs that are not known to have failed.
    effects: int = 1  # How many effects the runs may have had. Each uses budget.
    provider_key: str | None = None
    tool_version: str | None = None  # From the first run. Another version may not use the key.
    took_key: bool = False  # The runs are known to have passed that key to the provider.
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
    def uses_budget(self) -> bool:
        return self.stage in ("taken", "committed") or (self.stage == "ended" and bool(self.amount))


def admit(
    hold: Hold,
    prior: Reservation | None,
    same_request: Reservation | None,
    used: Callable[[Budget], Decimal],
    offset: int,
    at: int,
) -> tuple[Grant, Reservation | None]:
    """Return the answer to a hold, and the new reservation if it changes.

    `prior` is the reservation under the hold's id. `same_request` is the same agent's unused
    request for approval with the same terms. `used` gives how much of a limit is used.
    """
    if prior and prior.terms != hold.terms:
        detail = f"{hold.action_id} was asked for before, with other arguments or another amount"
        return Grant.refusal(hold.action_id, "conflict", detail, is_repeat=True), None
    if prior and not prior.is_unused and not _may_try_again(hold, prior):
        return _answer_repeat(hold, prior, used, offset, at)
    request = prior if prior and prior.is_unused else None
    if hold.needs_approval and not hold.is_proposal:
        request = request or same_request
    if request and (request.stage == "asked" or hold.is_proposal):
        return _awaiting_approval("waiting", hold, request.action_id), None

    reservation = Reservation(
        **{name: getattr(hold, name) for name in _COPIED_FROM_HOLD},
        action_id=(request or hold).action_id,
        stage="asked",
        ts=prior.ts if prior else hold.ts,
        offset=offset,
        at=_NOT_YET_RUN if hold.is_proposal else at,
        by_permission=bool(request or hold.needs_approval),
    )
    if hold.needs_approval and not request:
        return _awaiting_approval("queued", hold, hold.action_id), reservation
    if exceeded := _exceeded_limit(hold, used):
        return Grant.refusal(hold.action_id, "over_limit", exceeded, may_be_stale=True), None
    accounts = tuple(dict.fromkeys(budget.account for budget in hold.rooms))
    grant = Grant(outcome="granted", action_id=reservation.action_id, was_approved=bool(request))
    return grant, reservation.replace(stage="taken", accounts=accounts, attempts=(hold.attempt,))


def apply_finished(
    reservation: Reservation, report: HoldFinished, result: str | None
) -> Reservation:
    if reservation.stage != "taken" or report.attempt not in reservation.attempts:
        return reservation
    if report.took_key and reservation.effects == 1:
        reservation = reservation.replace(took_key=True)
    if report.status == "started":
        return reservation
    if report.status == "committed":
        return reservation.replace(stage="committed", result=result)
    left = tuple(attempt for attempt in reservation.attempts if attempt != report.attempt)
    effects = reservation.effects if None in left else max(1, min(reservation.effects, len(left)))
    return reservation.replace(attempts=left, effects=effects, stage="taken" if left else "failed")


def apply_settled(
    reservation: Reservation, entry: HoldSettled, result: str | None, at: int
) -> Reservation:
    """Apply the ledger's view. It may be outdated, so it never restores a used permission."""
    if entry.of != reservation.offset or (entry.stage in _UNUSED and reservation.stage != "asked"):
        return reservation
    at = reservation.at if entry.stage == "taken" else min(at, reservation.at)
    runs = {"effects": entry.effects, "took_key": entry.took_key}
    return reservation.replace(stage=entry.stage, amount=entry.amount, result=result, at=at, **runs)


def settlement(
    reservation: Reservation,
    action: Action,
    tool: Tool,
    undo: Decision,
    undoers: Iterable[Action] = (),
) -> tuple[HoldSettled, bytes] | None:
    """Return the message that brings a reservation into line with the ledger, if one is needed."""
    stage = _ledger_stage(reservation, action, undo)
    amount, result = reservation.amount, reservation.result
    whole = action.amount if action.currency == reservation.currency else None
    if stage == "ended":
        part = _refunded(action, undo, undoers)
        is_partial = undo.state in ("reversed", "compensated") and part is not None
        remainder = EXACT.subtract(whole, abs(part or Decimal())) if is_partial and whole else None
        amount = round_for_sums(remainder) if remainder and remainder > 0 else None
    elif stage in ("taken", "committed") and whole is not None and whole >= 0:
        amount = round_for_sums(whole)
    if stage == "committed" and reservation.replays and action.status == "committed":
        result = result or _replay_result(action.result)
    if action.is_erased and result is not None:  # This replaces it in every machine's cache.
        result = IS_ERASED
    effects = 1 if stage == "ended" else max(1, count_effects(action, tool))
    # The agent may have told the gate that it used its key before the ledger has that report.
    is_keyed = took_key(action, tool) or (reservation.took_key and action.status == "started")
    is_keyed = is_keyed and effects == 1 and bool(reservation.accounts)
    # Most writes commit exactly as they were reserved, which changes no answer and needs no entry.
    is_routine = (reservation.stage, stage) == ("taken", "committed")
    is_routine = is_routine and not reservation.by_permission and reservation.at != _NOT_YET_RUN
    facts: dict[str, Any] = {"amount": amount, "effects": effects, "took_key": is_keyed}
    is_unchanged = result == reservation.result and facts.items() <= vars(reservation).items()
    if is_unchanged and (is_routine or stage == reservation.stage):
        return None
    settled = HoldSettled(**reservation.key._asdict(), of=reservation.offset, stage=stage, **facts)
    return settled, (result or "").encode()


def _ledger_stage(reservation: Reservation, action: Action, undo: Decision) -> Stage:
    if reservation.is_unused or reservation.stage == "withdrawn":
        is_wanted = action.status == "held" and (undo.state == "none" or undo.awaits_verdict_on_run)
        if not is_wanted:
            return "withdrawn"
        is_permitted = reservation.is_unused and undo.run and undo.run.phase == "permitted"
        return "permitted" if is_permitted else reservation.stage
    if undo.state in UNDONE or action.status == "lapsed":
        return "ended"
    if action.status in ("committed", "failed"):
        return action.status
    if undo.state in CLOSED and reservation.at == _NOT_YET_RUN:
        return "committed"  # A person closed it without knowing whether it ran.
    return "taken" if reservation.stage == "ended" else reservation.stage  # Reports may lag.


def _refunded(action: Action, undo: Decision, undoers: Iterable[Action]) -> Decimal | None:
    """Return the refunded part, or None for all. Refunds in another currency are not counted."""
    refunds = [refund for refund in undoers if refund.status == "committed"]
    if not (refunds and all(refund.amount for refund in refunds)):
        return amount_undone(undo)
    same = (refund for refund in refunds if refund.currency in (None, action.currency))
    return sum((abs(refund.amount or Decimal()) for refund in same), Decimal())


def _replay_result(result: object) -> str:
    text = exact_json.dumps(result)
    return exact_json.as_text(make_stub(text)) if len(text) > bounds.EVENT_BYTES else text.decode()


def _may_try_again(hold: Hold, prior: Reservation) -> bool:
    """After a failure, the ledger accepts a new run only if it has an `attempt` id."""
    return prior.stage == "failed" and hold.attempt is not None and not prior.by_permission


def _exceeded_limit(hold: Hold, used: Callable[[Budget], Decimal]) -> str | None:
    for budget in hold.rooms:
        cost = (hold.amount or Decimal()) if budget.currency else Decimal(1)
        if EXACT.add(taken := used(budget), cost) > budget.cap:
            return f"the limit {budget.name} allows {budget}, and {round_for_sums(taken):f} is used"
    return None


def _may_act_again(hold: Hold, prior: Reservation, at: int) -> bool:
    """A new run is harmless only if the earlier runs used a key that the provider still knows."""
    if hold.key_lifetime_ms is None or hold.attempt in prior.attempts:
        return False
    is_keyed = prior.took_key and hold.tool_version == prior.tool_version
    return not is_keyed or at - (prior.first_at or prior.at) > hold.key_lifetime_ms


def _answer_repeat(
    hold: Hold, prior: Reservation, used: Callable[[Budget], Decimal], offset: int, at: int
) -> tuple[Grant, Reservation | None]:
    again: dict[str, Any] = {"action_id": prior.action_id, "is_repeat": True, "ts": prior.ts}
    if hold.replays and prior.stage == "committed" and prior.result is not None:
        return Grant(outcome="replayed", result=prior.result, may_be_stale=True, **again), None
    is_same_run = prior.stage == "taken" and hold.attempt in prior.attempts
    refusal = partial(Grant.refusal, prior.action_id, is_repeat=True)
    if prior.stage == "withdrawn":
        return refusal("needs_approval", "it was turned down or withdrawn"), None
    if (prior.by_permission or hold.needs_approval) and not is_same_run:
        return refusal("needs_approval", "it has been allowed to run once already"), None
    if prior.stage not in ("taken", "committed"):
        return refusal("ended", f"{prior.action_id} has failed, lapsed or been undone"), None
    has_same_key = hold.provider_key is not None and hold.provider_key == prior.provider_key
    if hold.rooms and not has_same_key and hold.attempt not in prior.attempts:
        detail = "it may have run before, and no idempotency key keeps it from acting twice"
        return refusal("conflict", detail, may_be_stale=True), None
    if hold.rooms and _may_act_again(hold, prior, at):
        if exceeded := _exceeded_limit(hold, used):
            detail = f"{exceeded}, and nothing shows that it would not act a second time"
            return refusal("over_limit", detail, may_be_stale=True), None
        # All of the runs move into this period, since a reservation has only one time.
        new_accounts = (budget.account for budget in hold.rooms)
        accounts = tuple(dict.fromkeys((*prior.accounts, *new_accounts)))
        times = {"at": at, "first_at": prior.first_at or prior.at}
        prior = prior.replace(effects=prior.effects + 1, took_key=False, accounts=accounts, **times)
    attempts = tuple(dict.fromkeys((*prior.attempts, hold.attempt)))
    if len(attempts) > _ATTEMPTS_KEPT:  # `None` never fails, so only the ledger frees the budget.
        attempts = (None, hold.attempt)
    # Without an `attempt` id, this run could be the one that the ledger has as failed.
    stale = hold.replays or prior.by_permission or (hold.attempt is None and bool(prior.accounts))
    grant = Grant(outcome="granted", was_approved=prior.by_permission, may_be_stale=stale, **again)
    replays = prior.replays or hold.replays
    return grant, prior.replace(attempts=attempts, offset=offset, replays=replays)


def _awaiting_approval(outcome: str, hold: Hold, action_id: str) -> Grant:
    why = hold.needs_approval or "it was sent for approval"
    detail = f"{why}; once a person has approved {action_id}, the same call runs once"
    fields = {"reason": "needs_approval", "detail": detail, "may_be_stale": outcome == "waiting"}
    return Grant(outcome=outcome, action_id=action_id, **fields)
