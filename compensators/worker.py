"""The compensator worker. It calls only after reading back that its `started` counts."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import NamedTuple

import structlog

from amends.compensators.agenda import Agenda, Lane
from amends.compensators.scenes import Scenes
from amends.compensators.toolbox import Toolbox
from amends.ledger import attempts, limits
from amends.ledger.actions import Action, Key
from amends.ledger.attempts import Answer
from amends.ledger.compensation import Undo, Verb
from amends.ledger.decisions import PENDING, Attempt, Decision
from amends.ledger.scene import Scene
from amends.ledger.triage import Policy, close_twin, rule_on, settle
from amends.projections import undos
from amends.streams.journal import Journal, Rule
from amends.streams.pipeline import Pipeline

log = structlog.get_logger()


@dataclass(frozen=True)
class _Call:
    key: Key
    action: Action  # Its own, or a twin that has gone further.
    twins: Sequence[Action]
    attempt: Attempt
    lane: Lane


class _Runnable(NamedTuple):
    action: Action
    verb: Verb
    undo: Decision  # As it stood when it was ruled on.


@dataclass(frozen=True)
class _View:
    """What the worker has read and worked out. After a fault it is dropped and read again."""

    journal: Journal
    agenda: Agenda
    scenes: Scenes


class Worker:
    """Looks at states, not at events, so retries, waits and deadlines survive a restart."""

    def __init__(
        self,
        pipeline: Pipeline,
        toolbox: Toolbox,
        policy: Policy,
        clock: Callable[[], datetime],
    ) -> None:
        self._pipeline, self._toolbox, self._policy, self._clock = pipeline, toolbox, policy, clock
        self._view: _View | None = None
        self._live: dict[Key, _Call] = {}
        self._answers: list[tuple[_Call, Answer]] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._news = asyncio.Event()

    @property
    def idle(self) -> bool:
        """Whether nothing more can happen without a person, a report or a provider's word."""
        view = self._view
        if view is None or view.journal.changed:
            return False
        return view.agenda.idle and not (self._live or self._answers)

    def undo_of(self, key: Key) -> Decision | None:
        return self._view.journal.undos.get(key) if self._view else None

    def wake(self) -> None:
        self._news.set()

    async def rest(self, seconds: float) -> None:
        """Wait for an answer or a wake-up, at most this long."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._news.wait(), seconds)
        self._news.clear()

    async def step(self, *, start: bool = True) -> None:
        """Record the answers that have come and, with `start`, begin what is due."""
        if not (start or self._answers):
            return
        try:
            view = self._view = self._view or await self._load()
            await self._record(view)
            if start:
                await self._look(view)
                await self._start(view)
                if view.journal.changed:
                    self.wake()
        except BaseException:
            self._view = None
            raise
        if len(view.journal) > limits.STATES_CACHED and self.idle:
            self._view = None

    async def finish(self) -> None:
        """Start nothing more, and record the answers of the calls that are out."""
        try:
            while self._live or self._answers:
                await self.step(start=False)
                await self.rest(0.05)
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _load(self) -> _View:
        journal = await self._pipeline.journal()
        journal.changed.update(await undos.in_states(self._pipeline.database, PENDING))
        return _View(journal, Agenda(self._policy.catalog), Scenes(self._pipeline, journal))

    async def _record(self, view: _View) -> None:
        answers, now = list(self._answers), self._clock()
        rules: list[tuple[Key, Rule]] = []
        for call, answer in answers:
            judge = partial(
                attempts.judge_attempt,
                attempt=call.attempt,
                answer=answer,
                tool=self._policy.catalog.tool(call.action.tool),
                patience=self._policy.patience,
                now=now,
            )
            rules.append((call.key, judge))
        await view.journal.apply(rules)
        await view.journal.apply(
            (twin.key, partial(close_twin, twin=twin, by=view.journal.undos[call.key]))
            for call, _ in answers
            for twin in call.twins
        )

        del self._answers[: len(answers)]  # Only now, so that a fault above loses none.
        for call, answer in answers:
            key, undo = call.key, view.journal.undos[call.key]
            if self._live.get(key) is call:
                del self._live[key]
            view.agenda.answered(call.lane)
            view.agenda.changed(key)
            say = log.warning if undo.state in ("failed", "unknown") else log.info
            say("attempt ended", **key._asdict(), answer=answer.kind, state=undo.state)

    async def _look(self, view: _View) -> None:
        journal, agenda = view.journal, view.agenda
        await journal.follow()
        changed, journal.changed = journal.changed, set()
        for key in changed:
            agenda.changed(key)
        if await view.scenes.reports_arrived():
            agenda.reports_arrived()

        keys = agenda.to_look_at(self._clock())
        await journal.load(keys)
        _, runnable = await self._assess(view, keys)
        for action, _, undo in runnable:
            agenda.queue(action, Lane.of(action, undo))

    async def _start(self, view: _View) -> None:
        journal, lanes = view.journal, [call.lane for call in self._live.values()]
        # They may have stood in the queue for long, so each is asked about again.
        scene, runnable = await self._assess(view, list(view.agenda.to_start(lanes, self._clock())))
        claims: dict[Key, Decision] = {}
        for action, verb, undo in runnable:
            if any(twin.key in claims for twin in scene.twins(action)):
                view.agenda.changed(action.key)
                continue
            tool = self._policy.catalog.tool(action.tool)
            claims[action.key] = attempts.start(
                undo, scene.furthest(action), verb, tool, self._clock()
            )

        yielded = []
        for claim in await journal.append(list(claims.values())):
            if claim.state != "running" or not claim.attempt:
                continue
            action, undo = scene.actions[claim.key], journal.undos[claim.key]
            twins = scene.twins(action)
            if undo.state != "running" or undo.attempt != claim.attempt:
                continue  # It was settled while we read back.
            if any(attempts.taken(journal.undos[twin.key], action) for twin in twins):
                # Another worker claimed the same effect at the same time, under another id.
                yielded.append(attempts.stand_back(undo, self._clock()))
            else:
                self._launch(
                    _Call(
                        claim.key,
                        scene.furthest(action),
                        twins,
                        claim.attempt,
                        Lane.of(action, claim),
                    )
                )
        await journal.append(yielded)

    async def _assess(self, view: _View, keys: Collection[Key]) -> tuple[Scene, list[_Runnable]]:
        """Settle or put aside each undo that cannot run now, and return the rest."""
        journal, agenda = view.journal, view.agenda
        keys = [key for key in keys if self._is_due(view, journal.undos[key])]
        if not keys:
            return Scene([]), []
        scene = await view.scenes.fresh(keys)

        now, decisions, runnable, blocked = self._clock(), [], [], False
        keys = [key for key in keys if self._is_due(view, journal.undos[key])]  # The log has moved.
        for key, ruling in rule_on(keys, scene, journal.undos, self._policy, now).items():
            action, undo = scene.actions.get(key), journal.undos[key]
            if undo.state == "running" and undo.attempt and undo.attempt.phase != "pausing":
                tool = self._policy.catalog.tool(action.tool if action else None)
                decisions.append(
                    attempts.overdue(undo, undo.attempt, tool, self._policy.patience, now)
                )
            elif ruling.step == "wait" and undo.request:
                agenda.await_report(key, undo.request.at + self._policy.patience)
            elif not (action and ruling.runs):
                decisions.append(settle(undo, ruling, action, now))
            elif agenda.block(action, ruling.after, {twin.key for twin in scene.twins(action)}):
                blocked = True
            else:
                verb: Verb = "cancel" if ruling.step == "cancel" else "reverse"
                runnable.append(_Runnable(action, verb, undo))
        if blocked:
            agenda.break_cycles()
        await journal.append([decision for decision in decisions if decision])
        return scene, sorted(runnable, key=lambda each: each.action.order)

    def _is_due(self, view: _View, undo: Decision) -> bool:
        """If it is not due yet, set an alarm for when it is."""
        if undo.state not in PENDING or undo.key in self._live:
            return False
        if undo.state == "requested" or not undo.attempt:
            return True
        if self._clock() >= (due := attempts.due(undo.attempt)):
            return True
        view.agenda.sleep(undo.key, due, worth_waiting=undo.attempt.phase != "accepted")
        return False

    def _launch(self, call: _Call) -> None:
        self._live[call.key] = call
        task = asyncio.create_task(self._make(call))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _make(self, call: _Call) -> None:
        action, attempt = call.action, call.attempt
        if self._clock() >= attempts.due(attempt):
            # This process stood still, and another may have taken over.
            self._answer(call, Answer("failed", "the worker was too late to make the call"))
            return
        params = attempts.params(action, self._policy.catalog.tool(action.tool))
        undo = Undo(attempt.verb, attempt.key, attempt.number, action.as_dict(), params)
        async for answer in self._toolbox.attempt(action.tool, undo):
            self._answer(call, answer)

    def _answer(self, call: _Call, answer: Answer) -> None:
        self._answers.append((call, answer))
        self._news.set()
