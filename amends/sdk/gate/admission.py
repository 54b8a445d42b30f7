"""A write's way through the gate, up to being recorded, for threads and tasks alike."""

import json
from collections.abc import Generator
from functools import partial
from typing import Any

from amends.domain import bounds
from amends.domain.errors import Blocked, Misuse, NotTaken, Replayed, Unavailable
from amends.domain.events.truncation import is_stub
from amends.domain.gate.holds import Grant
from amends.domain.privacy.redaction import holds_redacted
from amends.sdk.delivery.receipts import Receipt, Steps
from amends.sdk.gate.controls_cache import Word
from amends.sdk.recording.drafts import Draft


def admit(draft: Draft) -> Steps:
    """It ends once the write may run, and is `started` in the log. Otherwise it raises Blocked."""
    recorder = draft.recorder
    draft.begin_attempt()
    word = yield from _pass_gate(draft)
    if word.is_read:
        draft.is_write = False
        return
    draft.has_asked = word.must_ask
    grant = (yield from _ask(draft)) if draft.has_asked else None
    if grant:
        _obey(draft, grant)
    else:
        stored = recorder.outbox.start(draft.noted(), recorder.on_unavailable != "block")
        if failure := (yield from _awaiting(stored, draft)):
            if isinstance(failure, NotTaken):
                draft.noted(status="failed")
            else:  # It may yet arrive.
                draft.never_ran("Blocked")
            raise _blocked(draft, "unavailable", f"it could not be recorded. {failure}")
    if frozen := recorder.word_for(draft.fields).frozen:  # That wait may have been long.
        draft.never_ran("Blocked")
        raise _blocked(draft, "frozen", frozen, keeps_id=bool(grant and grant.was_approved))


def propose(draft: Draft) -> Steps:
    """It ends once amends has the proposal."""
    draft.become_proposal()
    yield from _pass_gate(draft)
    if (grant := (yield from _ask(draft))).outcome == "refused":
        raise _refused(draft, grant)
    draft.adopt(grant)
    draft.noted()


def _pass_gate(draft: Draft) -> Generator[Receipt[Any], Any, Word]:
    """Raises Blocked for a write that is frozen, or that may be for all the agent knows."""
    recorder, controls_cache = draft.recorder, draft.recorder.controls_cache
    if news := controls_cache.news(insist=recorder.on_unavailable == "block"):
        yield from _awaiting(news, draft)
    word = recorder.word_for(draft.fields)
    if word.frozen:
        raise _blocked(draft, "frozen", word.frozen)
    if controls_cache.failure and not word.is_read and (why := _why_it_must_wait(draft)):
        raise _blocked(draft, "unavailable", f"{why}. {controls_cache.failure}")
    return word


def _why_it_must_wait(draft: Draft) -> str | None:
    """For a write whose agent cannot hear from the ledger."""
    recorder, controls_cache = draft.recorder, draft.recorder.controls_cache
    if controls_cache.is_refused:
        return "the ledger has refused this agent"
    if recorder.on_unavailable == "block" and controls_cache.is_deaf:
        return "freezes cannot be heard"
    if (
        not recorder.on_unavailable
        and controls_cache.is_out_of_date
        and recorder.is_grave(draft.fields)
    ):
        return f"nothing has been heard of freezes and limits in the last {bounds.OUTAGE_SECONDS} s"
    return None


def _ask(draft: Draft) -> Generator[Receipt[Any], Any, Grant]:
    asked = draft.recorder.outbox.ask(draft.as_ask())
    try:
        answer: Grant | Exception = yield asked
    except BaseException as error:
        asked.abandon(partial(_give_up, draft, f"{type(error).__name__} before it ran"))
        raise
    if isinstance(answer, Grant):
        return answer
    if isinstance(answer, Misuse) and draft.is_proposal:
        draft.give_id_back()
        raise answer
    _give_up(draft, "Blocked", answer)
    if draft.is_proposal and not isinstance(answer, NotTaken):
        raise Unavailable(
            f"The proposal {draft.action_id} may have arrived. It is reported as failed, "
            f"which stops it if that arrives in time. {answer}"
        )
    raise _blocked(draft, "unavailable", f"it could not be recorded. {answer}")


def _give_up(draft: Draft, error: str, answer: Grant | Exception) -> None:
    """Nobody will run it, so whatever the answer has granted, or may have, is given back."""
    if not isinstance(answer, Grant):
        if not isinstance(answer, NotTaken | Misuse):
            draft.never_ran(error)
    elif answer.outcome == "granted" and not (draft.is_proposal and answer.is_repeat):
        draft.adopt(answer)
        draft.never_ran(error)


def _awaiting(receipt: Receipt[Any], draft: Draft) -> Generator[Receipt[Any], Any, Any]:
    try:
        return (yield receipt)
    except BaseException as error:
        if not draft.is_proposal:
            draft.never_ran(f"{type(error).__name__} before it ran")
        raise


def _obey(draft: Draft, grant: Grant) -> None:
    """Only what is granted runs."""
    if grant.outcome == "granted":
        draft.adopt(grant)
        draft.noted()
    elif grant.outcome == "replayed":
        draft.adopt(grant)
        raise _replayed(draft, grant.result or "null")
    elif grant.outcome == "refused":
        raise _refused(draft, grant)
    else:  # The call is to know of the request, so that it can withdraw it.
        is_own = grant.outcome == "queued"
        draft.noted(is_own, action_id=grant.action_id, type="action.proposed", status="held")
        raise _blocked(draft, "needs_approval", grant.detail or "", grant.action_id)


def _replayed(draft: Draft, result: str) -> Blocked:
    draft.added["result"] = result.encode()
    draft.noted(status="committed")
    said = f"{draft.tool} was not run again, since it is committed as {draft.action_id}"
    if is_stub(value := json.loads(result)):
        return Blocked("replayed", f"{said}. Its result was too large to keep.")
    if holds_redacted(value):
        return Blocked("replayed", f"{said}. Its result was redacted: see the catalog's `keep`.")
    replayed = Replayed("replayed", f"{said}.", draft.action_id)
    replayed.result = value
    return replayed


def _refused(draft: Draft, grant: Grant) -> Blocked:
    """An id that an earlier run has used is not given back, since a replay has that run's ids."""
    return _blocked(draft, grant.reason or "", grant.detail or "", keeps_id=grant.is_repeat)


def _blocked(
    draft: Draft, reason: str, why: str, action_id: str | None = None, keeps_id: bool = False
) -> Blocked:
    if not keeps_id:
        draft.give_id_back()
    return Blocked(reason, f"{draft.tool} was not run: {why.removesuffix('.')}.", action_id)
