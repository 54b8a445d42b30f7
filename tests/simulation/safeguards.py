"""A way to switch off each safeguard of the product. The auditor must notice each one's absence."""

from datetime import timedelta
from types import SimpleNamespace

from amends.compensators import calls_in_flight, executor, worker
from amends.domain.incidents.pauses import Pauses, is_breaker_failure
from amends.domain.undo import attempts, objections, triage
from amends.domain.undo.decisions import CLOSED, Decision, Request
from amends.domain.undo.entries import PlanChunk, PlanSeal, encode_entry
from amends.projections.sinks.positions import Positions
from amends.streams import decision_log, pipeline, refill
from amends.streams.decider import Decider
from amends.streams.decision_log import DecisionLog, Writer
from amends.streams.pipeline import Pipeline
from amends.streams.processor import Processor
from amends.streams.rules import closed_undos, orphans, requests
from amends.streams.state import calls as call_records
from amends.streams.state import index, updates
from amends.streams.state.state import Queue, State
from simulation.seams import replaced
from simulation.world import START

SAFEGUARDS = {}


def switches_off(owner, name):
    """Register a function that replaces `owner.name`, and gets the real one as its first argument.

    The function's name, with dashes, is the safeguard's name and its key in witnesses.json.
    """

    def register(broken):
        def switch():
            real = getattr(owner, name)
            return replaced(owner, name, lambda *given, **named: broken(real, *given, **named))

        SAFEGUARDS[broken.__name__.replace("_", "-")] = switch
        return broken

    return register


def does_nothing(owner, name, safeguard, answer=None):
    """Register a safeguard that is switched off by making `owner.name` only return `answer`."""
    SAFEGUARDS[safeguard] = lambda: replaced(owner, name, lambda *given, **named: answer)


# Ordering by the log


@switches_off(DecisionLog, "append")
async def read_back(real, log, decisions):
    await real(log, decisions)
    return list(decisions)


@switches_off(updates, "_entries")
def first_per_seq(real, records):
    for record, entry in real(records):
        yield (
            record,
            entry.replace(seq=_WinsTies(entry.seq)) if isinstance(entry, Decision) else entry,
        )


class _WinsTies(int):
    __gt__ = int.__ge__


@switches_off(Positions, "store")
async def position_after_rows(real, positions, role, offsets, after=(), *more):
    await real(positions, role, offsets, (), *more)
    await positions._database.insert(*after)


# Provider calls


@switches_off(attempts, "start")
def stable_key(real, *arguments):
    lease = real(*arguments)
    return lease.replace(attempt=lease.attempt.replace(key=f"{lease.seq}-{lease.attempt.key}"))


@switches_off(attempts, "idempotency_key")
def new_key_after_a_bounce(real, action, verb, round_):
    return real(action, verb, 1)


@switches_off(attempts, "judge_attempt")
def doubt_is_unknown(real, undo, attempt, answer, *more, **named):
    sure = attempts.Answer("failed") if answer.kind == "unknown" else answer
    return real(undo, attempt, sure, *more, **named)


@switches_off(triage, "_check_earlier_attempts")
def no_keyless_call_in_doubt(real, action, tool, *more):
    return real(action, tool.model_copy(update={"idempotent": True}), *more)


@switches_off(calls_in_flight.Calls, "_make")
async def lateness_check(real, made, call):
    await real(_with_a_stopped_clock(made) if isinstance(call, worker.UndoCall) else made, call)


@switches_off(calls_in_flight.Calls, "_make")
async def executors_lateness_check(real, made, call):
    is_proposal = isinstance(call, executor.ProposalCall)
    await real(_with_a_stopped_clock(made) if is_proposal else made, call)


does_nothing(attempts, "is_handled_by_duplicate", "duplicate-check-at-launch", False)


@switches_off(worker.CompensatorWorker, "_launch")
def look_for_new_duplicates(real, launcher, lease, before, related, latest):
    return real(launcher, lease, before, related, related)


@switches_off(worker.CompensatorWorker, "_launch")
def pause_check_at_launch(real, *arguments):
    with replaced(Pauses, "is_paused", lambda pauses, undo: False):
        return real(*arguments)


does_nothing(attempts, "judge_overdue", "lost-attempts-time-out")
does_nothing(attempts, "stop_if_blocked", "blocked-attempts-stop")


def _with_a_stopped_clock(made):
    long_ago = made._clock() - timedelta(days=1)
    return SimpleNamespace(_clock=lambda: long_ago, registry=made.registry, _answer=made._answer)


