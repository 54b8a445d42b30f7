"""The executor's rules: when a proposal is due, what stops it, and what an answer leads to."""

from datetime import datetime

from amends.domain import bounds
from amends.domain.actions.action import Action, Key
from amends.domain.actions.orphans import orphan_decision
from amends.domain.actions.related import RelatedActions
from amends.domain.catalog.model import Catalog, Tool
from amends.domain.events.parser import normalise
from amends.domain.events.truncation import encode_to_fit, parse_if_json
from amends.domain.proposals.runs import is_pending, lapse, objection_to
from amends.domain.undo import attempts, retry_safety
from amends.domain.undo.attempts import Answer
from amends.domain.undo.decisions import PENDING, UNDONE, Decision, Run, Undos
from amends.domain.undo.rulings import Policy
from amends.domain.values import exact_json


def due_at(undo: Decision) -> datetime | None:
    """Return when the executor must next check the proposal, or None if it need not."""
    if not (run := undo.run):
        return None
    if run.until and run.phase in ("calling", "accepted"):
        return run.until + bounds.LEASE_GRACE
    if undo.state == "none" and run.phase in ("waiting", "pausing") and not run.by_agent:
        return run.until if run.phase == "pausing" else run.due
    return None


def causes_of(action: Action, related: RelatedActions) -> list[Key]:
    """Return the causes of the action, and the action that it undoes. Any may be undone first."""
    causes = (Key(action.tenant_id, name) for name in action.caused_by)
    return [key for key in (*causes, related.undo_target(action)) if key and key != action.key]


def blockers_of(action: Action, related: RelatedActions, undos: Undos) -> list[Key]:
    """Return the causes that are being undone or have not run, and undoers that may be running."""
    causes = [
        key
        for key in causes_of(action, related)
        if undos[key].state in (*PENDING, "unknown")
        or is_pending(undos[key], related.actions.get(key))
    ]
    undoers = (undos[each.key] for each in _other_undoers(action, related))
    return causes + [undo.key for undo in undoers if not undo.is_unrun and undo.state not in UNDONE]


def decide_without_running(
    run: Run, action: Action, related: RelatedActions, undos: Undos, policy: Policy, now: datetime
) -> Decision | None:
    """Return the decision for a due proposal that must not be attempted, or None if it may be."""
    undo = undos[action.key]
    is_known = run.is_unrun or run.phase == "accepted" or action.status == "committed"
    if action.status != "held" and is_known:
        return _finish(undo, now, f"it was reported as {action.status}")
    if run.phase == "calling":
        lost = Answer("unknown", "the executor that started it recorded no result")
        return judge_attempt(undo, run, lost, policy, now)
    if action.status != "held":
        detail = f"an attempt may have run it, although it was reported as {action.status}"
        return _give_up(undo, run, Answer("unknown", detail), now)
    if run.phase == "accepted":
        silence = Answer("unknown", "the provider accepted it, but no outcome was reported in time")
        return _give_up(undo, run.replace(doubt=True), silence, now)
    if cause := _undone_cause(action, related, undos):
        return orphan_decision(undo, cause, now)
    if run.doubt and (others := blockers_of(action, related, undos)):  # The wait could be endless.
        detail = f"an attempt may have run it, and {others[0].action_id} has to be settled first"
        return _give_up(undo, run, Answer("unknown", detail), now)
    tool = policy.catalog.tool(action.tool)
    if risk := retry_safety.risk_of_run(run, action.tool, tool, now):
        return _give_up(undo, run, Answer("unknown", risk.detail), now)
    if tool.hold and action.ts + tool.hold <= now and (lapsed := lapse(undo, action, now)):
        return lapsed
    objection = objection_to(run, action, policy.catalog)
    return objection and undo.next_decision("decided", "review", now, *objection)


def start(undo: Decision, run: Run, action: Action, tool: Tool, now: datetime) -> Decision:
    """Return the lease for the next attempt. Call the tool only if the lease counts."""
    is_retry = run.phase == "pausing"
    number = run.number + (not (is_retry and run.busy_since))
    leased = run.replace(
        phase="calling",
        until=now + tool.timeout,
        number=number,
        last=run.last if is_retry else number + bounds.ATTEMPTS - 1,
        key=run.key or attempts.idempotency_key(action, "execute", run.round),
        busy_since=run.busy_since if is_retry else None,
        key_used_at=(run.key_used_at or run.due) if run.key else now,
        key_was_read=run.key_was_read if run.key else None,
    )
    detail = f"attempt {number} to run it"
    return undo.next_decision("started", "none", now, None, detail, run=leased)


