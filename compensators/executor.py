"""The executor, which runs each proposed action once, when it is due."""

from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterable
from dataclasses import dataclass, field
from functools import partial

import structlog

from amends.compensators.calls_in_flight import Call, Calls
from amends.compensators.key_usage import WatchedUndo
from amends.compensators.provider_worker import ProviderWorker
from amends.compensators.registry import CompensatorRegistry
from amends.compensators.scheduling.proposal_scheduler import ProposalScheduler
from amends.compensators.scheduling.rate_limits import RateLimiter
from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.catalog.model import Tool
from amends.domain.gate.write_checks import why_stopped
from amends.domain.offsets import Topic
from amends.domain.proposals import executions
from amends.domain.undo import retry_safety
from amends.domain.undo.attempts import Answer
from amends.domain.undo.decisions import Decision, Run, Undos
from amends.domain.undo.rulings import Policy
from amends.domain.values import exact_json
from amends.streams.log.protocol import batched
from amends.streams.state.views import StoredRelatedActions

log = structlog.get_logger()


@dataclass(frozen=True)
class ProposalCall(Call):
    run: Run  # As recorded in the lease.

    def send(self, registry: CompensatorRegistry) -> AsyncIterator[Answer]:
        params = exact_json.loads(self.run.params) if self.run.params else {}
        fields = "execute", self.run.key or "", self.run.number, self.action.as_dict(), params
        return registry.execute(self.action.tool, WatchedUndo(*fields, watch=self.watch))

    def needs_key_read(self, tool: Tool) -> bool:
        return self.run.key_was_read is None and retry_safety.must_read_key(tool, tool.run)

    def note_key_read(self, undo: Decision) -> Decision | None:
        return executions.note_key_read(undo, self.run)


@dataclass(eq=False, repr=False)
class Executor(ProviderWorker):
    only: Collection[Key] | None = None  # The proposals to execute, or None for all.
    _view: ProposalScheduler | None = field(init=False)
    _calls: Calls[ProposalCall] = field(init=False)

    @property
    def idle(self) -> bool:
        is_quiet = self._view is not None and self._is_caught_up and self._view.idle
        return is_quiet and not self.has_calls_in_flight

    def use_catalog(self, registry: CompensatorRegistry, policy: Policy) -> None:
        super().use_catalog(registry, policy)
        self._rates = RateLimiter(policy.catalog)

    async def _has_work(self) -> bool:
        scheduler, pipeline, now = self._view, self._pipeline, self._clock()
        if scheduler is None or await pipeline.processor.has_decisions_after(self.position):
            return True
        if not scheduler.has_candidates(now):
            return False
        return scheduler.is_due((await pipeline.gate.controls_log.current()).rules, now)

    def _load_view(self) -> ProposalScheduler:
        scheduler = ProposalScheduler(self._undos, self._rates)
        self._schedule(scheduler, self._all_unfinished())
        return scheduler

    async def _record_answers(self, scheduler: ProposalScheduler) -> None:
        """Append each commit before its decision, so no crash leaves an executed action `held`."""
        answers, catalog = list(self._calls.answers), self._policy.catalog
        done = ((call.action, answer) for call, answer in answers if answer.kind == "done")
        for values in batched(executions.commit_event(*success, catalog) for success in done):
            await self._pipeline.log.append(Topic.ACTIONS, values)
        judge = partial(executions.judge_attempt, policy=self._policy, now=self._clock())
        await self._decisions.apply(
            (call.key, partial(judge, leased=call.run, answer=reply)) for call, reply in answers
        )

        self._calls.drop_recorded(len(answers))
        for call, answer in answers:
            self._schedule(scheduler, [call.key])
            if answer.kind == "busy":
                self._rates.pause(call.action.tool, self._clock() + bounds.BUSY_PAUSE)
            emit = log.warning if answer.kind in ("failed", "unknown") else log.info
            emit("run ended", **call.key._asdict(), answer=answer.kind)

    def _schedule(self, scheduler: ProposalScheduler, changed: Iterable[Key]) -> None:
        for key in changed:
            scheduler.changed(key)
            if self._undos[key].run and (self.only is None or key in self.only):
                scheduler.schedule(self._undos[key])

    async def _start_due_work(self, scheduler: ProposalScheduler) -> None:
        await self._decisions.follow()
        self._schedule(scheduler, self._newly_decided())
        controls_log = self._pipeline.gate.controls_log
        if not scheduler.has_candidates(self._clock()):
            return
        in_flight = Counter(call.action.tool for call in self._calls.in_flight.values())
        keys = scheduler.take_due((await controls_log.current()).rules, in_flight, self._clock())
        if not (keys := [key for key in keys if key not in self._calls.in_flight]):
            return
        await self._pipeline.decider.catch_up(with_plans=True)  # A verdict may withdraw a proposal.
        rules, now = (await controls_log.current()).rules, self._clock()
        related = StoredRelatedActions(self._state, self._policy.catalog)

        decided = Undos(beneath=self._undos)  # Each proposal sees the earlier leases.
        for undo in (self._undos[key] for key in keys):
            due, run, action = executions.due_at(undo), undo.run, related.actions[undo.key]
            if not (run and due and due <= now):
                scheduler.schedule(undo)
            elif decision := executions.decide_without_running(
                run, action, related, decided, self._policy, now
            ):
                decided[undo.key] = decision
            elif why_stopped(run.origin, rules):
                scheduler.schedule(undo)
            elif others := executions.blockers_of(action, related, decided):
                scheduler.wait_for(others, undo.key, now + bounds.DEPENDENCY_PAUSE)
            else:
                tool = self._policy.catalog.tool(action.tool)
                decided[undo.key] = executions.start(undo, run, action, tool, now)
        for decision in await self._decisions.append(list(decided.values())):
            if decision.event == "started" and decision.run:
                action, ends = related.actions[decision.key], executions.due_at(decision)
                self._calls.launch(ProposalCall(action.key, action, ends, decision.run))
