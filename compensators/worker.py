"""The compensator worker, which rules on requested undos and calls their compensators."""

from collections.abc import AsyncIterator, Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import structlog

from amends.compensators.calls_in_flight import Call, Calls
from amends.compensators.key_usage import WatchedUndo
from amends.compensators.provider_worker import ProviderWorker
from amends.compensators.registry import CompensatorRegistry
from amends.compensators.scheduling.tool_queues import ToolQueue, ToolQueues
from amends.compensators.scheduling.undo_scheduler import UndoScheduler
from amends.compensators.status_poller import StatusPoller
from amends.domain.actions.action import Action, Key
from amends.domain.actions.related import RelatedActions
from amends.domain.catalog.model import Tool
from amends.domain.errors import Unavailable
from amends.domain.offsets import DECISIONS, FACT_TOPICS, Offsets
from amends.domain.review import corrections
from amends.domain.undo import attempts, retry_safety
from amends.domain.undo.attempts import Answer
from amends.domain.undo.compensation import Verb
from amends.domain.undo.decisions import PENDING, Attempt, Correction, Decision
from amends.domain.undo.duplicates import merge_duplicates
from amends.domain.undo.triage import record_ruling, rule_on
from amends.streams.state.views import StoredRelatedActions

log = structlog.get_logger()


@dataclass(frozen=True)
class UndoCall(Call):
    attempt: Attempt
    params: dict[str, Any]
    approved: bool
    needs_inspect: bool
    queue: ToolQueue

    def send(self, registry: CompensatorRegistry) -> AsyncIterator[Answer]:
        attempt = self.attempt
        fields = attempt.verb, attempt.key, attempt.number, self.action.as_dict(), self.params
        undo = WatchedUndo(*fields, watch=self.watch)
        return registry.attempt(self.action.tool, undo, self.approved, self.needs_inspect)

    def needs_key_read(self, tool: Tool) -> bool:
        return self.attempt.key_was_read is None and retry_safety.must_read_key(tool, tool.undo)

    def note_key_read(self, undo: Decision) -> Decision | None:
        return attempts.note_key_read(undo, self.attempt)


class _Runnable(NamedTuple):
    action: Action
    verb: Verb
    undo: Decision  # The decision that the ruling was based on.


@dataclass
class _View:
    scheduler: UndoScheduler
    tool_queues: ToolQueues
    poller: StatusPoller | None
    agent_offsets: int = 0  # The sum of the agents' topics' positions at the last check.
    first_seal: int | None = None  # The oldest incomplete plan's seal, as last seen.


