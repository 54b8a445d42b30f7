"""One tool call, from before it runs to its outcome."""

from contextvars import ContextVar
from types import TracebackType
from typing import Any, Self

from amends.domain.errors import Misuse, scrubbed, storable
from amends.domain.events.models import Status
from amends.domain.undo.compensation import Failed
from amends.sdk.delivery.batches import Stored
from amends.sdk.delivery.receipts import await_through, is_in_event_loop, wait_through
from amends.sdk.gate.admission import admit
from amends.sdk.recording.drafts import Draft
from amends.sdk.recording.fields import Fields, usable
from amends.sdk.recording.snapshots import ending_of_result, snapshot

_current: ContextVar["RunningAction | None"] = ContextVar("amends.action", default=None)


def current() -> "RunningAction":
    """The action of the tool that is running."""
    if action := _current.get():
        return action
    raise Misuse("amends.current() works only inside a tool that a Ledger records.")


class RunningAction:
    """Use it with `with` or `async with`, around the tool. Entering may raise Blocked.

    Inside the block, assign `result`. The action ends `committed`, unless the block raises, the
    result is an error, or `status` is given another value. Where a framework catches or wraps
    what the tool raised, assign that to `error`.
    """

    def __init__(self, draft: Draft, status: Status | None) -> None:
        self.result: Any = None
        self.error: BaseException | None = None
        self.status: Status = status or "committed"
        self._is_status_stated = status == "committed"  # Then its result cannot overrule it.
        self.tenant_id = str(draft.fields["tenant_id"])
        self.call_id = str(draft.fields["call_id"]) if "call_id" in draft.fields else None
        self._draft, self._recorder = draft, draft.recorder
        self._has_ended = self._goes_on = False
        self._before_any_run: tuple[Status, bool, dict[str, bytes]] | None = None
        self._outer: RunningAction | None = None
        self._failed_inside: list[Failed] = []

    @property
    def action_id(self) -> str:
        return self._draft.action_id

    @property
    def idempotency_key(self) -> str:
        """The same on a replay. Hand it to the provider: reading it says that the tool does."""
        if (receipt := self._draft.take_key()) and not is_in_event_loop():
            receipt.wait()
        return str(self._draft.fields["idempotency_key"])

    def set(self, **fields: Any) -> None:
        """Add fields such as `prior_state` or `external_ref`. For a write, it returns once they
        are durable. A field that is not valid is logged and left out."""
        if receipt := self._add(fields):
            receipt.wait()

    async def aset(self, **fields: Any) -> None:
        """As `set`, without holding up the event loop."""
        if receipt := self._add(fields):
            await receipt.wait_async()

    def record(self, status: Status, **fields: Any) -> None:
        """In place of a block, for what is over already. It is never blocked."""
        self._take({**fields, "status": status})
        self._draft.took_key = bool(self._draft.took_key)
        if self._draft.is_write:
            self._draft.store(has_ended=True).wait()
        else:
            self._recorder.outbox.put(self._draft.noted())

    def __enter__(self) -> Self:
        self._forget_earlier_run()
        if self._draft.is_write and not self._goes_on:
            wait_through(admit(self._draft))
        return self._begin()

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if receipt := self._end(error):
            receipt.wait()

    async def __aenter__(self) -> Self:
        self._forget_earlier_run()
        if self._draft.is_write and not self._goes_on:
            await await_through(admit(self._draft))
        return self._begin()

    async def __aexit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if receipt := self._end(error):
            await receipt.wait_async()

    def go_on(self, status: Status) -> None:
        """Its block has only handed out its work. The next block does that, as the same attempt."""
        self.status, self._goes_on = status, True

    def _forget_earlier_run(self) -> None:
        """A block that is entered again must not report an earlier run's ref or failure."""
        if self._before_any_run is None:
            self._before_any_run = self.status, self._is_status_stated, self._draft.added.copy()
        elif self._has_ended and not self._goes_on:
            self.status, self._is_status_stated, added = self._before_any_run
            self.result, self.error, self._draft.added = None, None, added.copy()

    def _begin(self) -> Self:
        self._outer, self._goes_on = _current.get(), False
        _current.set(self)
        return self

    def _end(self, error: BaseException | None) -> Stored | None:
        _current.set(self._outer)
        self._has_ended = True
        draft = self._draft
        if self.result is not None:
            draft.added["result"] = snapshot(self.result)
        if (error := error if self.error is None else self.error) is None:
            draft.status = self._status_on_return()
        else:
            if isinstance(error, Failed):
                self._fail(error)
            # Not as its result, where it would outlast a replay that returns nothing.
            draft.added["attempt_error"] = snapshot(self._described(error))
        if error or self.status != "started":  # Else it has handed out work that is yet to be done.
            draft.took_key = bool(draft.took_key)
        return self._send()

    def _status_on_return(self) -> Status:
        if self.status not in ("committed", "held") or self._is_status_stated:
            return self.status
        draft, tool = self._draft, self._recorder.policy.catalog.tool(self._draft.tool)
        ref = draft.added.get("external_ref") or draft.fields.get("external_ref")
        ending = ending_of_result(draft.added.get("result", b"null"), tool, ref)
        return self.status if ending == "committed" else ending

    def _fail(self, error: Failed) -> None:
        """That a tool inside it changed nothing does not say that this one did not."""
        if not any(error is each for each in self._failed_inside):
            self._draft.status = "failed"
        if self._outer:
            self._outer._failed_inside.append(error)

    def _add(self, fields: Fields) -> Stored | None:
        self._take(fields)
        return self._send() if self._draft.is_write or self._has_ended else None

    def _take(self, fields: Fields) -> None:
        draft, given = self._draft, usable(fields, fixed=("call_id", "tenant_id"))
        if "status" in given:
            self.status = draft.status = given.pop("status")
            self._is_status_stated = True
        if "class" in given:
            draft.is_write |= self._recorder.is_write(draft.tool, given["class"])
        if "idempotency_key" in given:
            draft.fields["idempotency_key"] = given["idempotency_key"]
            draft.took_key = True
        draft.added |= {name: snapshot(value) for name, value in given.items()}

    def _send(self) -> Stored | None:
        """A write's outcome is durable too: it holds the reference that an undo needs."""
        if self._draft.is_write:
            return self._draft.store(self._has_ended)
        self._recorder.outbox.put(self._draft.noted())
        return None

    def _described(self, error: BaseException) -> str:
        """Libraries put URLs with keys into their messages, and anyone may repeat an argument."""
        said, tool = [type(error).__name__], self._recorder.policy.catalog.tool(self._draft.tool)
        if isinstance(error, Failed) and not tool.redact:
            said += [each for each in error.args if isinstance(each, str)]
        return storable(scrubbed(": ".join(said), self._recorder.settings.secrets))
