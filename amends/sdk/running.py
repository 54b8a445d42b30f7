"""One tool call, from before it runs to its outcome."""

import json
from collections.abc import Callable, Generator
from contextvars import ContextVar
from datetime import UTC, datetime
from types import TracebackType
from typing import Any, Self

from amends.ledger.compensation import Failed
from amends.ledger.errors import Blocked, Misuse, Replayed, Unavailable, scrubbed, storable
from amends.ledger.events import Status
from amends.ledger.holds import Finished, Grant
from amends.ledger.shortening import is_stub
from amends.sdk.batches import Stored
from amends.sdk.calls import open_call
from amends.sdk.destinations import NotTaken
from amends.sdk.fields import Fields, usable
from amends.sdk.receipts import Receipt, Steps, await_through, wait_through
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
        self._is_admitted = self._has_asked = self._has_ended = False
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
        self._recorder.outbox.put(self._noted())

    def propose(self) -> str:
        """In place of a block: have amends run it. Returns its id."""
        self._as_proposal()
        wait_through(self._admission())
        return self.action_id

    async def apropose(self) -> str:
        self._as_proposal()
        await await_through(self._admission())
        return self.action_id

    def __enter__(self) -> Self:
        if self._is_write and not self._is_admitted:
            wait_through(self._admission())
        return self._begin()

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if receipt := self._end(error):
            receipt.wait()

    async def __aenter__(self) -> Self:
        if self._is_write and not self._is_admitted:
            await await_through(self._admission())
        return self._begin()

    async def __aexit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if receipt := self._end(error):
            await receipt.wait_async()

    def _as_proposal(self) -> None:
        self._fields["type"], self._reported, self._is_write = "action.proposed", "held", True
        del self._fields["amends_attempt"]

    def _admission(self) -> Steps:
        """Pass the gate and be recorded, or raise Blocked."""
        recorder, is_proposal = self._recorder, "type" in self._fields
        if self._has_ended:  # The block is entered again, to run the tool again.
            self._fields["amends_attempt"], self._reported = new_id()[:16], "started"
        if news := recorder.hearing.news(insist=not recorder.may_spool):
            yield from self._awaiting(news)
        frozen, must_ask = recorder.word_for(self._fields)
        if frozen:
            raise self._blocked("frozen", frozen)
        if not recorder.may_spool and recorder.hearing.is_deaf:
            deaf = f"freezes cannot be heard. {recorder.hearing.failure}"
            raise self._blocked("unavailable", deaf)

        self._has_asked = must_ask or is_proposal
        if self._has_asked:
            asked = recorder.outbox.ask(recorder.sealed(self._report(), self._tool, self._args))
            answer = yield from self._awaiting(asked)
        else:
            stored = recorder.outbox.store(self._noted(), may_spool=recorder.may_spool)
            answer = yield from self._awaiting(stored)
        if isinstance(answer, Grant):
            self._obey(answer, is_proposal)
        elif answer:
            self._not_recorded(answer, is_proposal)

    def _awaiting(self, receipt: Receipt[Any]) -> Generator[Receipt[Any], Any, Any]:
        try:
            return (yield receipt)
        except BaseException as error:
            self._never_ran(f"{type(error).__name__} before it ran")
            raise

    def _obey(self, grant: Grant, is_proposal: bool) -> None:
        if grant.outcome == "refused":
            raise self._blocked(grant.reason or "", grant.detail or "", was_repeat=grant.is_repeat)
        self.action_id = self._fields["action_id"] = grant.action_id
        if grant.outcome == "replayed":
            raise self._replayed(grant.result or "null")
        if not grant.lets_through(is_proposal):
            self._as_proposal()
            self._noted()  # So that the call can withdraw it.
            raise self._blocked("needs_approval", grant.detail or "", grant.action_id)
        self._noted()

    def _replayed(self, result: str) -> Blocked:
        self._reported, self._added["result"] = "committed", result.encode()
        self._recorder.outbox.recall(self._noted())
        said = f"{self._tool} was not run again, since it is committed as {self.action_id}"
        if is_stub(value := json.loads(result)):
            return Blocked("replayed", f"{said}. Its result was too large to keep.")
        replayed = Replayed("replayed", f"{said}.", self.action_id)
        replayed.result = value
        return replayed

    def _not_recorded(self, failure: Exception, is_proposal: bool) -> None:
        if not isinstance(failure, NotTaken):  # It may yet arrive.
            self._never_ran("Blocked")
            if is_proposal:
                raise Unavailable(
                    f"The proposal {self.action_id} may have arrived. It is reported as failed, "
                    f"which stops it if that arrives in time. {failure}"
                )
        elif not self._has_asked:
            self._reported = "failed"
            self._noted()
        raise self._blocked("unavailable", f"it could not be recorded. {failure}")

    def _blocked(
        self, reason: str, why: str, action_id: str | None = None, was_repeat: bool = False
    ) -> Blocked:
        """Its id is given back, unless an earlier run has used it: a replay has that run's ids."""
        if not was_repeat:
            self._give_back()
        return Blocked(reason, f"{self._tool} was not run: {why.removesuffix('.')}.", action_id)

    def _never_ran(self, error: str) -> None:
        self._fields.pop("type", None)  # A proposal would be read as held.
        self.record("failed", attempt_error=error)

    def _begin(self) -> Self:
        self._outer = _current.get()
        _current.set(self)
        return self

    def _end(self, error: BaseException | None) -> Stored | None:
        _current.set(self._outer)
        self._has_ended = True
        if (error := error if self.error is None else self.error) is None:
            self._reported = self.status
            self._is_admitted = self.status == "started"  # Its work goes on in another block.
        else:
            self._is_admitted = False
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

    def _add(self, fields: Fields) -> Stored | None:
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

    def _send(self) -> Stored | None:
        """A write's outcome is durable too: it holds the reference that an undo needs."""
        if self._is_write:
            return self._recorder.outbox.store(self._noted(), end=self._end_of_hold())
        self._recorder.outbox.put(self._noted())
        return None

    def _end_of_hold(self) -> Finished | None:
        """A failure gives its room back, and a result may be wanted for a replay."""
        status, tool = self._reported, self._recorder.policy.catalog.tool(self._tool)
        matters = status == "failed" or (status == "committed" and tool.replay == "recorded")
        if not (self._has_asked and self._has_ended and matters):
            return None
        named = {"tenant_id": self.tenant_id, "action_id": self.action_id}
        return Finished(**named, attempt=self._fields["amends_attempt"], status=status)

    def _noted(self) -> bytes:
        """Its report, which the call remembers for its undos."""
        report = self._report()
        if self._is_write and self._trail:
            self._trail.note(self.action_id, report, self._reported)
        return report

    def _report(self) -> bytes:
        """Each is whole, so that the catalog can fill it and no other has to arrive first."""
        added = self._added.copy()
        fields = {name: value for name, value in self._fields.items() if name not in added}
        report = with_member(snapshot(fields | {"status": self._reported}), "args", self._args)
        for name, value in added.items():
            report = with_member(report, name, value)
        return report

    def _described(self, error: BaseException) -> str:
        """Libraries put URLs with keys into their messages, and anyone may repeat an argument."""
        said = [type(error).__name__]
        if isinstance(error, Failed) and not self._recorder.policy.catalog.tool(self._tool).redact:
            said += [each for each in error.args if isinstance(each, str)]
        return storable(scrubbed(": ".join(said), self._recorder.secrets))
