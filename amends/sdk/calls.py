"""A conversation or run, to which the actions inside its block belong."""

import asyncio
import os
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from datetime import UTC, datetime
from types import TracebackType
from typing import NamedTuple, ParamSpec, Self, TypeVar

from amends.ledger import limits
from amends.ledger.actions import Key
from amends.ledger.errors import Misuse
from amends.ledger.promise import Standing
from amends.sdk.fields import Fields
from amends.sdk.following import follow
from amends.sdk.outbox import Receipt
from amends.sdk.recorder import Recorder
from amends.sdk.snapshots import snapshot
from amends.sdk.tally import Tally
from amends.sdk.trails import Trail, new_id

P = ParamSpec("P")
T = TypeVar("T")


class _Frame(NamedTuple):
    call: "Call"
    outer: "_Frame | None"


_frame: ContextVar[_Frame | None] = ContextVar("amends.call", default=None)


def open_call() -> "Call | None":
    return frame.call if (frame := _frame.get()) else None


class Call:
    """Use it with `with` or `async with`. Tasks inherit it; for threads there is `run`.

    Each `ledger.call` starts the call from its beginning, so that a replay repeats its ids. To go
    on with one, enter the same object again, or give each part its own `step`.
    """

    def __init__(
        self, recorder: Recorder, fields: Fields, step: str | None, undo_on_error: bool
    ) -> None:
        self._recorder, self._undo_on_error = recorder, undo_on_error
        self.call_id, self.tenant_id = str(fields["call_id"]), str(fields["tenant_id"])
        outer = open_call()
        if outer and (outer.call_id, outer.tenant_id) == (self.call_id, self.tenant_id):
            self._is_part, fields, trail = True, outer.fields | fields, outer.trail.part(step)
        else:
            trail = Trail((self.tenant_id, self.call_id), recorder.id_key)
            self._is_part, trail = step is not None, trail if step is None else trail.part(step)
        self.fields: Fields = fields
        self.trail: Trail = trail

    def __enter__(self) -> Self:
        _frame.set(_Frame(self, _frame.get()))
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if receipt := self._leave(error):
            receipt.result()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if receipt := self._leave(error):
            await asyncio.wrap_future(receipt)

    def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a function inside the call, as in `pool.submit(call.run, book, "15:00")`."""
        context = copy_context()
        context.run(self.__enter__)
        return context.run(function, *args, **kwargs)

    def undo(
        self, *action_ids: str, last: int | None = None, wait: float = 0, reason: str | None = None
    ) -> list[Standing]:
        """Ask for the undo of some actions, of this object's `last` writes, or of the whole call.

        It waits up to `wait` seconds for the outcomes, and says how each stands, newest first.
        Only `cancelled`, `reversed` and `compensated` mean undone. Asking again undoes no more.
        """
        if last is not None and (action_ids or last < 1):
            raise Misuse("Give action ids, or last as 1 or more, and not both.")
        writes = self.trail.writes.copy()
        chosen = list(map(str, action_ids)) or list(reversed(writes))[:last]
        self._ask(chosen if action_ids or last else None, reason).result()
        keys = [Key(self.tenant_id, action_id) for action_id in chosen]
        return follow(self._recorder, keys, list(writes.values()), wait)

    async def aundo(
        self, *action_ids: str, last: int | None = None, wait: float = 0, reason: str | None = None
    ) -> list[Standing]:
        """As `undo`, without holding up the event loop."""
        return await asyncio.to_thread(self.undo, *action_ids, last=last, wait=wait, reason=reason)

    def _leave(self, error: BaseException | None) -> Receipt | None:
        # Not by a token, which fails where a generator is finished in another context.
        if (frame := _frame.get()) and frame.call is self:
            _frame.set(frame.outer)
        is_success = isinstance(error, SystemExit) and not error.code
        if not self._undo_on_error or is_success or isinstance(error, GeneratorExit | None):
            return None
        ids = list(self.trail.writes)[::-1] if self._is_part else None
        return self._ask(ids, f"the call ended in {type(error).__name__}")

    def _ask(self, action_ids: list[str] | None, reason: str | None) -> Receipt:
        """None asks for the whole call. One request id keeps several actions in one order."""
        request = {
            "type": "undo.requested",
            "request_id": new_id(),
            "ts": datetime.now(UTC),
            "tenant_id": self.tenant_id,
            "call_id": self.call_id,
            "by": (self._recorder.fields | self.fields).get("agent_id"),
            "reason": reason and reason[: limits.DETAIL_CHARS],
        }
        subjects = [{}] if action_ids is None else [{"action_id": each} for each in action_ids]
        return self._recorder.outbox.store(*(snapshot(request | each) for each in subjects))


def _with_tally(job: Callable[[Tally], None]) -> Callable[[], None]:
    def hook() -> None:
        if call := open_call():
            job(call.trail.tally)

    return hook


os.register_at_fork(
    before=_with_tally(Tally.before_fork),
    after_in_parent=_with_tally(lambda tally: tally.after_fork(in_child=False)),
    after_in_child=_with_tally(lambda tally: tally.after_fork(in_child=True)),
)
