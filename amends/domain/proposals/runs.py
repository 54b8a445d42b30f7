"""How a proposal is scheduled, and what verdicts and an expired hold do to it.

A proposal's run is stored in the same decisions as its undo. So a withdrawal and the lease to run
it compete for one `seq`, and only the first in the log counts.
"""

from datetime import datetime

from amends.domain.actions.action import Action
from amends.domain.catalog.model import Catalog
from amends.domain.gate.controls import GateRules
from amends.domain.gate.holds import Grant
from amends.domain.gate.reservations import Reservation
from amends.domain.gate.write_checks import needs_approval, origin_of, terms_of, why_stopped
from amends.domain.privacy.redaction import contains_redacted
from amends.domain.undo import decisions, retry_safety
from amends.domain.undo.decisions import CLOSED, QUEUED, UNDONE, Decision, Request, Run, Verdict
from amends.domain.values.times import format_time


def schedule(
    undo: Decision,
    action: Action,
    proposed: datetime,
    catalog: Catalog,
    reservation: Reservation | None = None,
    refusal: Grant | None = None,
) -> Decision | None:
    """Schedule a new proposal. `refusal` is the gate's answer if it refused a reservation."""
    if undo.run or action.status != "held":
        return None
    due = proposed + catalog.tool(action.tool).delay
    run = Run(origin=origin_of(action), terms=_terms_digest(action), due=due)
    if reservation:
        run = run.replace(by_agent=reservation.by_permission, needs_person=reservation.needs_person)
    if undo.state != "none":
        return undo.annotate(run=run)
    if refusal and refusal.reason != "over_limit":
        run = run.replace(terms="")  # The id is reserved for another write: force `run_conflict`.
    elif refusal and action.only_proposed:
        closed = {"reason": refusal.reason, "detail": refusal.detail, "rested_on": "held"}
        return undo.next_decision("refused", "cancelled", proposed, run=run, **closed)
    if objection := objection_to(run, action, catalog):
        return undo.next_decision("proposed", "review", proposed, *objection, run=run)
    detail = f"it runs at {format_time(due)}"
    return undo.next_decision("proposed", "none", proposed, None, detail, run=run)


def objection_to(run: Run, action: Action, catalog: Catalog) -> tuple[str, str] | None:
    """Return the reason and detail if the proposal needs review before it can run."""
    if action.is_erased:
        return "cannot_run", "its data was erased"
    if not action.only_proposed:
        return "run_conflict", "its agent has also reported running it itself"
    if action.conflicts or run.terms != _terms_digest(action):
        return "run_conflict", "it has been reported again with other arguments or another amount"
    if not (run.by_agent or catalog.tool(action.tool).run):
        return "cannot_run", f"the catalog has no `run` for {action.tool}"
    if not run.by_agent and contains_redacted(action.args):
        return "cannot_run", (
            "its args contain a redacted value, which `run` needs. "
            f"Add the field to `keep` for {action.tool} in the catalog, and propose it again"
        )
    why = needs_approval(catalog, action.tool, action.class_)
    if (why or run.needs_person) and not run.is_approved:
        who = "its agent may run it" if run.by_agent else "amends runs it"
        return "approve_to_run", f"{why or 'its agent asked'}, so {who} only if a person approves"
    return None


def is_withdrawable(undo: Decision) -> bool:
    is_permitted = undo.run is not None and undo.run.phase == "permitted"
    return undo.state not in CLOSED and (undo.is_unrun or is_permitted)


def is_about_run(undo: Decision, verdict: Verdict | None, is_held_by_amends: bool) -> bool:
    """Whether a verdict is about running the proposal, and not about undoing it."""
    if verdict == "reject":
        return is_held_by_amends and is_withdrawable(undo)
    return lets_run(undo, verdict)


def lets_run(undo: Decision, verdict: Verdict | None) -> bool:
    return verdict in ("approve", "retry") and undo.awaits_verdict_on_run