@dataclass(eq=False, repr=False)
class CompensatorWorker(ProviderWorker):
    """Works from current states, not events, so retries, waits and deadlines survive a restart."""

    watch: bool = False  # Also poll accepted undos, and finished undos that may still bounce.
    undos_finished: int = 0  # How many undos this worker has seen end.
    _view: _View | None = field(init=False)
    _calls: Calls[UndoCall] = field(init=False)

    @property
    def idle(self) -> bool:
        view = self._view
        if view is None or not self._is_caught_up or self.has_calls_in_flight:
            return False
        parts = (view.scheduler, view.tool_queues, view.poller)
        return all(part is None or part.idle for part in parts)

    async def _has_work(self) -> bool:
        view, now, pipeline = self._view, self._clock(), self._pipeline
        if view is None or not (self._is_caught_up and view.tool_queues.idle):
            return True
        scheduler = view.scheduler
        if scheduler.is_due(now) or scheduler.awaits_a_plan or scheduler.is_sweep_due(now):
            return True
        if view.poller and view.poller.is_due(now):
            return True
        if scheduler.is_waiting:
            ends = await pipeline.log.ends()
            return _sum_agent_offsets(ends) > view.agent_offsets or ends[DECISIONS] > self.position
        return await pipeline.processor.has_decisions_after(self.position)

    def _load_view(self) -> _View:
        catalog, scheduler, poller = self._policy.catalog, UndoScheduler(), None
        if self.watch and any(tool.can_be_polled for tool in catalog.tools.values()):
            poller = StatusPoller(self._pipeline, catalog, self._calls, self._clock)
        view = _View(scheduler, ToolQueues(catalog, self._decisions.pauses), poller)
        self._schedule(view, self._all_unfinished())
        return view

    async def _record_answers(self, view: _View) -> None:
        answers = list(self._calls.answers)
        judge = partial(attempts.judge_attempt, patience=self._policy.patience, now=self._clock())
        tool = self._policy.catalog.tool
        await self._decisions.apply(
            (c.key, partial(judge, attempt=c.attempt, answer=reply, tool=tool(c.queue.tool)))
            for c, reply in answers
        )

        self._calls.drop_recorded(len(answers))
        for call, answer in answers:
            undo = self._undos[call.key]
            view.tool_queues.note_answer(call.queue, undo)
            view.scheduler.changed(call.key, unblocks=False)
            emit = log.warning if undo.state in ("failed", "unknown") else log.info
            emit("attempt ended", **call.key._asdict(), answer=answer.kind, state=undo.state)

    async def _start_due_work(self, view: _View) -> None:
        await self._queue_due_undos(view)
        await self._start_attempts(view)
        if view.poller:
            await view.poller.step(view.tool_queues.rates)
        if view.scheduler.is_due(self._clock()):
            self.wake()

    def _schedule(self, view: _View, changed: Iterable[Key]) -> None:
        for key in changed:
            undo = self._undos[key]
            if undo.run and undo.state == "none":
                continue  # The executor handles a proposal that nobody has asked to undo.
            is_pending = undo.state in PENDING
            view.scheduler.changed(key, unblocks=undo.state != "running", check=is_pending)
            self.undos_finished += undo.request is not None and not is_pending
            if undo.run:  # An undo may be waiting for a proposed refund that was just withdrawn.
                view.scheduler.reports_arrived()
            if view.poller:
                view.poller.watch([key])

    async def _queue_due_undos(self, view: _View) -> None:
        scheduler, state = view.scheduler, self._state
        if scheduler.is_waiting or scheduler.awaits_a_plan:
            await self._pipeline.processor.reach(await self._pipeline.log.ends())
        else:
            await self._decisions.follow()
        if scheduler.awaits_a_plan:
            await self._pipeline.decider.step()
            if view.first_seal != (first_seal := state.first_seal()):
                view.first_seal = first_seal
                scheduler.plan_requested()
        self._schedule(view, self._newly_decided())
        if view.agent_offsets != (offsets := _sum_agent_offsets(state.progress.offsets)):
            view.agent_offsets = offsets
            scheduler.reports_arrived()
        if not self.has_calls_in_flight and view.tool_queues.idle:
            scheduler.sweep(self._clock())

        _, runnable = await self._rule_on(view, scheduler.take_due(self._clock()))
        for action, _, undo in runnable:
            view.tool_queues.add(action, undo)

    async def _start_attempts(self, view: _View) -> None:
        leases_seen = self._decisions.leases_seen
        busy_queues = (call.queue for call in self._calls.in_flight.values())
        # These undos may have been queued for a long time, so rule on them again.
        related, runnable = await self._rule_on(
            view, list(view.tool_queues.take_startable(busy_queues, self._clock()))
        )
        leases: dict[Key, Decision] = {}
        corrections_leased: set[Correction | None] = set()
        for action, verb, undo in runnable:
            duplicates, tool = related.duplicates(action), self._policy.catalog.tool(action.tool)
            sends = corrections.correction_of(action, tool, undo) if verb == "compensate" else None
            duplicate_is_running = any(
                duplicate.key in leases or duplicate.key in self._calls.in_flight
                for duplicate in duplicates
            )
            if (
                duplicate_is_running
                or (sends and sends in corrections_leased)
                or self._decisions.pauses.is_paused(undo)
            ):
                view.scheduler.changed(action.key, unblocks=False)
                continue
            corrections_leased.add(sends)
            round_ = max((self._undos[duplicate.key].round for duplicate in duplicates), default=1)
            leases[action.key] = attempts.start(
                undo, related.most_advanced(action), verb, tool, self._clock(), round_, sends
            )

        before = {item.action.key: item.undo for item in runnable}
        latest = related
        counted = await self._decisions.append(list(leases.values()))
        try:
            # Another worker's lease may be for a duplicate that has only just arrived.
            if counted and self._decisions.leases_seen > leases_seen + len(counted):
                await self._pipeline.processor.reach_all_acknowledged()
                latest = self._related()
        except Unavailable:  # Withdraw the leases, or each undo would be in doubt without a call.
            why, now = "the latest events could not be read before the call", self._clock()
            await self._decisions.append(
                [attempts.release_lease(lease, before[lease.key], why, now) for lease in counted]
            )
            raise
        withdrawn = [self._launch(lease, before[lease.key], related, latest) for lease in counted]
        await self._decisions.append([decision for decision in withdrawn if decision])

    def _launch(
        self, lease: Decision, before: Decision, related: RelatedActions, latest: RelatedActions
    ) -> Decision | None:
        """Start the call after the last checks, or return the decision that withdraws the lease."""
        action, undo = related.actions[lease.key], self._undos[lease.key]
        duplicates = latest.duplicates(latest.actions[lease.key])
        if not lease.attempt or undo.state != "running" or undo.attempt != lease.attempt:
            return None  # The undo was settled while the lease was being read back.
        if any(
            attempts.is_handled_by_duplicate(self._undos[duplicate.key], action)
            for duplicate in duplicates
        ):
            return attempts.yield_to_duplicate(undo, before, self._clock())
        if other := corrections.other_sender(
            lease.attempt.correction, action, related, self._undos
        ):
            why = f"the same correction is being sent for {other.action_id}"
            return attempts.release_lease(undo, before, why, self._clock())
        if self._decisions.pauses.is_paused(before):
            return attempts.release_lease(
                undo, before, "it was paused before the call", self._clock()
            )

        subject, tool = related.most_advanced(action), self._policy.catalog.tool(action.tool)
        params = corrections.params_to_send(
            subject, tool, undo, lease.attempt.verb, related.opted_out
        )
        approved, queue = undo.approval is not None, ToolQueue.of(action, before)
        effect = [before, *(self._undos[duplicate.key] for duplicate in duplicates)]
        needs_inspect = retry_safety.needs_inspect(action, effect, tool, lease.at)
        attempt, ends = lease.attempt, attempts.due_at(lease.attempt)
        call = UndoCall(lease.key, subject, ends, attempt, params, approved, needs_inspect, queue)
        self._calls.launch(call)
        return None

    async def _rule_on(
        self, view: _View, keys: Collection[Key]
    ) -> tuple[RelatedActions, list[_Runnable]]:
        """Settle or postpone each undo that cannot run now, and return the others."""
        scheduler = view.scheduler
        keys = [key for key in keys if self._is_due(view, self._undos[key])]
        if not keys:
            return RelatedActions([]), []
        await self._pipeline.decider.catch_up()  # Never undo on stale facts.

        related, first_seal = self._related(), self._state.first_seal()
        now, decisions, runnable, blocked = self._clock(), [], [], []
        to_rule_on = []
        for undo in (self._undos[key] for key in keys):
            if not self._is_due(view, undo):  # Catching up may have changed the undo.
                continue
            if _plan_is_incomplete(undo, first_seal):
                view.first_seal = view.first_seal if scheduler.awaits_a_plan else first_seal
                scheduler.await_plan(undo.key)
            elif undo.state == "running" and undo.attempt and not undo.attempt.is_between_calls:
                action, patience = related.actions.get(undo.key), self._policy.patience
                tool = self._policy.catalog.tool(action.tool if action else None)
                decisions.append(attempts.judge_overdue(undo, undo.attempt, tool, patience, now))
            else:
                to_rule_on.append(undo.key)

        for key, ruling in rule_on(to_rule_on, related, self._undos, self._policy, now).items():
            action, undo = related.actions.get(key), self._undos[key]
            if action and ruling.waits_for:
                firm = (
                    {duplicate.key for duplicate in related.duplicates(action)}
                    if ruling.calls_provider
                    else ruling.waits_for
                )
                if scheduler.block(action, ruling.waits_for, firm):
                    blocked.append(key)
                    others = (self._undos[other] for other in sorted(ruling.waits_for))
                    decisions.append(attempts.stop_if_blocked(undo, others, firm, now))
                    continue
            if action and ruling.verb:
                undo = merge_duplicates(action, undo, related, self._undos)
                runnable.append(_Runnable(action, ruling.verb, undo))
            elif ruling.step == "wait" and undo.request:
                scheduler.await_report(key, undo.request.at + self._policy.patience)
            else:
                decisions.append(record_ruling(undo, ruling, action, now))
        scheduler.break_cycles(blocked)
        await self._decisions.append([decision for decision in decisions if decision])
        return related, sorted(runnable, key=lambda item: item.action.order)

    def _related(self) -> RelatedActions:
        return StoredRelatedActions(self._state, self._policy.catalog)

    def _is_due(self, view: _View, undo: Decision) -> bool:
        """Whether the undo needs a ruling now. If it will need one later, set an alarm."""
        if undo.state not in PENDING or undo.key in self._calls.in_flight:
            return False
        if undo.state == "requested" or not undo.attempt:
            return True
        if self._clock() >= (due := attempts.due_at(undo.attempt)):
            return True
        view.scheduler.sleep(undo.key, due, is_short=undo.attempt.phase in ("calling", "pausing"))
        return False


def _plan_is_incomplete(undo: Decision, first_seal: int | None) -> bool:
    """No undo of a plan is ruled on until the decider has requested all of the plan's undos."""
    seal = undo.request.seal_offset if undo.request else None
    return seal is not None and first_seal is not None and seal >= first_seal


def _sum_agent_offsets(offsets: Offsets) -> int:
    return sum(at for partition, at in offsets.items() if partition.topic in FACT_TOPICS)
