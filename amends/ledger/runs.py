"""A proposed action's way from its countdown to its outcome.

Its run is part of the same decisions as its undo. So of a withdrawal and the claim to run it,
which have one `seq`, only the first in the log counts.
"""

from datetime import datetime

from amends.ledger import attempts, exact_json, limits
from amends.ledger.actions import Action, Key
from amends.ledger.attempts import Answer
from amends.ledger.bookings import Booking
from amends.ledger.catalog import Catalog, Tool
from amends.ledger.controls import Rules
from amends.ledger.decisions import (
    CLOSED,
    PENDING,
    QUEUED,
    UNDONE,
    Decision,
    Request,
    Run,
    State,
    Undos,
    Verdict,
)
from amends.ledger.gate import needs_approval, origin_of, stopped, terms_of
from amends.ledger.holds import Grant
from amends.ledger.normalise import normalise
from amends.ledger.orphans import orphaned
from amends.ledger.rulings import Policy
from amends.ledger.scene import Scene
from amends.ledger.shortening import embedded_json, encode_to_fit
from amends.ledger.times import spoken


def schedule(
    undo: Decision,
    action: Action,
    proposed: datetime,
    catalog: Catalog,
    booking: Booking | None = None,
    refusal: Grant | None = None,
) -> Decision | None:
    """Take a proposal up, once. With a `refusal`, it got no room."""
    if undo.run or action.status != "held":
        return None
    due = proposed + catalog.tool(action.tool).delay
    run = Run(origin=origin_of(action), terms=_terms(action), due=due)
    if booking:
        run = run.but(by_agent=booking.by_permission, needs_person=booking.needs_person)
    if undo.state != "none":
        return _noted(undo, run)
    if refusal and refusal.reason != "over_limit":
        run = run.but(terms="")  # Its id has room for something else, so no approval will do.
    elif refusal and action.only_proposed:
        closed = {"reason": refusal.reason, "detail": refusal.detail, "rested_on": "held"}
        return undo.then("refused", "cancelled", proposed, run=run, **closed)
    if objection := objection_to(run, action, catalog):
        return undo.then("proposed", "review", proposed, *objection, run=run)
    return undo.then("proposed", "none", proposed, None, f"it runs at {spoken(due)}", run=run)


def objection_to(run: Run, action: Action, catalog: Catalog) -> tuple[str, str] | None:
    """The reason and the detail with which it goes to a person in place of running."""
    if not action.only_proposed:
        return "run_conflict", "its agent has also reported it as its own doing"
    if action.conflicts or run.terms != _terms(action):
        return "run_conflict", "it has been reported again with other arguments or another amount"
    if not (run.by_agent or catalog.tool(action.tool).run):
        return "cannot_run", f"the catalog gives {action.tool} no `run`"
    why = needs_approval(catalog, action.tool, action.class_)
    if (why or run.needs_person) and not run.is_approved:
        who = "its agent may run it" if run.by_agent else "amends runs it"
        return "approve_to_run", f"{why or 'its agent asked'}, so {who} only if a person approves"
    return None


def is_withdrawable(undo: Decision) -> bool:
    is_permitted = undo.run is not None and undo.run.phase == "permitted"
    return undo.state not in CLOSED and (undo.is_unrun or is_permitted)


def takes(undo: Decision, verdict: Verdict | None, is_held_by_amends: bool) -> bool:
    """Whether a verdict is about the run, and not about an undo."""
    if verdict == "reject":
        return is_held_by_amends and is_withdrawable(undo)
    return verdict in ("approve", "retry") and undo.awaits_verdict_on_run


def is_ahead(undo: Decision, action: Action | None) -> bool:
    """Whether its run is still to come or to end."""
    if not (undo.run and action and action.is_held_by_amends):
        return False
    return is_withdrawable(undo) or undo.run.phase in ("calling", "pausing", "accepted")


def give(undo: Decision, run: Run, request: Request, params: str | None) -> Decision:
    """Apply a verdict that is about the run: approve, retry or reject."""
    run, at, note = run.but(verdict=request), request.at, request.note
    if request.verdict == "reject":
        # Whether the agent has used its permission is for the holds to say.
        state: State = "cancelled" if run.is_unrun else "requested"
        asked = {"request": request, "first_asked": undo.first_asked or at, "rested_on": "held"}
        return undo.then("reject", state, at, None, note, by=request.by, run=run, **asked)
    is_approved = run.is_approved or request.verdict == "approve"
    phase = "permitted" if run.by_agent else "waiting"
    run = run.but(is_approved=is_approved, phase=phase, params=params)
    return undo.then(request.verdict or "", "none", at, None, note, by=request.by, run=run)


