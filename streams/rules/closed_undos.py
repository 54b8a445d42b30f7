"""Reopens closed undos whose action has changed, and gives duplicates the same outcome."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from functools import partial

from amends.domain.actions.action import Action, Key
from amends.domain.actions.records import read_decision
from amends.domain.undo import duplicates
from amends.domain.undo.decisions import CLOSED, UNDONE
from amends.domain.undo.late_effects import close_again, reopen
from amends.domain.undo.status_polls import reopen_with_duplicate
from amends.streams.decision_log import Rules
from amends.streams.state.state import State
from amends.streams.state.views import StoredRelatedActions, StoredUndos


def rules_for_replays(keys: Iterable[Key], state: State, now: datetime) -> Rules:
    related = StoredRelatedActions(state, state.catalog)
    for key in keys:
        undo = state.record(key).undo
        if not (undo and (undo.reopening or undo.decision.state in CLOSED)):
            continue
        if action := related.actions.get(key):
            tool = state.catalog.tool(action.tool)
            yield key, partial(reopen, action=action, tool=tool, now=now)
            # With one run here, another decider reopened it for a report that this store lacks.
            if len(action.runs) > 1:
                history = [*map(read_decision, undo.reopening), undo.decision]
                yield key, partial(close_again, history=history, action=action, tool=tool)


def rules_for_duplicates(keys: Iterable[Key], state: State, now: datetime) -> Rules:
    related, seen = StoredRelatedActions(state, state.catalog), set[Key]()
    for action in filter(None, map(related.actions.get, keys)):
        if action.key not in seen and len(effect := related.with_duplicates(action)) > 1:
            seen.update(member.key for member in effect)
            yield from _align_duplicates(effect, related, state, now)
            if len(related.refs(action)) > 1:
                yield from _reopen_for_late_refs(effect, state, now)


def _reopen_for_late_refs(effect: list[Action], state: State, now: datetime) -> Rules:
    """Reopen duplicates that one verdict closed, if a later report gives them different refs."""
    by_verdict: defaultdict[str, list[Action]] = defaultdict(list)
    has_late_ref = set[str]()
    for action in effect:
        record = state.record(action.key)
        request = record.decision and record.decision.request
        if request and request.outcome in UNDONE and action.external_ref:
            by_verdict[request.id].append(action)
            with_ref = (r for r in record.reports if r.external_ref == action.external_ref)
            if min(report.received for report in with_ref) > request.at:
                has_late_ref.add(request.id)
    for verdict_id, closed in by_verdict.items():
        if verdict_id in has_late_ref and len({action.external_ref for action in closed}) > 1:
            rule = partial(duplicates.reopen_shared_verdict, verdict_id=verdict_id, now=now)
            yield from ((action.key, rule) for action in closed)


def _align_duplicates(
    effect: list[Action], related: StoredRelatedActions, state: State, now: datetime
) -> Rules:
    def closed_at(action: Action) -> int:
        return undo.closed_at if (undo := state.record(action.key).undo) else -1

    undos = StoredUndos(state)
    for other in (action for action in effect if undos[action.key].reason == "wrong_amount"):
        rule = partial(duplicates.reopen_for_wrong_amount, disputed=undos[other.key], now=now)
        yield from ((duplicate.key, rule) for duplicate in related.undone_with(other))
    independent = [action for action in effect if undos[action.key].reason != "same_effect"]
    undone = [action for action in independent if undos[action.key].state in UNDONE]
    has_bounced = any(undos[action.key].reason == "did_not_hold" for action in effect)
    for closer in undone:
        by, tool = undos[closer.key], state.catalog.tool(closer.tool)
        for duplicate in effect:
            # A duplicate that closed after `closer` has since been reopened for its own reason.
            is_closed_since = closed_at(duplicate) >= closed_at(closer)
            if is_closed_since and undos[duplicate.key].reason != "reported":
                continue
            if duplicate is closer or duplicates.may_be_new(duplicate, closer, by, related, tool):
                continue
            if duplicates.undone_by_compensator(by):
                rule = partial(duplicates.close_duplicate, duplicate=duplicate, closed=by)
                yield duplicate.key, rule
            elif not has_bounced:
                rule = partial(duplicates.close_untouched, duplicate=duplicate, closed=by)
                yield duplicate.key, rule
    for duplicate in effect if undone else ():
        tool = state.catalog.tool(duplicate.tool)
        # A quick check first, because most duplicates are no later than the undo.
        first, by = undone[0], undos[undone[0].key]
        may_be_new = duplicates.may_be_new(duplicate, first, by, related, tool)
        if may_be_new and (why := duplicates.describe_new_effect(duplicate, related, undos, tool)):
            has_raced = not duplicates.is_later_or_other_ref(duplicate, first, by, related, tool)
            review = partial(duplicates.review_as_new, why=why, has_raced=has_raced, now=now)
            yield duplicate.key, review
    in_doubt = (a for a in independent if undos[a.key].reason in ("did_not_hold", "not_confirmed"))
    for other in in_doubt:
        if all(related.has_another_ref(closer, other) for closer in undone):
            for duplicate in related.undone_with(other):
                rule = partial(reopen_with_duplicate, duplicate=undos[other.key], now=now)
                yield duplicate.key, rule
