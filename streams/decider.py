"""The decider: runs the rules on the store's tasks, and appends their decisions to the log.

A task stays in the store until the rules yield no more decisions for it, so a crash between two
decisions loses neither.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.events.models import CallAsked
from amends.domain.offsets import Topic
from amends.domain.undo.entries import encode_entry
from amends.domain.undo.undo_messages import UndoMessage
from amends.streams.decision_log import NotActive, Writer
from amends.streams.gate.gate import Gate
from amends.streams.log.protocol import Stalled, batched
from amends.streams.processor import Processor
from amends.streams.rules import closed_undos, expired_holds, orphans, requests, reservations
from amends.streams.state.state import Queue, Task

# Decisions lead to more tasks. The longest chain is a reported undo, its duplicate, and an orphan.
_ROUNDS = 4
_STANDBY_POLL_SECONDS = 0.05


class Decider:
    """A standby decider appends nothing. It drops a task once the rules yield no decision on it."""

    def __init__(self, processor: Processor, gate: Gate, is_active: Callable[[], bool]) -> None:
        self.processor, self._state, self._gate = processor, processor.state, gate
        self.is_active = is_active
        self.last_chunk = 0  # The offset of the last plan chunk applied, as a sign of progress.
        self._questions: list[CallAsked] = []  # If a crash loses one, its agent gets an error.
        self._deciding, self._planning = asyncio.Lock(), asyncio.Lock()

    @property
    def has_tasks(self) -> bool:
        """Whether the rules had tasks when this process last had the store open."""
        return self._state.has_tasks(Queue.RULES) or self._state.has_tasks(Queue.PLANS)

    async def step(self) -> None:
        """Do the waiting tasks, apply one chunk of a plan, and answer agents' questions."""
        async with self.processor.open_state():
            if self.has_tasks:
                await self.processor.decisions.follow()
            with suppress(NotActive):
                await self._do_tasks()
            with suppress(NotActive):
                await self._apply_next_chunk()
            if self._questions:
                with suppress(Stalled):
                    await self._answer_questions()

    async def catch_up(self, with_plans: bool = False) -> None:
        """Apply every acknowledged event, and wait until the rules have dealt with them all. Call
        this before any provider call. Raises Stalled."""
        async with self.processor.open_state() as state:
            await self.processor.reach_all_acknowledged()
            queues = (Queue.RULES, Queue.PLANS) if with_plans else (Queue.RULES,)
            tails = {queue: state.tail(queue) for queue in queues}
            progress, moved_at = None, time.monotonic()
            while any(state.head(queue) < tail for queue, tail in tails.items()):
                await self.step()
                if progress != (progress := (*map(state.head, queues), self.last_chunk)):
                    moved_at = time.monotonic()
                elif time.monotonic() > moved_at + bounds.STALL_SECONDS:
                    raise Stalled("The decider role is not moving. Is `amends worker` running?")
                else:
                    await self.processor.wait_for_update(_STANDBY_POLL_SECONDS)

    async def expire_holds(self) -> None:
        if not (self.is_active() and self._state.catalog.has_expiring_holds):
            return
        async with self.processor.open_state() as state:
            if expired_holds.find_expired(state, datetime.now(UTC)):
                await self.catch_up()  # The log may have a commit that the store lacks.
                keys = expired_holds.find_expired(state, now := datetime.now(UTC))
                await expired_holds.expire(keys, state, self.processor.log, self._writer(), now)

    def _writer(self) -> Writer:
        return Writer(self.processor.decisions, self.is_active())

    async def _do_tasks(self) -> None:
        state = self._state
        async with self._deciding:
            for _ in range(_ROUNDS):
                tail = state.tail(Queue.RULES)
                while state.head(Queue.RULES) < tail:
                    tasks, head = state.first_tasks(Queue.RULES, bounds.SLICE_EVENTS)
                    await self._decide(tasks, self._writer())
                    state.finish(Queue.RULES, head)
                    if head < tail:
                        await asyncio.sleep(0)

    async def _decide(self, tasks: Sequence[Task], writer: Writer) -> None:
        """Run the rules in stages, each of which sees the decisions of the stages before it."""
        state, now = self._state, datetime.now(UTC)
        reported = dict.fromkeys(key for task in tasks for key in task.reported)
        changed = reported | dict.fromkeys(key for task in tasks for key in task.decided)
        undo_messages = [
            UndoMessage.model_validate_json(text) for task in tasks for text in task.undo_messages
        ]
        proposed: dict[Key, datetime] = {}
        for message in undo_messages:
            if message.kind == "proposal" and message.action_id:
                proposed.setdefault(Key(message.tenant_id, message.action_id), message.received)

        # Release the budget of failed and undone actions first, so that these proposals can use it.
        await reservations.settle(changed, state, self._gate, writer)
        await reservations.schedule(proposed, state, self._gate, writer)
        await writer.apply(requests.rules_for_messages(undo_messages, reported, state, now))
        await writer.apply(closed_undos.rules_for_replays(changed, state, now))
        await writer.apply(closed_undos.rules_for_duplicates(changed, state, now))
        await writer.apply(orphans.rules_for_orphans(changed, state, now))
        if writer.is_active:
            self._questions += requests.open_questions(undo_messages, now)

    async def _answer_questions(self) -> None:
        questions, self._questions = self._questions, []
        await self.processor.reach_all_acknowledged()  # The last write may be in any partition.
        now = datetime.now(UTC)
        parts = [part for q in questions for part in requests.answer(q, self._state, now)]
        for values in batched(map(encode_entry, parts)):
            await self.processor.log.append(Topic.DECISIONS, values)

    async def _apply_next_chunk(self) -> None:
        state = self._state
        async with self._planning:
            head, task = state.head(Queue.PLANS), next(state.tasks(Queue.PLANS), None)
            if not (task and task.seal):
                return
            offset, _, seal = task.seal
            for key, chunk in state.chunks(task):
                await self._writer().apply(requests.rules_for_chunk(offset, seal, chunk))
                state.write({key: None})
                self.last_chunk = int.from_bytes(key[-8:])
                break
            if not any(state.chunks(task)):
                state.finish(Queue.PLANS, head + 1)
