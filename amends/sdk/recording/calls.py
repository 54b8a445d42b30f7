"""A conversation or run, to which the actions inside its block belong."""

import asyncio
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar, copy_context
from datetime import UTC, datetime
from functools import partial
from traceback import walk_stack
from types import TracebackType
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.errors import Misuse, Unavailable
from amends.domain.events.models import CallAsked, encode
from amends.domain.undo.promises import Standing, Summary, summary
from amends.sdk.delivery.batches import Stored
from amends.sdk.recording.call_history import Trail, new_id
from amends.sdk.recording.fields import Fields
from amends.sdk.recording.recorder import Recorder
from amends.sdk.recording.rollbacks import Rollback
from amends.sdk.recording.snapshots import snapshot
from amends.sdk.undo_status import follow, look_up

P = ParamSpec("P")
T = TypeVar("T")

_POOLS = ("multiprocessing.pool", "concurrent.futures.process")


class _Frame(NamedTuple):
    call: "Call"
    outer: "_Frame | None"
    process: int
    rollback: Rollback | None


class _Choice(NamedTuple):
    """What a turn's latest `undo(last=N)` took."""

    latest_write: str | None = None  # The turn's own, at that time.
    ids: list[str] = []  # noqa: RUF012
    is_own: bool = False  # It was made without the ledger.


_frame: ContextVar[_Frame | None] = ContextVar("amends.call", default=None)


def open_call() -> "Call | None":
    return frame.call if (frame := _frame.get()) else None


