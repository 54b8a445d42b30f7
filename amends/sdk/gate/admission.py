"""Takes a write through the gate and records it. Written as `Steps`, for sync and async callers."""

import json
from collections.abc import Generator
from functools import partial
from typing import Any

from amends.domain import bounds
from amends.domain.errors import Blocked, Misuse, NotStored, Replayed, Unavailable
from amends.domain.events.truncation import is_stub
from amends.domain.gate.holds import Grant
from amends.domain.privacy.redaction import contains_redacted
from amends.sdk.delivery.receipts import Receipt, Steps
from amends.sdk.gate.controls_cache import GateCheck
from amends.sdk.recording.drafts import Draft


def admit(draft: Draft) -> Steps:
    """Finish once the write may run and its `started` report is durable, or raise Blocked."""
    recorder = draft.recorder
    draft.begin_run()
    check = yield from _check_controls(draft)
    if check.is_read:
        draft.is_write = False
        return
    draft.needs_hold = check.needs_hold
    grant = (yield from _request_hold(draft)) if draft.needs_hold else None
    if grant:
        _apply_grant(draft, grant)
    else:
        receipt = recorder.outbox.send_start(draft.report(), recorder.on_unavailable != "block")
        if failure := (yield from _wait(receipt, draft)):
            if isinstance(failure, NotStored):
                draft.report(status="failed")  # Only for the call's history: nothing was stored.
            else:  # The `started` report may still arrive.
                draft.send_never_ran("Blocked")
            raise _blocked(draft, "unavailable", f"it could not be recorded. {failure}")
    if frozen := recorder.check(draft.fields).frozen:  # A freeze may have come during the wait.
        draft.send_never_ran("Blocked")
        raise _blocked(draft, "frozen", frozen, keeps_id=bool(grant and grant.was_approved))


def propose(draft: Draft) -> Steps:
    """Finish once the ledger has the proposal."""
    draft.become_proposal()
    yield from _check_controls(draft)
    if (grant := (yield from _request_hold(draft))).outcome == "refused":
        raise _refused(draft, grant)
    draft.adopt(grant)
    draft.report()


def _check_controls(draft: Draft) -> Generator[Receipt[Any], Any, GateCheck]:
    """Raise Blocked if the write is frozen, or if an outage means that it must not run."""
    recorder, controls = draft.recorder, draft.recorder.controls_cache
    if refresh := controls.refresh_if_stale(even_in_outage=recorder.on_unavailable == "block"):
        yield from _wait(refresh, draft)
    check = recorder.check(draft.fields)
    if check.frozen:
        raise _blocked(draft, "frozen", check.frozen)
    if controls.failure and not check.is_read and (why := _why_blocked_in_outage(draft)):
        raise _blocked(draft, "unavailable", f"{why}. {controls.failure}")
    return check


def _why_blocked_in_outage(draft: Draft) -> str | None:
    recorder, controls = draft.recorder, draft.recorder.controls_cache
    if controls.is_refused:
        return "the ledger has refused this agent"
    if recorder.on_unavailable == "block" and controls.is_in_outage:
        return "the current freezes cannot be read"
    if not recorder.on_unavailable and controls.is_expired and recorder.is_high_risk(draft.fields):
        return f"the freezes and limits have not been read in the last {bounds.OUTAGE_SECONDS} s"
    return None


def _request_hold(draft: Draft) -> Generator[Receipt[Any], Any, Grant]:
    receipt = draft.recorder.outbox.request_hold(draft.hold_request())
    try:
        answer: Grant | Exception = yield receipt
    except BaseException as error:
        receipt.abandon(partial(_release, draft, f"{type(error).__name__} before it ran"))
        raise
    if isinstance(answer, Grant):
        return answer
    if isinstance(answer, Misuse) and draft.is_proposal:
        draft.release_id()
        raise answer
    _release(draft, "Blocked", answer)
    if draft.is_proposal and not isinstance(answer, NotStored):
        raise Unavailable(
            f"The proposal {draft.action_id} may have arrived. It is reported as failed, "
            f"which stops it if that report arrives in time. {answer}"
        )
    raise _blocked(draft, "unavailable", f"it could not be recorded. {answer}")


def _release(draft: Draft, error: str, answer: Grant | Exception) -> None:
    """Report that the write will not run, if the gate has or may have made a reservation for it."""
    if not isinstance(answer, Grant):
        if not isinstance(answer, NotStored | Misuse):
            draft.send_never_ran(error)
    elif answer.outcome == "granted" and not (draft.is_proposal and answer.is_repeat):
        draft.adopt(answer)
        draft.send_never_ran(error)


def _wait(receipt: Receipt[Any], draft: Draft) -> Generator[Receipt[Any], Any, Any]:
    try:
        return (yield receipt)
    except BaseException as error:
        if not draft.is_proposal:
            draft.send_never_ran(f"{type(error).__name__} before it ran")
        raise


def _apply_grant(draft: Draft, grant: Grant) -> None:
    """Raise Blocked for every outcome except `granted`."""
    if grant.outcome == "granted":
        draft.adopt(grant)
        draft.report()
    elif grant.outcome == "replayed":
        draft.adopt(grant)
        raise _replayed(draft, grant.result or "null")
    elif grant.outcome == "refused":
        raise _refused(draft, grant)
    else:  # Add the approval request to the call's history, so that the call can withdraw it.
        is_new = grant.outcome == "queued"
        draft.report(is_new, action_id=grant.action_id, type="action.proposed", status="held")
        raise _blocked(draft, "needs_approval", grant.detail or "", grant.action_id)


def _replayed(draft: Draft, result: str) -> Blocked:
    draft.added["result"] = result.encode()
    draft.report(status="committed")
    text = f"{draft.tool} was not run again, since it is committed as {draft.action_id}"
    if is_stub(value := json.loads(result)):
        return Blocked("replayed", f"{text}. Its result was too large to keep.")
    if contains_redacted(value):
        return Blocked("replayed", f"{text}. Its result was redacted: see the catalog's `keep`.")
    replayed = Replayed("replayed", f"{text}.", draft.action_id)
    replayed.result = value
    return replayed


def _refused(draft: Draft, grant: Grant) -> Blocked:
    """An id that an earlier run used is not released, so that later ids still match that run's."""
    return _blocked(draft, grant.reason or "", grant.detail or "", keeps_id=grant.is_repeat)


def _blocked(
    draft: Draft, reason: str, why: str, action_id: str | None = None, keeps_id: bool = False
) -> Blocked:
    if not keeps_id:
        draft.release_id()
    return Blocked(reason, f"{draft.tool} was not run: {why.removesuffix('.')}.", action_id)
