"""The executor: carries out proposed actions when their time has come, each once."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NamedTuple

import structlog

from amends.compensators.key_usage import KeyWatch, WatchedUndo
from amends.compensators.provider_worker import Caller
from amends.compensators.registry import CompensatorRegistry
from amends.compensators.scheduling.proposal_scheduler import ProposalScheduler
from amends.compensators.scheduling.rate_limits import Rates
from amends.domain import bounds
from amends.domain.actions.action import Action, Key
from amends.domain.gate.write_checks import stopped
from amends.domain.offsets import Topic
from amends.domain.proposals import executions
from amends.domain.undo import retry_safety
from amends.domain.undo.attempts import Answer
from amends.domain.undo.decisions import Decision, Run, Undos
from amends.domain.undo.rulings import Policy
from amends.domain.values import exact_json
from amends.streams.log.protocol import batched
from amends.streams.pipeline import Pipeline
from amends.streams.state.views import StoredRelatedActions

log = structlog.get_logger()


class _Call(NamedTuple):
    action: Action
    run: Run  # As it was claimed.
    watch: KeyWatch


class Executor(Caller):
    """It calls only after reading back that its claim counts. `only` keeps it to some proposals."""

    def __init__(
        self,
        pipeline: Pipeline,
        registry: CompensatorRegistry,
        policy: Policy,
        clock: Callable[[], datetime],
        only: Collection[Key] | None = None,
    ) -> None:
        super().__init__(pipeline)
        self._registry, self._policy, self._clock = registry, policy, clock
        self._only, self._rates = only, Rates(policy.catalog)
        self._view: ProposalScheduler | None = None
        self._live: dict[Key, _Call] = {}  # Until their answer is recorded.
        self._answers: list[tuple[_Call, Answer]] = []

    @property
    def idle(self) -> bool:
        is_quiet = self._view is not None and self._has_seen_all and self._view.idle
        return is_quiet and not self.has_calls_out

    @property
    def has_calls_out(self) -> bool:
        return bool(self._live or self._answers)

    def use(self, registry: CompensatorRegistry, policy: Policy) -> None:
        self._registry, self._policy, self._view = registry, policy, None
        self._rates = Rates(policy.catalog)

    async def step(self, *, start: bool = True) -> None:
        if not (self._answers or self._keys_to_note() or (start and await self._has_work())):
            return
        try:
            async with self._pipeline.processor.turn():
                scheduler = self._view = self._view or await self._load()
                await self._record(scheduler)
                await self._note_keys()
                if start:
                    await self._decisions.follow()
                    self._note(scheduler, self._changed())
                    await self._start(scheduler)
                    if not self._has_seen_all:
                        self.wake()
        except BaseException:
            self._view = None
            raise

    async def _has_work(self) -> bool:
        """It asks only the log, so that an idle executor leaves a shared store to others."""
        scheduler, pipeline, now = self._view, self._pipeline, self._clock()
        if scheduler is None or await pipeline.processor.has_decisions_after(self.followed):
            return True
        if not scheduler.needs_rules(now):
            return False
        return scheduler.is_due((await pipeline.gate.controls_log.now()).rules, now)

    async def _load(self) -> ProposalScheduler:
        await self._decisions.follow()
        scheduler = ProposalScheduler(self._undos, self._rates)
        self._note(scheduler, self._unfinished())
        return scheduler

    async def _record(self, scheduler: ProposalScheduler) -> None:
        """The commit goes first, so that no crash leaves a run done and its action held."""
        answers, catalog = list(self._answers), self._policy.catalog
        done = (
            executions.report(c.action, said, catalog) for c, said in answers if said.kind == "done"
        )
        for values in batched(done):
            await self._pipeline.log.append(Topic.ACTIONS, values)
        judge = partial(executions.judge, policy=self._policy, now=self._clock())
        await self._decisions.apply(
            (call.action.key, partial(judge, claimed=call.run, answer=said))
            for call, said in answers
        )

        del self._answers[: len(answers)]  # Only now, so that a fault above loses none.
        for call, answer in answers:
            if self._live.get(key := call.action.key) is call:
                del self._live[key]
            self._note(scheduler, [key])
            if answer.kind == "busy":
                self._rates.pause(call.action.tool, self._clock() + bounds.BUSY_PAUSE)
            say = log.warning if answer.kind in ("failed", "unknown") else log.info
            say("run ended", **key._asdict(), answer=answer.kind)

    def _keys_to_note(self) -> list[_Call]:
        """The calls that are out and have read their key, where a repeat would depend on that."""
        answered = {call.action.key for call, _ in self._answers}
        return [
            call
            for key, call in self._live.items()
            if call.watch.is_news and call.run.key_was_read is None and key not in answered
            if retry_safety.must_read_key(
                tool := self._policy.catalog.tool(call.action.tool), tool.run
            )
        ]

    async def _note_keys(self) -> None:
        calls = self._keys_to_note()
        await self._decisions.apply(
            (call.action.key, partial(executions.note_key_read, claimed=call.run)) for call in calls
        )
        for call in calls:
            call.watch.is_on_record = True

    def _note(self, scheduler: ProposalScheduler, changed: Iterable[Key]) -> None:
        for key in changed:
            scheduler.changed(key)
            if self._undos[key].run and (self._only is None or key in self._only):
                scheduler.note(self._undos[key])

    async def _start(self, scheduler: ProposalScheduler) -> None:
        controls_log = self._pipeline.gate.controls_log
        if not scheduler.needs_rules(self._clock()):
            return
        out = Counter(call.action.tool for call in self._live.values())
        keys = scheduler.take((await controls_log.now()).rules, out, self._clock())
        if not (keys := [key for key in keys if key not in self._live]):
            return
        await self._pipeline.decider.catch_up(with_plans=True)  # A verdict may withdraw one.
        rules, now = (await controls_log.now()).rules, self._clock()
        related = StoredRelatedActions(self._state, self._policy.catalog)

        decided = Undos(beneath=self._undos)  # Each sees the claims before it.
        for undo in (self._undos[key] for key in keys):
            due, run, action = executions.due(undo), undo.run, related.actions[undo.key]
            if not (run and due and due <= now):
                scheduler.note(undo)
            elif decision := executions.instead(run, action, related, decided, self._policy, now):
                decided[undo.key] = decision
            elif stopped(run.origin, rules):
                scheduler.note(undo)
            elif others := executions.awaited(action, related, decided):
                scheduler.wait_for(others, undo.key, now + bounds.AWAITED_PAUSE)
            else:
                tool = self._policy.catalog.tool(action.tool)
                decided[undo.key] = executions.start(undo, run, action, tool, now)
        for decision in await self._decisions.append(list(decided.values())):
            self._launch(decision, related.actions[decision.key])

    def _launch(self, decision: Decision, action: Action) -> None:
        if decision.event == "started" and decision.run:
            call = self._live[action.key] = _Call(action, decision.run, KeyWatch())
            self._tasks.start(self._make(call, executions.due(decision)))

    async def _make(self, call: _Call, lease: datetime | None) -> None:
        action, run, watch = call
        if lease and self._clock() >= lease:
            # This process stood still, and another may have taken over.
            self._answer(call, Answer("failed", "the executor was too late to make the call"))
            return
        params = exact_json.loads(run.params) if run.params else {}
        fields = "execute", run.key or "", run.number, action.as_dict(), params
        async for answer in self._registry.execute(action.tool, WatchedUndo(*fields, watch=watch)):
            self._answer(call, replace(answer, read_key=watch.was_read))

    def _answer(self, call: _Call, answer: Answer) -> None:
        self._answers.append((call, answer))
        self.wake()
