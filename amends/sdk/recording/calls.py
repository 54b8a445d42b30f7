"""`amends.Call`: a conversation or agent run, to which the actions inside its block belong."""

import asyncio
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar, copy_context
from datetime import UTC, datetime
from functools import partial
from traceback import walk_stack
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.errors import Misuse, Unavailable
from amends.domain.events.models import CallAsked, encode
from amends.domain.undo.promises import Standing, Summary, summarise_writes
from amends.sdk.delivery.batches import SendReceipt
from amends.sdk.recording.call_history import CallHistory, new_id
from amends.sdk.recording.fields import Fields
from amends.sdk.recording.recorder import Recorder
from amends.sdk.recording.rollbacks import Rollback
from amends.sdk.recording.snapshots import snapshot
from amends.sdk.undo_status import look_up, wait_for_undos

P = ParamSpec("P")
T = TypeVar("T")

_POOL_MODULES = ("multiprocessing.pool", "concurrent.futures.process")


class _Block(NamedTuple):
    call: "Call"
    outer: "_Block | None"
    pid: int
    rollback: Rollback | None


class _Choice(NamedTuple):
    """The writes that a turn's latest `undo(last=N)` chose."""

    latest_write: str | None = None  # The turn's newest write at that time.
    ids: list[str] = []  # noqa: RUF012
    is_local: bool = False  # The choice was made without the ledger.


_open_block: ContextVar[_Block | None] = ContextVar("amends.call", default=None)


def current_call() -> "Call | None":
    return block.call if (block := _open_block.get()) else None


