"""The decision table of docs/reference/undo.md, which dry runs and real runs both use."""

from collections.abc import Iterable
from datetime import datetime

from amends.domain.actions.action import Action, Key
from amends.domain.actions.related import RelatedActions
from amends.domain.catalog.model import Tool
from amends.domain.review import corrections
from amends.domain.undo import retry_safety
from amends.domain.undo.decisions import CLOSED, PENDING, UNDONE, Decision, Request, Undos
from amends.domain.undo.duplicates import merge_duplicates, share_outcome
from amends.domain.undo.objections import objections
from amends.domain.undo.order import blockers, can_block
from amends.domain.undo.rulings import Policy, Ruling, to_review
from amends.domain.values.times import EPOCH


def request_undo(
    undo: Decision, request: Request, named_at_seq: int | None = None, params: str | None = None
) -> Decision | None:
    """Accept an undo request, unless the action is closed, being undone or in review.

    No decision leads back to a state that accepts the same request, so a replay changes nothing.
    `named_at_seq` is the `seq` that a person saw when naming the action by id. Only a person who
    saw that the action was `kept` can ask for its undo again.
    """
    # An agent's request counts for an orphan only if it came before the action was orphaned.
    takes_orphan = undo.state == "orphaned" and (request.person or request.at <= undo.at)
    asks_again = request.person and (
        (undo.state, undo.reason) == ("refused", "not_allowed")
        or (undo.state, undo.seq) == ("kept", named_at_seq)
    )
    if undo.state != "none" and not (takes_orphan or asks_again or undo.awaits_verdict_on_run):
        return None
    # An attempt in doubt is repeated with the same key, so its params must not change.
    # Asking again for a kept action clears the old params.
    gives_params = not undo.in_doubt and (params or undo.state == "kept")
    return undo.next_decision(
        "requested",
        "requested",
        request.at,
        detail=request.note,
        by=request.by,
        request=request,
        first_asked=undo.first_asked or request.at,
        cause=None,
        approval=None,
        incidents=undo.incidents_with(request.incident),
        params=params if gives_params else undo.params,
        params_at=request.at if gives_params else undo.params_at,
    )


def join_plan(undo: Decision, plan: Request) -> Decision | None:
    """Add a person's plan to an undo that the plan includes but cannot request.

    The undo joins the plan's incident, so that pausing the incident pauses it. A closed undo joins
    too, because it may reopen. An agent's pending request gains the person's right to undo.
    """
    request, incidents = undo.request, undo.incidents_with(plan.incident)
    if request and undo.state in PENDING and not (request.person or request.seconded):
        request = request.replace(seconded="review" if plan.review else "undo")
        if undo.state == "requested" and not plan.review:
            request = request.replace(by=plan.by)
    elif incidents == undo.incidents:
        return None
    if request and plan.incident and not request.incident:
        request = request.replace(incident=plan.incident, max_failures=plan.max_failures)
    return undo.annotate("joined", request=request, incidents=incidents)


def rule_on(
    keys: Iterable[Key], related: RelatedActions, undos: Undos, policy: Policy, now: datetime
) -> dict[Key, Ruling]:
    """Rule on several requested undos together, and work out what each must wait for."""
    requested, simulated = {key: undos[key] for key in keys}, Undos(beneath=undos)
    simulated.update(requested)
    rulings = rule_in_order(requested, related, simulated, policy, now)
    for key, ruling in rulings.items():
        if ruling.calls_provider and (after := blockers(related.actions[key], related, simulated)):
            rulings[key] = ruling._replace(waits_for=after)
    return rulings


def rule_in_order(
    keys: Iterable[Key], related: RelatedActions, simulated: Undos, policy: Policy, now: datetime
) -> dict[Key, Ruling]:
    """Rule newest first. Rulings that settle an undo go into `simulated`, for the next to see."""
    subjects = {key: related.actions.get(key) for key in keys}
    rulings = {}
    for key in sorted(subjects, key=lambda key: _sort_key(subjects[key]), reverse=True):
        ruling = rulings[key] = triage(key, related, simulated, policy, now)
        if ruling.state != "requested":
            simulated[key] = record_ruling(simulated[key], ruling, subjects[key], now)
    return rulings


def triage(
    key: Key, related: RelatedActions, undos: Undos, policy: Policy, now: datetime
) -> Ruling:
    """Return the first objection that no approval overrules, or else the verb to call."""
    undo = undos[key]
    overruled = undo.approval.despite if undo.approval else ()
    for objection in objections(key, related, undos, policy, now):
        if not (objection.can_be_overruled and objection.reason in overruled):
            return objection
    action = related.actions[key]
    tool = policy.catalog.tool(action.tool)
    ruling = _choose_verb(action, tool, related, undos)
    return _check_earlier_attempts(action, tool, ruling, related, undos, now) or ruling