def obstacle(before: Decision, after: Decision, action: Action, catalog: Catalog) -> str | None:
    """Why an approval or a retry, which would leave it as `after`, cannot be given."""
    if not (before.run and after.run):
        return None
    if action.status != "held":
        is_mended = before.run.doubt and action.status == "committed"
        return None if is_mended else f"it is {action.status} already"
    if before.run.doubt and not catalog.tool(action.tool).idempotent:
        return f"{action.tool} takes no idempotency key, and a call may have taken effect"
    if after.run.params != before.run.params and (before.run.by_agent or before.run.doubt):
        return "it can only run with the arguments that it has"
    objection = objection_to(after.run, action, catalog)
    return objection and objection[1]


def due(undo: Decision) -> datetime | None:
    """When the executor has to look at it, if it is one of the executor's."""
    if not (run := undo.run):
        return None
    if run.until and run.phase in ("calling", "accepted"):
        return run.until + limits.LEASE_GRACE
    if undo.state == "none" and run.phase in ("waiting", "pausing") and not run.by_agent:
        return run.until if run.phase == "pausing" else run.due
    return None


def holdup(undo: Decision, run: Run, rules: Rules) -> str | None:
    """What keeps a proposal held, beside its delay."""
    if undo.state in QUEUED:
        return f"it waits for a person ({undo.reason})"
    if undo.state != "none":
        return "its undo has been asked for"
    if run.phase == "permitted":
        return "it is approved, and waits for its agent to call again"
    if run.phase in ("waiting", "pausing"):
        return stopped(run.origin, rules)
    return "it has been started, and its outcome is awaited"


def causes_of(action: Action, scene: Scene) -> list[Key]:
    """What it was derived from, and what it is to undo: either may be undone meanwhile."""
    keys = [*(Key(action.tenant_id, name) for name in action.caused_by), scene.undone_by(action)]
    return [key for key in keys if key and key != action.key]


def awaited(action: Action, scene: Scene, undos: Undos) -> list[Key]:
    """What must be settled before it runs.

    That is a cause that is being undone or has yet to run, and another undo of the same action.
    """
    found = [
        key
        for key in causes_of(action, scene)
        if undos[key].state in (*PENDING, "unknown") or is_ahead(undos[key], scene.actions.get(key))
    ]
    return found + [each.key for each in _rivals(action, scene) if _may_be_running(undos[each.key])]


def _rivals(action: Action, scene: Scene) -> list[Action]:
    """The others that undo what it is to undo."""
    target = scene.actions.get(key) if (key := scene.undone_by(action)) else None
    return [each for each in scene.undoers(target) if each.key != action.key] if target else []


def _lost_cause(action: Action, scene: Scene, undos: Undos) -> Key | None:
    """What it is to undo may be with a person, whose state no refund changes. If amends has been
    asked to undo that too, the undo goes first: it waits for this proposal meanwhile."""
    if target := scene.undone_by(action):
        is_refunded = any(each.status == "committed" for each in _rivals(action, scene))
        if is_refunded or undos[target].said_undone or undos[target].state in PENDING:
            return target
    gone = (*UNDONE, "orphaned")
    return next((key for key in causes_of(action, scene) if undos[key].state in gone), None)


def _may_be_running(undo: Decision) -> bool:
    return not undo.is_unrun and undo.state not in UNDONE


def instead(
    run: Run, action: Action, scene: Scene, undos: Undos, policy: Policy, now: datetime
) -> Decision | None:
    """What becomes of one that is due, if that is not a call."""
    undo = undos[action.key]
    is_known = run.is_unrun or run.phase == "accepted" or action.status == "committed"
    if action.status != "held" and is_known:
        return conclude(undo, now, f"it was reported as {action.status}")
    if run.phase == "calling":
        lost = Answer("unknown", "the executor that started it recorded no result")
        return judge(undo, run, lost, policy, now)
    if action.status != "held":
        doubt = f"a call may have taken effect, though it was reported as {action.status}"
        return _give_up(undo, run, Answer("unknown", doubt), now)
    if run.phase == "accepted":
        silence = Answer("unknown", "the provider accepted it, and nobody reported its end in time")
        return _give_up(undo, run.but(doubt=True), silence, now)
    if cause := _lost_cause(action, scene, undos):
        return orphaned(undo, cause, now)
    hold = policy.catalog.tool(action.tool).hold
    if hold and action.ts + hold <= now and (lapsed := lapse(undo, action, now)):
        return lapsed
    objection = objection_to(run, action, policy.catalog)
    return objection and undo.then("decided", "review", now, *objection)