class Call:
    """A conversation or agent run, from `Ledger.call`. Use it with `with` or `async with`.

    Tasks inherit the open call; for threads, use `run`. Entering does not block. Leaving blocks
    only for `undo_on_error`, until the undo requests are durable, and never swallows an exception.
    """

    def __init__(
        self, recorder: Recorder, fields: Fields, step: str | None, undo_on_error: bool
    ) -> None:
        self._recorder, self._undo_on_error = recorder, undo_on_error
        self.call_id, self.tenant_id = str(fields["call_id"]), str(fields["tenant_id"])
        outer = current_call()
        if outer and (outer.call_id, outer.tenant_id) == (self.call_id, self.tenant_id):
            fields, parent = outer.fields | fields, outer.history
        else:
            parent = CallHistory((self.tenant_id, self.call_id), recorder.settings.id_key)
        self.fields: Fields = fields
        self._choice = _Choice()
        self.history: CallHistory = parent.nested(step)

    def __enter__(self) -> Self:
        rollback = Rollback() if self._undo_on_error else None
        if rollback:
            self.history.rollbacks.append(rollback)
        self._open(rollback)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if receipt := self._leave(error):
            receipt.wait()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if receipt := self._leave(error):
            await receipt.wait_async()

    def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a function inside the call, as in `pool.submit(call.run, book, "15:00")`."""
        context = copy_context()
        context.run(self._open, None)
        return context.run(function, *args, **kwargs)

    def undo(
        self,
        action_ids: Sequence[str] | None = None,
        *,
        last: int | None = None,
        wait: float = 0,
        reason: str | None = None,
    ) -> list[Standing]:
        """Request the undo of some actions, of the call's `last` writes, or of the whole call.

        It blocks until the request is durable, and then up to `wait` seconds for the outcomes. It
        returns each action's undo status, newest first. Only the `undo_state`s `cancelled`,
        `reversed` and `compensated` mean undone: a failed undo is returned, and not raised.

        `last` counts the writes of all turns, except those that another turn has asked to undo.
        Repeating it in one turn undoes nothing more. It raises AmendsError, and requests nothing,
        if the ledger does not answer and this turn has made fewer writes than `last`.
        """
        if last is not None:
            if action_ids is not None or type(last) is not int or last < 1:
                raise Misuse("Give action ids, or last as 1 or more, and not both.")
            return self._undo_last(min(last, 2**31 - 1), wait, reason)
        if action_ids is None:
            ids = self.history.write_ids()
        else:
            ids = [action_ids] if isinstance(action_ids, str) else list(map(str, action_ids))
        self._request_undo(ids, reason, whole_call=action_ids is None).wait()
        if action_ids is None and wait:
            return self._wait_for_whole_call(ids, wait)
        return self._wait_for(ids, wait)

    async def aundo(
        self,
        action_ids: Sequence[str] | None = None,
        *,
        last: int | None = None,
        wait: float = 0,
        reason: str | None = None,
    ) -> list[Standing]:
        """Do the same as `undo`, without blocking the event loop."""
        return await asyncio.to_thread(self.undo, action_ids, last=last, wait=wait, reason=reason)

    def summary(self) -> Summary:
        """Sort the writes of the whole call into final, undoable, uncertain and undone.

        It flushes, blocks while it asks the ledger, and raises AmendsError if there is no answer.
        """
        return summarise_writes(look_up(self._recorder, self._question()))

    async def asummary(self) -> Summary:
        """Do the same as `summary`, without blocking the event loop."""
        return await asyncio.to_thread(self.summary)

    def _undo_last(self, last: int, wait: float, reason: str | None) -> list[Standing]:
        turn_ids = self.history.write_ids()
        question = self._question(
            last=last,
            amends_turn=self.history.turn_id,
            is_step=self.history.repeats_ids,
            latest_write=next(iter(turn_ids), None),
        )
        known, ids = self._choose(question, turn_ids, last)
        if not ids and question.is_step:  # Record this, so that a replay also undoes nothing.
            self._recorder.outbox.send(encode(question)).wait()
        self._request_undo(ids, reason).wait()
        statuses = self._wait_for(ids, wait, known)
        if known and not all(status["tool"] for status in statuses):
            # The promise for another turn's write cannot be worked out from its decisions alone.
            with suppress(Unavailable):
                fresh = {row["action_id"]: row for row in look_up(self._recorder, question)}
                statuses = [fresh.get(status["action_id"], status) for status in statuses]
        return statuses

    def _choose(
        self, question: CallAsked, turn_ids: list[str], last: int
    ) -> tuple[list[Standing], list[str]]:
        """Have the ledger choose the last writes or, in an outage, choose among this turn's.

        The two choices may differ, so a turn that asks again keeps its earlier choice.
        """
        earlier = self._choice if self._choice.latest_write == question.latest_write else _Choice()
        known: list[Standing] = []
        if earlier.is_local and len(earlier.ids) >= last:
            return known, earlier.ids[:last]
        try:
            known = look_up(self._recorder, question)
            self._choice = _Choice(question.latest_write, [row["action_id"] for row in known])
        except Unavailable:
            ids = turn_ids if earlier.is_local or not earlier.ids else earlier.ids
            if len(ids) < last:
                raise
            self._choice = _Choice(question.latest_write, ids[:last], is_local=True)
        return known, self._choice.ids

    def _wait_for_whole_call(self, turn_ids: list[str], wait: float) -> list[Standing]:
        try:
            rows = look_up(self._recorder, self._question())[::-1]
        except Unavailable as error:
            if not turn_ids:  # An empty list would read as if everything were undone.
                raise Unavailable(f"The call's undo has been asked for. {error}") from None
            return self._wait_for(turn_ids, wait)
        known = [row for row in rows if row["action_id"] in turn_ids or row["outlook"] != "nothing"]
        ids = dict.fromkeys(row["action_id"] for row in known)
        rejected = [action_id for action_id in turn_ids if action_id not in ids]
        return self._wait_for([*rejected, *ids], wait, known)

    def _question(self, **more: Any) -> CallAsked:
        return CallAsked(type="call.asked", tenant_id=self.tenant_id, call_id=self.call_id, **more)

    def _wait_for(
        self, action_ids: list[str], wait: float, known: Sequence[Standing] = ()
    ) -> list[Standing]:
        keys = [Key(self.tenant_id, action_id) for action_id in action_ids]
        reports = [write.latest_report for write in self.history.writes.copy().values()]
        return wait_for_undos(self._recorder, keys, reports, wait, known)

    def _open(self, rollback: Rollback | None) -> None:
        _open_block.set(_Block(self, _open_block.get(), os.getpid(), rollback))

    def _leave(self, error: BaseException | None) -> SendReceipt | None:
        # `ContextVar.reset` would fail if a generator is finished in another context.
        if (block := _open_block.get()) and block.call is self:
            _open_block.set(block.outer)
            if block.pid != os.getpid():  # A forked child that leaves the block does not end it.
                return None
            rollback = block.rollback
        else:
            rollback = next(reversed(self.history.rollbacks), None)
        if rollback is None or rollback not in self.history.rollbacks:
            return None
        self.history.rollbacks.remove(rollback)
        # Failed writes are included, because in an earlier run of the step they may have succeeded.
        action_ids = rollback.close()
        is_success = isinstance(error, SystemExit) and not error.code
        if is_success or isinstance(error, GeneratorExit | None):
            return None
        return self._request_undo(action_ids, f"the call ended in {type(error).__name__}")

    def _request_undo(
        self, action_ids: list[str], reason: str | None, whole_call: bool = False
    ) -> SendReceipt:
        """Send one event for each action. They share a request id, so they are undone in order.

        A request for the whole call also names its writes, since it may overtake a spooled report.
        """
        request = {
            "type": "undo.requested",
            "request_id": new_id(),
            "amends_turn": self.history.turn_id,
            "ts": datetime.now(UTC),
            "tenant_id": self.tenant_id,
            "call_id": self.call_id,
            "by": (self._recorder.fields | self.fields).get("agent_id"),
            "reason": reason and reason[: bounds.DETAIL_CHARS],
        }
        events = [request] if whole_call else []
        events += (request | {"action_id": action_id} for action_id in action_ids)
        return self._recorder.outbox.send(*map(snapshot, events))


def _before_fork() -> None:
    if call := current_call():
        call.history.share_with_children()
        if call.history.counter:
            call.history.counter.before_fork()


def _after_fork(in_child: bool) -> None:
    if call := current_call():
        if call.history.counter:
            call.history.counter.after_fork(in_child)
        # A pool forks inside whichever call first needs it, but its workers then serve every call.
        modules = (frame.f_globals.get("__name__") for frame, _ in walk_stack(sys._getframe()))
        if in_child and any(module in _POOL_MODULES for module in modules):
            _open_block.set(None)


if hasattr(os, "fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=partial(_after_fork, in_child=False),
        after_in_child=partial(_after_fork, in_child=True),
    )
