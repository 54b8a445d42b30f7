"""Waits until nothing more can happen to some undos without a person."""

import asyncio
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from amends.app.gate import freezes
from amends.app.runtime import workers
from amends.app.undo.scratch import open_scratch
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.actions.related import RelatedActions
from amends.domain.gate.write_checks import stopped
from amends.domain.incidents.pauses import Pauses
from amends.domain.offsets import DECISIONS
from amends.domain.proposals import executions
from amends.domain.undo.attempts import due
from amends.domain.undo.decisions import Decision
from amends.domain.undo.duplicates import as_one_effect
from amends.domain.undo.triage import rule_on
from amends.projections.queries import actions, related_actions, undos
from amends.streams.log.protocol import Stalled, batched

if TYPE_CHECKING:
    from amends.compensators.worker import Worker

Progress = Callable[[int, int], None]


def unwatched(settled: int, total: int) -> None:
    """The progress that nobody is told of."""


async def wait_for(
    ledger: Ledger, worker: "Worker | None", plans: Collection[str], total: int, progress: Progress
) -> None:
    """For the `total` undos of some plans.

    With a worker, do the work here. Without one, watch the workers that run elsewhere.
    """
    if worker is None:
        await _watch_workers(ledger, plans, lambda left: progress(max(total - left, 0), total))
        return
    before = worker.finished
    await workers.until_idle(
        ledger, worker, lambda: progress(min(worker.finished - before, total), total)
    )


async def watch_runs(ledger: Ledger, keys: Collection[Key]) -> None:
    """Until the executor elsewhere has ended each run that nothing holds up."""
    workers = _Workers(ledger, "No executor is taking up the proposals.")
    while True:
        await ledger.pipeline.catch_up()
        for some in batched(keys):
            if end := await _run_ahead(ledger, some, datetime.now(UTC)):
                break
        else:
            return
        await workers.wait(end)


class _Workers:
    """The workers that run elsewhere. They are alive while they decide anything, for anybody."""

    def __init__(self, ledger: Ledger, complaint: str) -> None:
        self._log, self._complaint = ledger.log, complaint
        self._end = -1
        self._moved = self._woke = datetime.now(UTC)

    async def wait(self, due: datetime) -> None:
        """Pause between two looks. Raises Stalled if they have been silent long after `due`."""
        end, now = await self._log.end(DECISIONS), datetime.now(UTC)
        if end != self._end:
            self._end, self._moved = end, now
        if (now - max(self._moved, due)).total_seconds() > bounds.STALL_SECONDS:
            raise Stalled(f"{self._complaint} Is `amends worker` running?")
        # A look at a large plan is slow, and takes time from the workers that it waits for.
        await asyncio.sleep(min(max((now - self._woke).total_seconds(), 0.25), 5))
        self._woke = datetime.now(UTC)


async def _run_ahead(ledger: Ledger, keys: Collection[Key], now: datetime) -> datetime | None:
    """If one is under way or could start, when it should have moved on."""
    rules, waiting = (await ledger.gate.controls_log.now()).rules, {}
    for undo in (await undos.load(ledger.database, keys)).values():
        if not ((run := undo.run) and (end := executions.due(undo))):
            continue
        is_free = not stopped(run.origin, rules)
        if run.phase == "calling" or (run.phase == "pausing" and is_free):
            return end
        if run.phase == "waiting" and is_free and end <= now:
            waiting[undo.key] = end
    related, states = await related_actions.load(ledger.database, waiting, ledger.catalog)
    causes = [
        key for each in waiting for key in executions.causes_of(related.actions[each], related)
    ]
    related = RelatedActions(
        (await actions.load(ledger.database, causes) | related.actions).values()
    )
    states |= await undos.load(ledger.database, causes)
    free = (k for k in waiting if not executions.awaited(related.actions[k], related, states))
    return next((waiting[key] for key in free), None)


async def _watch_workers(
    ledger: Ledger, plans: Collection[str], tell_pending: Callable[[int], None]
) -> None:
    workers, before, was_idle = _Workers(ledger, "No compensator is taking up the undos."), 0, False
    while True:
        await ledger.pipeline.catch_up()
        pending, decisions = await undos.progress(ledger.database, plans)
        tell_pending(pending)
        has_moved, before = decisions != before, decisions
        # Undos may move on while they are read, so being idle is confirmed by another count.
        if not pending or (was_idle and not has_moved):
            return
        end = datetime.now(UTC) if has_moved else await _next_due(ledger, plans, pending)
        if end:
            await workers.wait(end)
        was_idle = not end


async def _next_due(ledger: Ledger, plans: Collection[str], pending: int) -> datetime | None:
    """If an undo is under way or could start, when it should have moved on."""
    pauses, database = await freezes.pauses(ledger), ledger.database
    calls = [_call_ends(undo, pauses) for undo in await undos.with_calls(database, plans)]
    if any(calls):
        return max(filter(None, calls))
    with open_scratch() as scratch:
        subjects = scratch.new_subjects()
        async for rows in undos.with_order(database, *undos.pending_in(plans), pending):
            subjects.add(rows)
        for keys in subjects.slices():
            if end := await _could_start(ledger, keys, pauses, datetime.now(UTC)):
                return end
    return None


async def _could_start(
    ledger: Ledger, keys: Collection[Key], pauses: Pauses, now: datetime
) -> datetime | None:
    related, states = await related_actions.load(ledger.database, keys, ledger.catalog)
    requested = [key for key in keys if states[key].state == "requested"]
    for key, ruling in rule_on(requested, related, states, ledger.policy, now).items():
        undo = as_one_effect(related.actions.get(key), states[key], related, states)
        held_back = ruling.runs and pauses.holds_back(undo)
        if not (ruling.step == "wait" or ruling.after or held_back):
            return undo.at
        for end in filter(None, (_call_ends(states[other], pauses) for other in ruling.after)):
            return end
    return None


def _call_ends(undo: Decision, pauses: Pauses) -> datetime | None:
    """When its call, or the short pause before its next call, should be over."""
    if not (undo.state == "running" and (attempt := undo.attempt)):
        return None
    goes_on = attempt.phase == "pausing" and not pauses.holds_back(undo)
    return due(attempt) if attempt.phase == "calling" or goes_on else None