# Freshness


@switches_off(Processor, "reach_all_acknowledged")
async def barrier(real, processor):
    pass


@switches_off(Processor, "reach_all_acknowledged")
async def barrier_waits_for_transactions(real, processor):
    await processor.reach(await processor.log.ends())


@switches_off(Decider, "catch_up")
async def rules_before_calls(real, decider, with_plans=False):
    await decider.processor.reach_all_acknowledged()


@switches_off(Pipeline, "catch_up")
async def answers_wait_for_transactions(real, behind, *given, **named):
    ends = await behind.log.ends()
    await behind.reach(ends, pipeline.STREAM_ROLES)


does_nothing(Pipeline, "behind", "answers-say-their-lag", 0)


# Requests and verdicts


@switches_off(requests, "apply_verdict")
def verdicts_seq_check(real, undo, request, member):
    is_applied = undo.request and (undo.request.seal_offset or -1) >= request.seal_offset
    return None if is_applied else real(undo, request, member._replace(seq=undo.seq))


@switches_off(updates, "_entries")
def seal(real, records):
    """Treat each chunk as a sealed plan of its own, which asks for an undo."""
    for record, entry in real(records):
        if isinstance(entry, PlanChunk):
            yield record, entry
            request = Request(id=entry.plan_id, at=START, person=True)
            entry = PlanSeal(plan_id=request.id, request=request, selection={}, expected=0)
            record = record._replace(offset=record.offset + 1, value=encode_entry(entry))
        yield record, entry


does_nothing(worker, "_plan_is_incomplete", "whole-plans", False)


@switches_off(requests, "request_undo")
def a_request_counts_once(real, undo, *more, **named):
    return real(undo.replace(state="none") if undo.state == "failed" else undo, *more, **named)


@switches_off(requests, "apply_report")
def a_report_counts_once(real, undo, **named):
    return real(undo.replace(heard=()), **named)


@switches_off(requests, "join_plan")
def a_plan_joins_closed_undos(real, undo, plan):
    return None if undo.state in CLOSED else real(undo, plan)


@switches_off(objections, "_objections_to_effect")
def said_undone_goes_to_a_person(real, *arguments):
    return (ruling for ruling in real(*arguments) if ruling.reason != "said_undone")


does_nothing(closed_undos, "reopen", "reopen")


# Bounces


@switches_off(requests, "apply_report")
def dead_refs(real, undo, **named):
    return real(undo.replace(dead_refs=()), **named)


@switches_off(requests, "_rules_for_message")
def a_bounce_reaches_duplicates(real, message, *more):
    return (rule for rule in real(message, *more) if message.action_id in (None, rule[0].action_id))


does_nothing(requests, "_messages_to_reapply", "a-bounce-reaches-late-duplicates", ())


# Duplicates and orphans


does_nothing(closed_undos, "rules_for_duplicates", "closing-duplicates", ())
does_nothing(index, "watch_keys", "closing-late-duplicates", [])
does_nothing(orphans._Family, "add_descendants", "orphans-of-a-late-undo")
does_nothing(orphans._Family, "add_ancestors", "orphans-that-come-late")
does_nothing(call_records, "actions_from", "causes-that-come-late", ())


# The store


@switches_off(Decider, "_decide")
async def tasks_stay_until_done(real, decider, tasks, writer):
    if writer.is_active:
        state = decider.processor.state
        state.finish(Queue.RULES, state.head(Queue.RULES) + len(tasks))
    await real(decider, tasks, writer)


@switches_off(Writer, "apply")
async def standby_keeps_its_tasks(real, writer, rules):
    if writer.is_active:
        await real(writer, rules)


@switches_off(State, "position")
def position_after_tasks(real, state, rows_head):
    return dict(state.progress.offsets)


@switches_off(Processor, "receive_facts")
async def gaps_in_facts_are_read(real, processor, facts):
    async with processor.open_state():
        processor._apply(facts)


@switches_off(refill, "_fill")
async def refill_from_the_database(real, processor, database, positions, starts):
    processor.state.progress.is_filled = True
    processor.state.commit({}, (), (), {}, starts)


@switches_off(decision_log, "apply_decisions")
def lost_failures_trip_no_breaker(real, state, batch):
    for record, entry in updates._entries(batch.records):
        if isinstance(entry, Decision) and is_breaker_failure(entry):
            state.write({index.PAUSES + index.by_offset(record.offset): record.value})
    return real(state, batch)