def is_pending(undo: Decision, action: Action | None) -> bool:
    """Whether the proposal's run has not started yet or has not ended yet."""
    if not (undo.run and action and action.is_held_by_amends):
        return False
    return is_withdrawable(undo) or undo.run.phase in ("calling", "pausing", "accepted")


def apply_verdict(undo: Decision, run: Run, request: Request, params: str | None) -> Decision:
    """Apply an approve, retry or reject that is about running the proposal."""
    run, at, note = run.replace(verdict=request), request.at, request.note
    if request.verdict == "reject":
        # Only the holds topic shows whether the agent has already used an approval.
        state: decisions.State = "cancelled" if run.is_unrun else "requested"
        asked = {"request": request, "first_asked": undo.first_asked or at, "rested_on": "held"}
        return undo.next_decision("reject", state, at, None, note, by=request.by, run=run, **asked)
    is_approved = run.is_approved or request.verdict == "approve"
    phase = "permitted" if run.by_agent else "waiting"
    run = run.replace(is_approved=is_approved, phase=phase, params=params)
    return undo.next_decision(request.verdict or "", "none", at, None, note, by=request.by, run=run)


def obstacle_to_run(
    before: Decision, after: Decision, action: Action, catalog: Catalog
) -> str | None:
    """Explain why the approval or retry that leads to `after` cannot be given, if it cannot."""
    if not (before.run and after.run):
        return None
    if action.status != "held":
        resolves_doubt = before.run.doubt and action.status == "committed"
        return None if resolves_doubt else f"it is {action.status} already"
    tool = catalog.tool(action.tool)
    if risk := retry_safety.risk_of_run(before.run, action.tool, tool, after.at):
        return risk.detail
    if after.run.params != before.run.params and (before.run.by_agent or before.run.doubt):
        return "its params cannot be changed, because its agent runs it or it may have run already"
    objection = objection_to(after.run, action, catalog)
    return objection and objection[1]


def describe_wait(undo: Decision, run: Run, rules: GateRules) -> str | None:
    """Explain what the proposal is waiting for, apart from its delay."""
    if undo.state in QUEUED:
        return f"it waits for a person ({undo.reason})"
    if undo.state != "none":
        return "its undo has been asked for"
    if run.phase == "permitted":
        return "it is approved, and waits for its agent to call again"
    if run.phase in ("waiting", "pausing"):
        return why_stopped(run.origin, rules)
    return "it has been started, and its outcome is awaited"


def lapse(undo: Decision, action: Action, now: datetime) -> Decision | None:
    """Withdraw a proposal whose `hold` has expired, unless the executor has already started it."""
    is_waiting = undo.state == "none" or undo.awaits_verdict_on_run
    if not (is_waiting and undo.is_unrun and action.only_proposed):
        return None
    detail = "its hold expired before it ran"
    return undo.next_decision("lapsed", "cancelled", now, "lapsed", detail, rested_on="held")


def may_lapse(undo: Decision) -> bool:
    """Whether the `hold` can expire. It cannot once the action is undone or a run is in doubt."""
    if not undo.run:
        return undo.state not in UNDONE
    if undo.state in CLOSED:
        return undo.reason == "lapsed"
    return undo.is_unrun or undo.run.phase in ("permitted", "reserved")


def sync_approval(undo: Decision, reservation: Reservation) -> Decision | None:
    """Update the run when the reservation shows that the agent's approval is used or withdrawn."""
    if not undo.run or undo.run.phase != "permitted" or reservation.is_unused:
        return None
    if reservation.stage == "withdrawn":
        return undo.annotate(run=undo.run.replace(phase="waiting"))
    run = undo.run.replace(phase="taken" if reservation.starts else "reserved")
    if undo.state == "requested" and undo.request and undo.request.verdict == "reject":
        detail = "its agent had used the approval before it was rejected"
        return undo.next_decision("decided", "review", undo.at, "changed", detail, run=run)
    return undo.annotate(run=run)


def _terms_digest(action: Action) -> str:
    return terms_of(
        action, action.target_list or action.target, action.inverse, action.idempotency_key
    )