class Call:
    """Use it with `with` or `async with`. Tasks inherit it; for threads there is `run`.

    Opening a call again continues it, with new ids and keys. Opening it with a `step` that it has
    had before is a replay, which repeats that step's ids and keys.
    """

    def __init__(
        self, recorder: Recorder, fields: Fields, step: str | None, undo_on_error: bool
    ) -> None:
        self._recorder, self._undo_on_error = recorder, undo_on_error
        self.call_id, self.tenant_id = str(fields["call_id"]), str(fields["tenant_id"])
        outer = open_call()
        if outer and (outer.call_id, outer.tenant_id) == (self.call_id, self.tenant_id):
            fields, whole = outer.fields | fields, outer.trail
        else:
            whole = Trail((self.tenant_id, self.call_id), recorder.settings.id_key)
        self.fields: Fields = fields
        self._chosen = _Choice()
        self.trail: Trail = whole.part(step)

    def __enter__(self) -> Self:
        rollback = Rollback() if self._undo_on_error else None
        if rollback:
            self.trail.rollbacks.append(rollback)
        self._open(rollback)
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if receipt := self._leave(error):
            receipt.wait()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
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
        """Ask for the undo of some actions, of the call's `last` writes, or of the whole call.

        It waits up to `wait` seconds for the outcomes, and says how each stands, newest first.
        Only `cancelled`, `reversed` and `compensated` mean undone.

        `last` counts the writes of all turns, but for those whose undo another turn has asked for.
        Asking again in the same turn undoes no more. If the ledger cannot be asked, and this turn
        has not made that many writes itself, it raises AmendsError and asks for nothing.
        """
        if last is not None:
            if action_ids is not None or type(last) is not int or last < 1:
                raise Misuse("Give action ids, or last as 1 or more, and not both.")
            return self._undo_last(min(last, 2**31 - 1), wait, reason)
        if action_ids is None:
            chosen = self.trail.standing_writes()
        else:
            chosen = [action_ids] if isinstance(action_ids, str) else list(map(str, action_ids))
        self._ask(chosen, reason, whole_call=action_ids is None).wait()
        if action_ids is None and wait:
            return self._follow_whole_call(chosen, wait)
        return self._follow(chosen, wait)

    async def aundo(
        self,
        action_ids: Sequence[str] | None = None,
        *,
        last: int | None = None,
        wait: float = 0,
        reason: str | None = None,
    ) -> list[Standing]:
        """As `undo`, without holding up the event loop."""
        return await asyncio.to_thread(self.undo, action_ids, last=last, wait=wait, reason=reason)

    def summary(self) -> Summary:
        """What of the whole call cannot be taken back, what still can, and until when.

        It raises AmendsError if the ledger cannot be asked.
        """
        return summary(look_up(self._recorder, self._question()))

    async def asummary(self) -> Summary:
        """As `summary`, without holding up the event loop."""
        return await asyncio.to_thread(self.summary)

    def _undo_last(self, last: int, wait: float, reason: str | None) -> list[Standing]:
        own = self.trail.standing_writes()
        question = self._question(
            last=last,
            amends_turn=self.trail.turn,
            is_step=self.trail.repeats_ids,
            latest_write=next(iter(own), None),
        )
        known, chosen = self._choose(question, own, last)
        if not chosen and question.is_step:
            self._recorder.outbox.store(encode(question)).wait()
        self._ask(chosen, reason).wait()
        found = self._follow(chosen, wait, known)
        if known and not all(each["tool"] for each in found):
            # Decisions alone cannot word the promise for another turn's write.
            with suppress(Unavailable):
                again = {each["action_id"]: each for each in look_up(self._recorder, question)}
                found = [again.get(each["action_id"], each) for each in found]
        return found

    def _choose(
        self, question: CallAsked, own: list[str], last: int
    ) -> tuple[list[Standing], list[str]]:
        """The ledger's choice or, in an outage, the turn's own. Those two may differ, so a turn
        that asks again keeps to the one that it had."""
        earlier = self._chosen if self._chosen.latest_write == question.latest_write else _Choice()
        known: list[Standing] = []
        if earlier.is_own and len(earlier.ids) >= last:
            return known, earlier.ids[:last]
        try:
            known = look_up(self._recorder, question)
            self._chosen = _Choice(question.latest_write, [each["action_id"] for each in known])
        except Unavailable:
            ids = own if earlier.is_own or not earlier.ids else earlier.ids
            if len(ids) < last:
                raise
            self._chosen = _Choice(question.latest_write, ids[:last], is_own=True)
        return known, self._chosen.ids

    def _follow_whole_call(self, own: list[str], wait: float) -> list[Standing]:
        try:
            known = look_up(self._recorder, self._question())[::-1]
        except Unavailable as error:
            if not own:  # An empty list would read as if all were undone.
                raise Unavailable(f"The call's undo has been asked for. {error}") from None
            return self._follow(own, wait)
        known = [each for each in known if each["action_id"] in own or each["outlook"] != "nothing"]
        ids = dict.fromkeys(each["action_id"] for each in known)
        rejected = [name for name in own if name not in ids]
        return self._follow([*rejected, *ids], wait, known)

    def _question(self, **fields: Any) -> CallAsked:
        return CallAsked(
            type="call.asked", tenant_id=self.tenant_id, call_id=self.call_id, **fields
        )

    def _follow(
        self, action_ids: list[str], wait: float, known: Sequence[Standing] = ()
    ) -> list[Standing]:
        keys = [Key(self.tenant_id, action_id) for action_id in action_ids]
        reports = [each.report for each in self.trail.writes.copy().values()]
        return follow(self._recorder, keys, reports, wait, known)

    def _open(self, rollback: Rollback | None) -> None:
        _frame.set(_Frame(self, _frame.get(), os.getpid(), rollback))

    def _leave(self, error: BaseException | None) -> Stored | None:
        # Not by a token, which fails where a generator is finished in another context.
        if (frame := _frame.get()) and frame.call is self:
            _frame.set(frame.outer)
            if frame.process != os.getpid():  # A forked child's end is not the call's.
                return None
            rollback = frame.rollback
        else:
            rollback = next(reversed(self.trail.rollbacks), None)
        if rollback is None or rollback not in self.trail.rollbacks:
            return None
        self.trail.rollbacks.remove(rollback)
        # With those that failed: if this is a replay, an earlier run may not have.
        action_ids = rollback.close()
        is_success = isinstance(error, SystemExit) and not error.code
        if is_success or isinstance(error, GeneratorExit | None):
            return None
        return self._ask(action_ids, f"the call ended in {type(error).__name__}")

    def _ask(self, action_ids: list[str], reason: str | None, whole_call: bool = False) -> Stored:
        """One request id keeps several actions in one order.

        A request for the whole call names its writes too, since it may overtake a spooled report.
        """
        request = {
            "type": "undo.requested",
            "request_id": new_id(),
            "amends_turn": self.trail.turn,
            "ts": datetime.now(UTC),
            "tenant_id": self.tenant_id,
            "call_id": self.call_id,
            "by": (self._recorder.fields | self.fields).get("agent_id"),
            "reason": reason and reason[: bounds.DETAIL_CHARS],
        }
        subjects: list[Fields] = [{}] if whole_call else []
        subjects += ({"action_id": each} for each in action_ids)
        return self._recorder.outbox.store(*(snapshot(request | each) for each in subjects))


def _before_fork() -> None:
    if call := open_call():
        call.trail.share_with_children()
        if call.trail.tally:
            call.trail.tally.before_fork()


def _after_fork(in_child: bool) -> None:
    if call := open_call():
        if call.trail.tally:
            call.trail.tally.after_fork(in_child)
        # A pool forks when it first needs to, and its workers then serve every call.
        if in_child and any(
            f.f_globals.get("__name__") in _POOLS for f, _ in walk_stack(sys._getframe())
        ):
            _frame.set(None)


os.register_at_fork(
    before=_before_fork,
    after_in_parent=partial(_after_fork, in_child=False),
    after_in_child=partial(_after_fork, in_child=True),
)
