"""One tool call, from before it runs to its outcome."""

from collections.abc import Callable
from contextvars import ContextVar
from datetime import UTC, datetime
from types import TracebackType
from typing import Any, Self

from amends.ledger.compensation import Failed
from amends.ledger.errors import Blocked, Misuse, scrubbed, storable
from amends.ledger.events import Status
from amends.sdk.calls import open_call
from amends.sdk.destinations import NotTaken
from amends.sdk.fields import Fields, usable
from amends.sdk.receipts import Receipt
from amends.sdk.recorder import Recorder
from amends.sdk.snapshots import snapshot, with_member
from amends.sdk.trails import Trail, new_id

_current: ContextVar["RunningAction | None"] = ContextVar("amends.action", default=None)


def current() -> "RunningAction":
    """The action of the tool that is running."""
    if action := _current.get():
        return action
    raise Misuse("amends.current() works only inside a tool that a Ledger records.")


class RunningAction:
    """Use it with `with` or `async with`, around the tool.

    Inside the block, assign `result`. The action ends `committed`, unless the block raises or
    `status` is given another value. Where a framework catches or wraps what the tool raised,
    assign that to `error`.
    """

    action_id: str
    idempotency_key: str  # The same on a replay. Hand it to the provider.
    call_id: str | None
    tenant_id: str

    def __init__(
        self,
        recorder: Recorder,
        tool: str,
        args: object,
        fields: Fields,
        step: str | None = None,
        defaults: Fields | None = None,
    ) -> None:
        self.result: Any = None
        self.error: BaseException | None = None
        self.status: Status = fields.get("status", "committed")
        self._recorder, self._tool = recorder, tool
        self._args = snapshot(args)  # The tool may change them, and its reports must agree.
        self._trail: Trail | None = None
        self._give_back: Callable[[], None] = lambda: None

        call = open_call()
        self._fields = (defaults or {}) | recorder.fields | (call.fields if call else {}) | fields
        if call:
            self._fields |= {"call_id": call.call_id, "tenant_id": call.tenant_id}
        self.tenant_id = str(self._fields["tenant_id"])
        self.call_id = str(self._fields["call_id"]) if "call_id" in self._fields else None
        if call or (self.call_id and step is not None):
            place = (self.tenant_id, self.call_id or "")
            whole = call.trail if call else Trail(place, recorder.id_key)
            self._trail = whole if step is None else whole.part(step)
            self.action_id, self._give_back = self._trail.next_id(tool, self._args)
        else:
            self.action_id = new_id()
        self.idempotency_key = str(fields.get("idempotency_key", self.action_id))
        self._fields |= {
            "action_id": self.action_id,
            "tool": tool,
            "ts": datetime.now(UTC),
            "amends_attempt": new_id()[:16],
            "idempotency_key": self.idempotency_key,
        }
        self._is_write = recorder.is_write(tool, self._fields.get("class"))
        self._reported: Status = "started"
        self._has_ended = False
        self._added: dict[str, bytes] = {}
        self._outer: RunningAction | None = None
        self._failed_inside: list[Failed] = []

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
        """In place of a block, for what is over already. It is buffered, and never blocked."""
        self._take({**fields, "status": status})
        self._recorder.outbox.put(self._report())

    def __enter__(self) -> Self:
        if self._is_write:
            receipt = self._announce()
            try:
                failure = receipt.wait()
            except BaseException as error:
                self._never_ran(error)
                raise
            self._unless_blocked(failure)
        return self._begin()

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if receipt := self._end(error):
            receipt.wait()

    async def __aenter__(self) -> Self:
        if self._is_write:
            try:
                failure = await self._announce().wait_async()
            except BaseException as error:
                self._never_ran(error)
                raise
            self._unless_blocked(failure)
        return self._begin()

    async def __aexit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if receipt := self._end(error):
            await receipt.wait_async()

    def _announce(self) -> Receipt:
        return self._recorder.outbox.store(self._report(), may_spool=self._recorder.may_spool)

    def _unless_blocked(self, failure: Exception | None) -> None:
        if failure:
            self._give_back()
            if isinstance(failure, NotTaken):
                self._reported = "failed"
                self._report()  # For the call alone.
            else:  # Its `started` may yet arrive.
                self.record("failed", attempt_error="Blocked")
            detail = f"{self._tool} was not run, because it could not be recorded. {failure}"
            raise Blocked("unavailable", detail)

    def _never_ran(self, error: BaseException) -> None:
        self.record("failed", attempt_error=f"{type(error).__name__} before it ran")

    def _begin(self) -> Self:
        self._outer = _current.get()
        _current.set(self)
        return self

    def _end(self, error: BaseException | None) -> Receipt | None:
        _current.set(self._outer)
        self._has_ended = True
        if (error := error if self.error is None else self.error) is None:
            self._reported = self.status
        else:
            if isinstance(error, Failed):
                self._fail(error)
            # Not as its result, where it would outlast a replay that returns nothing.
            self._added["attempt_error"] = snapshot(self._described(error))
        if self.result is not None:
            self._added["result"] = snapshot(self.result)
        return self._send()

    def _fail(self, error: Failed) -> None:
        """That a tool inside it changed nothing does not say that this one did not."""
        if not any(error is each for each in self._failed_inside):
            self._reported = "failed"
        if self._outer:
            self._outer._failed_inside.append(error)

    def _add(self, fields: Fields) -> Receipt | None:
        self._take(fields)
        return self._send() if self._is_write or self._has_ended else None

    def _take(self, fields: Fields) -> None:
        given = usable(fields, fixed=("call_id", "tenant_id"))
        if "status" in given:
            self.status = self._reported = given.pop("status")
        if "class" in given:
            self._is_write |= self._recorder.is_write(self._tool, given["class"])
        self.idempotency_key = str(given.get("idempotency_key", self.idempotency_key))
        self._added |= {name: snapshot(value) for name, value in given.items()}

    def _send(self) -> Receipt | None:
        """A write's outcome is durable too: it holds the reference that an undo needs."""
        if self._is_write:
            return self._recorder.outbox.store(self._report())
        self._recorder.outbox.put(self._report())
        return None

    def _report(self) -> bytes:
        """Each is whole, so that the catalog can fill it and no other has to arrive first.

        The call remembers the latest, for its undos.
        """
        added = self._added.copy()
        fields = {name: value for name, value in self._fields.items() if name not in added}
        report = with_member(snapshot(fields | {"status": self._reported}), "args", self._args)
        for name, value in added.items():
            report = with_member(report, name, value)
        if self._is_write and self._trail:
            self._trail.note(self.action_id, report, self._reported)
        return report

    def _described(self, error: BaseException) -> str:
        """Libraries put URLs with keys into their messages, and anyone may repeat an argument."""
        said = [type(error).__name__]
        if isinstance(error, Failed) and not self._recorder.policy.catalog.tool(self._tool).redact:
            said += [each for each in error.args if isinstance(each, str)]
        return storable(scrubbed(": ".join(said), self._recorder.secrets))
