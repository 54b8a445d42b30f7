"""Turns undo messages and plans into decisions, and answers agents' questions about a call."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from functools import partial
from typing import cast

from amends.domain import bounds
from amends.domain.actions.action import Action, Key
from amends.domain.events.models import CallAsked
from amends.domain.review.verdicts import apply_verdict
from amends.domain.review.waiting_undos import hold_back
from amends.domain.undo import call_writes
from amends.domain.undo.agent_requests import request_by_id, request_for_call
from amends.domain.undo.decisions import Decision, Request
from amends.domain.undo.entries import CallAnswer, Member, PlanChunk, PlanSeal, read_entry
from amends.domain.undo.rulings import Policy
from amends.domain.undo.triage import join_plan, request_undo
from amends.domain.undo.undo_messages import UndoMessage, apply_report, reopen_mismatched
from amends.streams.decision_log import Rules
from amends.streams.state.state import State, encode
from amends.streams.state.views import StoredRelatedActions, StoredUndos

_KINDS_WITH_RULES = ("request", "report", "undoer")


def rules_for_messages(
    undo_messages: Iterable[UndoMessage], reported: Collection[Key], state: State, now: datetime
) -> Rules:
    """Return rules, in log order, for new messages and old ones that `reported` affects."""
    related = StoredRelatedActions(state, state.catalog)
    actions = list(filter(None, map(related.actions.get, reported)))
    candidates = (*undo_messages, *_messages_to_reapply(actions, related, state))
    unique = {(m.place, m.kind): m for m in candidates if m.kind in _KINDS_WITH_RULES}

    undos = StoredUndos(state)
    rules = [
        (message.place, rule)
        for message in unique.values()
        for rule in _rules_for_message(message, related, undos, now)
    ]
    for action in actions:
        prefix = encode(("call requests", action.tenant_id, action.call_id))
        for _, text in state.store.scan(prefix):
            message = UndoMessage.model_validate_json(text)
            rule = partial(request_for_call, message=message, action=action)
            rules.append((message.place, (action.key, rule)))
    return [rule for _, rule in sorted(rules, key=lambda pair: pair[0])]


def _messages_to_reapply(
    actions: Iterable[Action], related: StoredRelatedActions, state: State
) -> Iterator[UndoMessage]:
    """Yield stored messages that new reports affect. An undoer counts once it is committed, and the
    ref that it names may arrive late. A failed undo applies to duplicates that arrive later too."""
    seen: set[Key] = set()
    for action in actions:
        effect = () if action.key in seen else related.with_duplicates(action)
        seen.update(member.key for member in effect)
        for other in (*effect, *related.undoers_of_ref(action)):
            yield from map(UndoMessage.model_validate_json, state.record(other.key).undo_messages)


def _rules_for_message(
    message: UndoMessage, related: StoredRelatedActions, undos: StoredUndos, now: datetime
) -> Rules:
    def duplicates_of(key: Key) -> Iterator[Decision]:
        if action := related.actions.get(key):
            yield from (undos[other.key] for other in related.duplicates(action))

    if not message.action_id:
        for member in related.in_call(message.tenant_id, message.call_id or ""):
            yield member.key, partial(request_for_call, message=message, action=member)
        return
    key = Key(message.tenant_id, message.action_id)
    if message.kind == "request":
        yield key, partial(request_by_id, message=message)
        return
    action = related.actions.get(key)
    if message.kind == "report":
        rule = partial(apply_report, report=message, action=action, now=now)
        yield key, partial(rule, duplicates=list(duplicates_of(key)))
        if action and message.outcome == "failed":
            for duplicate in related.undone_with(action):
                rule = partial(apply_report, report=message, action=duplicate, now=now)
                yield duplicate.key, rule
    elif action and action.status == "committed":
        undone = related.undo_target(action)
        if not undone or undone == key:
            return
        report = message.replace(by=action.agent_id, ref=action.external_ref or action.action_id)
        rule = partial(apply_report, report=report, action=None, now=now)
        yield undone, partial(rule, duplicates=list(duplicates_of(undone)))
        for other in related.earlier_with_ref(action)[:-1]:
            yield other.key, partial(reopen_mismatched, report=report, meant=undone, now=now)


def open_questions(undo_messages: Iterable[UndoMessage], now: datetime) -> list[CallAsked]:
    recent = (m.question for m in undo_messages if now < m.received + bounds.ANSWER_WITHIN)
    return [question for question in recent if question and question.reply_id]


def answer(question: CallAsked, state: State, now: datetime) -> Iterator[CallAnswer]:
    """Answer an agent on Kafka, which can read neither the actions topic nor the database."""
    related = StoredRelatedActions(state, state.catalog)
    call = question.tenant_id, question.call_id
    stored = state.store.scan(encode(("call history", *call)))
    undo_messages = [UndoMessage.model_validate_json(text) for _, text in stored]
    keys = call_writes.choose_writes(question, related.in_call(*call), undo_messages, state.catalog)
    policy = Policy(state.catalog, bounds.ANSWER_WITHIN)  # The timeout does not affect the answer.
    writes = call_writes.statuses_of(
        question, keys, undo_messages, related, StoredUndos(state), policy, now
    )
    for start in range(0, len(writes) or 1, bounds.ANSWERED_WRITES):
        part = writes[start : start + bounds.ANSWERED_WRITES]
        yield CallAnswer(
            reply_id=question.reply_id or "", start=start, total=len(writes), writes=part
        )


def rules_for_chunk(seal_offset: int, seal: bytes, chunk: bytes) -> Rules:
    request = cast(PlanSeal, read_entry(seal)).request.replace(seal_offset=seal_offset)
    rule = apply_verdict if request.verdict else _request_or_join
    members = cast(PlanChunk, read_entry(chunk)).members
    return [(member.key, partial(rule, request=request, member=member)) for member in members]


def _request_or_join(undo: Decision, request: Request, member: Member) -> Decision | None:
    """Try both in one rule, so that a join that loses to a refusal is retried as a request."""
    if member.terms and member.terms.held_for:
        return hold_back(undo, request, member.terms)
    params = member.terms.params if member.terms else None
    return request_undo(undo, request, member.seq, params) or join_plan(undo, request)
