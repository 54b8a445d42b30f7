"""Waits until a set of undos or proposals can get no further without a person."""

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
from amends.domain.gate.write_checks import why_stopped
from amends.domain.incidents.pauses import Pauses
from amends.domain.offsets import DECISIONS
from amends.domain.proposals import executions
from amends.domain.undo.attempts import due_at
from amends.domain.undo.decisions import Decision
from amends.domain.undo.duplicates import merge_duplicates
from amends.domain.undo.triage import rule_on
from amends.projections.queries import actions, related_actions, undos
from amends.streams.log.protocol import Stalled, batched

if TYPE_CHECKING:
    from amends.compensators.worker import CompensatorWorker

Progress = Callable[[int, int], None]


def no_progress(settled: int, total: int) -> None:
    """Do nothing. This is the default progress callback."""


async def wait_for_undos(
    ledger: Ledger,
    worker: "CompensatorWorker | None",
    plans: Collection[str],
    total: int,
    progress: Progress,
) -> None:
    """Run the plans' `total` undos on `worker`, or if it is None, wait for the remote workers."""
    if worker is None:
        await _poll_undos(ledger, plans, lambda pending: progress(max(total - pending, 0), total))
        return
    before = worker.undos_finished
    await workers.run_until_idle(
        ledger, worker, lambda: progress(min(worker.undos_finished - before, total), total)
    )


async def wait_for_proposals(ledger: Ledger, keys: Collection[Key]) -> None:
    """Wait until a remote executor has finished each of these proposals that is free to run."""
    poller = _Poller(ledger, "No executor is running the proposals.")
    while True:
        await ledger.pipeline.catch_up()
        for batch in batched(keys):
            if deadline := await _run_deadline(ledger, batch, datetime.now(UTC)):
                break
        else:
            return
        await poller.sleep(deadline)


class _Poller:
    """Paces the polling of remote workers, which count as alive while any decision is appended."""

    def __init__(self, ledger: Ledger, stall_message: str) -> None:
        self._log, self._stall_message = ledger.log, stall_message
        self._log_end = -1
        self._grew_at = self._woke_at = datetime.now(UTC)

    async def sleep(self, deadline: datetime) -> None:
        """Sleep until the next poll. Raise Stalled if workers are silent well past `deadline`."""
        log_end, now = await self._log.end(DECISIONS), datetime.now(UTC)
        if log_end != self._log_end:
            self._log_end, self._grew_at = log_end, now
        if (now - max(self._grew_at, deadline)).total_seconds() > bounds.STALL_SECONDS:
            raise Stalled(f"{self._stall_message} Is `amends worker` running?")
        # Sleep about as long as the poll took, because polling a large plan slows the workers.
        await asyncio.sleep(min(max((now - self._woke_at).total_seconds(), 0.25), 5))
        self._woke_at = datetime.now(UTC)


async def _run_deadline(ledger: Ledger, keys: Collection[Key], now: datetime) -> datetime | None:
    """Return when a running or startable proposal should next advance, or None if there is none."""
    rules, ready = (await ledger.gate.controls_log.current()).rules, {}
    for undo in (await undos.load(ledger.database, keys)).values():
        if not ((run := undo.run) and (deadline := executions.due_at(undo))):
            continue
        is_allowed = not why_stopped(run.origin, rules)
        if run.phase == "calling" or (run.phase == "pausing" and is_allowed):
            return deadline
        if run.phase == "waiting" and is_allowed and deadline <= now:
            ready[undo.key] = deadline
    related, decisions = await related_actions.load(ledger.database, ready, ledger.catalog)
    causes = [c for key in ready for c in executions.causes_of(related.actions[key], related)]
    with_causes = await actions.load(ledger.database, causes) | related.actions
    related = RelatedActions(with_causes.values())
    decisions |= await undos.load(ledger.database, causes)
    for key, deadline in ready.items():
        if not executions.blockers_of(related.actions[key], related, decisions):
            return deadline
    return None


async def _poll_undos(
    ledger: Ledger, plans: Collection[str], on_pending: Callable[[int], None]
) -> None:
    poller = _Poller(ledger, "No compensator is running the undos.")
    last_count, was_idle = 0, False
    while True:
        await ledger.pipeline.catch_up()
        pending, decision_count = await undos.progress(ledger.database, plans)
        on_pending(pending)
        has_moved, last_count = decision_count != last_count, decision_count
        # Undos may advance while they are being read, so a second count must confirm idleness.
        if not pending or (was_idle and not has_moved):
            return
        deadline = datetime.now(UTC) if has_moved else await _undo_deadline(ledger, plans, pending)
        if deadline:
            await poller.sleep(deadline)
        was_idle = not deadline


async def _undo_deadline(ledger: Ledger, plans: Collection[str], pending: int) -> datetime | None:
    """Return when a running or startable undo should next advance, or None if there is none."""
    pauses, database = await freezes.load_pauses(ledger), ledger.database
    running = await undos.with_active_calls(database, plans)
    if deadlines := [end for undo in running if (end := _attempt_deadline(undo, pauses))]:
        return max(deadlines)
    with open_scratch() as scratch:
        pending_actions = scratch.new_action_set()
        async for rows in undos.ids_of_query(database, *undos.pending_sql(plans), pending):
            pending_actions.add(rows)
        for keys in pending_actions.slices():
            if deadline := await _start_deadline(ledger, keys, pauses, datetime.now(UTC)):
                return deadline
    return None


async def _start_deadline(
    ledger: Ledger, keys: Collection[Key], pauses: Pauses, now: datetime
) -> datetime | None:
    """Return when a requested undo should start, or None if all are blocked indefinitely."""
    related, decisions = await related_actions.load(ledger.database, keys, ledger.catalog)
    requested = [key for key in keys if decisions[key].state == "requested"]
    for key, ruling in rule_on(requested, related, decisions, ledger.policy, now).items():
        undo = merge_duplicates(related.actions.get(key), decisions[key], related, decisions)
        is_paused = ruling.calls_provider and pauses.is_paused(undo)
        if not (ruling.step == "wait" or ruling.waits_for or is_paused):
            return undo.at
        for blocker in ruling.waits_for:
            if deadline := _attempt_deadline(decisions[blocker], pauses):
                return deadline
    return None


def _attempt_deadline(undo: Decision, pauses: Pauses) -> datetime | None:
    """Return when the undo's provider call, or the short delay before its retry, should end."""
    if not (undo.state == "running" and (attempt := undo.attempt)):
        return None
    will_retry = attempt.phase == "pausing" and not pauses.is_paused(undo)
    return due_at(attempt) if attempt.phase == "calling" or will_retry else None