def start(undo: Decision, run: Run, action: Action, tool: Tool, now: datetime) -> Decision:
    """Claim the next attempt. The tool is called only once this decision has counted."""
    goes_on = run.phase == "pausing"
    number = run.number + (not (goes_on and run.busy_since))
    claimed = run.but(
        phase="calling",
        until=now + tool.timeout,
        number=number,
        last=run.last if goes_on else number + limits.ATTEMPTS - 1,
        key=run.key or attempts.idempotency_key(action, "execute", run.round),
        busy_since=run.busy_since if goes_on else None,
    )
    return undo.then("started", "none", now, None, f"attempt {number} to run it", run=claimed)


def judge(
    undo: Decision, claimed: Run, answer: Answer, policy: Policy, now: datetime
) -> Decision | None:
    """What follows from the answer to an attempt. A success has been reported by now."""
    if answer.kind == "done":
        return conclude(undo, now, "it has run")
    if (run := undo.run) != claimed or run is None:
        return None
    tool = policy.catalog.tool(run.origin.tool)
    doubt, since = run.doubt or answer.kind == "unknown", run.busy_since or now
    run = run.but(doubt=doubt, busy_since=None)
    if answer.kind == "accepted":
        return _step(undo, run.but(phase="accepted", until=tool.deadline.after(now)), answer, now)
    if answer.kind == "busy":
        again = attempts.after_busy(undo, answer.retry_after, since, since + policy.patience, now)
        if again:
            return _step(undo, run.but(phase="pausing", until=again, busy_since=since), answer, now)
    elif answer.kind != "superseded" and run.number < run.last and (tool.idempotent or not doubt):
        return _step(undo, run.but(phase="pausing", until=now + limits.RETRY_PAUSE), answer, now)
    return _give_up(undo, run, answer, now)


def report(action: Action, answer: Answer, catalog: Catalog) -> bytes:
    """The event that commits an action which has run. No result costs it that."""
    update = {"type": "action.updated", "status": "committed", "tool": action.tool}
    update |= {**action.key._asdict(), "external_ref": answer.ref or ""}
    try:
        result = embedded_json(exact_json.as_text(answer.result))
        return encode_to_fit(normalise(update | {"result": result}, catalog))
    except (ValueError, TypeError, RecursionError):
        return encode_to_fit(normalise(update, catalog))


def conclude(undo: Decision, now: datetime, detail: str | None = None) -> Decision | None:
    """The action has left `held`, so there is nothing more to run."""
    if not undo.run or undo.run.phase == "done":
        return None
    run = undo.run.but(phase="done", doubt=False)
    if undo.state != "none" and not undo.awaits_verdict_on_run:
        return _noted(undo, run)
    return undo.then("finished", "none", now, None, detail, run=run)


def lapse(undo: Decision, action: Action, now: datetime) -> Decision | None:
    """A proposal whose hold has run out is withdrawn, unless the executor's claim comes first."""
    is_waiting = undo.state == "none" or undo.awaits_verdict_on_run
    if not (is_waiting and undo.is_unrun and action.only_proposed):
        return None
    return undo.then("lapsed", "cancelled", now, "lapsed", "its hold ran out", rested_on="held")


def hand_over(undo: Decision, booking: Booking) -> Decision | None:
    """Once the book says that an agent's permission is withdrawn or used, say so here."""
    if not undo.run or undo.run.phase != "permitted" or booking.is_unused:
        return None
    if booking.stage == "withdrawn":
        return _noted(undo, undo.run.but(phase="waiting"))
    run = undo.run.but(phase="taken" if booking.starts else "reserved")
    if undo.state == "requested" and undo.request and undo.request.verdict == "reject":
        late = "its agent had used the approval before it was rejected"
        return undo.then("decided", "review", undo.at, "changed", late, run=run)
    return _noted(undo, run)


def _give_up(undo: Decision, run: Run, answer: Answer, now: datetime) -> Decision:
    """After a sure failure the next round has a new key. In doubt it has the same."""
    run = run.but(phase="waiting", **{} if run.doubt else {"round": run.round + 1, "key": None})
    if undo.state != "none":
        return _noted(undo, run)
    if run.doubt:
        return undo.then("unknown", "unknown", now, "run_in_doubt", answer.detail, run=run)
    return undo.then("failed", "failed", now, "run_failed", answer.detail, run=run)


def _step(undo: Decision, run: Run, answer: Answer, now: datetime) -> Decision:
    if undo.state != "none":
        return _noted(undo, run)
    return undo.then(answer.kind, "none", now, None, answer.detail, run=run)


def _noted(undo: Decision, run: Run) -> Decision:
    """Only the run changes."""
    same = {"by": undo.by, "check_at": undo.check_at, "run": run}
    return undo.then("noted", undo.state, undo.at, undo.reason, undo.detail, **same)


def _terms(action: Action) -> str:
    return terms_of(action, action.target, action.inverse, action.idempotency_key)