def record_ruling(undo: Decision, ruling: Ruling, action: Action | None, now: datetime) -> Decision:
    """Return the decision for a ruling that calls no compensator."""
    if undo.in_doubt and ruling.state not in (*UNDONE, "unknown"):
        detail = f"an earlier attempt may have undone it, and it was not retried: {ruling.detail}"
        return undo.next_decision("decided", "unknown", now, ruling.reason, detail)
    if ruling.duplicate:
        undo = share_outcome(undo, ruling.duplicate)
    rested_on = action.status if action and ruling.state in CLOSED else None
    decider = undo.approval or (undo.request if ruling.step == "cancel" else None)
    by = decider.by if decider and ruling.state in CLOSED else None
    return undo.next_decision(
        "decided", ruling.state, now, ruling.reason, ruling.detail, by=by, rested_on=rested_on
    )


def _choose_verb(action: Action, tool: Tool, related: RelatedActions, undos: Undos) -> Ruling:
    undo = undos[action.key]
    if undo.approval and (
        "expired" in undo.approval.despite
        or any(_is_beyond_reversal(each, tool, related) for each in related.with_duplicates(action))
    ):
        if corrections.is_message(action, tool):
            return _rule_on_message(action, tool, related, undos)
        return Ruling("compensate")
    return Ruling("cancel" if related.can_be_cancelled(action) else "reverse")


def _is_beyond_reversal(action: Action, tool: Tool, related: RelatedActions) -> bool:
    is_final = max(action.class_ or 0, tool.class_) >= 4 or action.reversibility == "irreversible"
    return is_final or bool(action.observed_by or related.pivot(action))


def _rule_on_message(action: Action, tool: Tool, related: RelatedActions, undos: Undos) -> Ruling:
    """Send the correction, unless its recipient opted out or gets one for another message."""
    undo = undos[action.key]
    opted_out = corrections.recipient(action, tool) in related.opted_out
    merged = merge_duplicates(action, undo, related, undos)
    to_send = corrections.correction_of(action, tool, merged)
    sender = corrections.other_sender(to_send, action, related, undos)
    leader = sender or (undos[undo.correction_leader] if undo.correction_leader else None)
    if not (opted_out or leader):
        return Ruling("compensate")
    if related.can_be_cancelled(action):
        return Ruling("cancel")
    if opted_out or not leader:
        return Ruling("record", "recorded", "opted_out", "its recipient has opted out")
    which = f"the correction for {leader.action_id}"
    if corrections.was_sent(leader):
        if sender and sender.at < action.ts:  # The correction predates this message.
            advice = "give a different text as `message`, or reject it"
            detail = f"{which} had the same text, and was sent before this message: {advice}"
            return to_review("same_recipient", detail)
        return Ruling("record", "recorded", "same_recipient", f"its recipient already got {which}")
    # If both corrections may have been sent, each would wait for the other for ever.
    both_in_doubt = undo.in_doubt and leader.in_doubt
    if leader.state in (*PENDING, "failed", "unknown") and not both_in_doubt:
        detail = f"its recipient will get {which} instead"
        return Ruling("wait", reason="same_recipient", detail=detail, waits_for={leader.key})
    detail = f"its recipient was to get {which}, but that undo's state is {leader.state}"
    return to_review("same_recipient", detail)


def _check_earlier_attempts(
    action: Action, tool: Tool, ruling: Ruling, related: RelatedActions, undos: Undos, now: datetime
) -> Ruling | None:
    """Replace `ruling` if it could repeat an earlier attempt unsafely, even with an approval."""
    undo = undos[action.key]
    if not (
        ruling.calls_provider and (undo.attempt or undo.may_have_run or related.duplicates(action))
    ):
        return None
    # Ignore running duplicates: this undo waits for them, and is ruled on again afterwards.
    effect = (undos[other.key] for other in related.with_duplicates(action))
    not_running = [other for other in effect if other is undo or other.state != "running"]
    if risk := retry_safety.risk_of_undo(action, not_running, tool, now):
        return risk
    for other in not_running:
        # If two ids are in doubt under different keys, neither key makes a repeat safe.
        keys_differ = _key_in_doubt(undo) not in (None, _key_in_doubt(other))
        if other is not undo and other.in_doubt and (keys_differ or not can_block(other, undo)):
            return to_review("in_doubt", f"its duplicate {other.action_id} may have been undone")
    if undo.in_doubt and undo.attempt and undo.attempt.verb != ruling.verb:
        if "cancel" not in (undo.attempt.verb, ruling.verb):
            return Ruling(undo.attempt.verb)  # A repeat of the key must use the same verb.
        detail = f"an attempt to {undo.attempt.verb} it may have taken effect"
        return Ruling("review", "unknown", "in_doubt", f"{detail}, and it is now {action.status}")
    return None


def _key_in_doubt(undo: Decision) -> str | None:
    return undo.attempt.key if undo.attempt and undo.in_doubt else None


def _sort_key(action: Action | None) -> tuple[datetime, int]:
    return action.order if action else (EPOCH, 0)