def note_key_read(undo: Decision, leased: Run) -> Decision | None:
    """Record that a running tool has read its key, in case its executor dies."""
    return undo.annotate(run=leased.replace(key_was_read=True)) if undo.run == leased else None


def judge_attempt(
    undo: Decision, leased: Run, answer: Answer, policy: Policy, now: datetime
) -> Decision | None:
    """Return the decision that follows from an answer. Append a success's commit event first."""
    if answer.kind == "done":
        return _finish(undo, now, "it has run")
    if not attempts.is_same_lease(undo.run, leased):
        return None
    tool = policy.catalog.tool(leased.origin.tool)
    doubt, since = leased.doubt or answer.kind == "unknown", leased.busy_since or now
    run = leased.replace(doubt=doubt, busy_since=None, **attempts.key_use_after(leased, answer))
    is_harmless = not doubt or retry_safety.used_key(run, tool, tool.run)
    if answer.kind == "accepted":
        accepted = run.replace(phase="accepted", until=tool.deadline.after(now))
        return _record_progress(undo, accepted, answer, now)
    if answer.kind == "busy":
        deadline = since + policy.patience
        if retry_at := attempts.busy_retry_at(undo, answer.retry_after, since, deadline, now):
            paused = run.replace(phase="pausing", until=retry_at, busy_since=since)
            return _record_progress(undo, paused, answer, now)
    elif answer.kind != "superseded" and run.number < run.last and is_harmless:
        paused = run.replace(phase="pausing", until=now + bounds.RETRY_PAUSE)
        return _record_progress(undo, paused, answer, now)
    return _give_up(undo, run, answer, now)


def commit_event(action: Action, answer: Answer, catalog: Catalog) -> bytes:
    """Build the event that commits an action that ran. Omit a result that cannot be encoded."""
    update = {"type": "action.updated", "status": "committed", "tool": action.tool}
    update |= {**action.key._asdict(), "external_ref": answer.ref or ""}
    try:
        result = parse_if_json(exact_json.as_text(answer.result))
        return encode_to_fit(normalise(update | {"result": result}, catalog))
    except (ValueError, TypeError, RecursionError):
        return encode_to_fit(normalise(update, catalog))


def _finish(undo: Decision, now: datetime, detail: str | None = None) -> Decision | None:
    """End the run, because the action is no longer `held`."""
    if not undo.run or undo.run.phase == "done":
        return None
    run = undo.run.replace(phase="done", doubt=False)
    if undo.state != "none" and not undo.awaits_verdict_on_run:
        return undo.annotate(run=run)
    return undo.next_decision("finished", "none", now, None, detail, run=run)


def _other_undoers(action: Action, related: RelatedActions) -> list[Action]:
    target = related.actions.get(key) if (key := related.undo_target(action)) else None
    return [each for each in related.undoers(target) if each.key != action.key] if target else []


def _undone_cause(action: Action, related: RelatedActions, undos: Undos) -> Key | None:
    """Find a cause that is undone or orphaned, or an action to undo that is already dealt with."""
    if target := related.undo_target(action):
        # A refund does not change the state of a target in review, so check the refunds too. A
        # pending undo of the target wins, because that undo is waiting for this proposal.
        is_refunded = any(each.status == "committed" for each in _other_undoers(action, related))
        if is_refunded or undos[target].has_other_undos or undos[target].state in PENDING:
            return target
    gone = (*UNDONE, "orphaned")
    return next((key for key in causes_of(action, related) if undos[key].state in gone), None)


def _give_up(undo: Decision, run: Run, answer: Answer, now: datetime) -> Decision:
    """Stop attempting. A later retry gets a new key, unless an attempt is in doubt."""
    run = run.replace(phase="waiting", **{} if run.doubt else {"round": run.round + 1, "key": None})
    if undo.state != "none":
        return undo.annotate(run=run)
    if run.doubt:
        return undo.next_decision("unknown", "unknown", now, "run_in_doubt", answer.detail, run=run)
    return undo.next_decision("failed", "failed", now, "run_failed", answer.detail, run=run)


def _record_progress(undo: Decision, run: Run, answer: Answer, now: datetime) -> Decision:
    if undo.state != "none":
        return undo.annotate(run=run)
    return undo.next_decision(answer.kind, "none", now, None, answer.detail, run=run)
