"""`amends.RunningAction`: one tool call, from before it runs until its outcome is recorded."""

from contextvars import ContextVar
from typing import Any, Self

from amends.domain.errors import Misuse, scrub_secrets, storable_text
from amends.domain.events.models import Status
from amends.domain.undo.compensation import Failed
from amends.sdk.delivery.batches import SendReceipt
from amends.sdk.delivery.receipts import is_in_event_loop, run_steps, run_steps_async
from amends.sdk.gate.admission import admit
from amends.sdk.recording.drafts import Draft
from amends.sdk.recording.fields import Fields, keep_valid
from amends.sdk.recording.snapshots import snapshot, status_implied_by

_current: ContextVar["RunningAction | None"] = ContextVar("amends.action", default=None)


def current() -> "RunningAction":
    """Return the action of the running tool. Raises AmendsError outside a recorded tool."""
    if action := _current.get():
        return action
    raise Misuse("amends.current() works only inside a tool that a Ledger records.")


class RunningAction:
    """One tool call, from `Ledger.action` or `amends.current`. Use `with` or `async with`.

    For a write, entering and leaving each block until a report is durable. Entering raises Blocked
    if the write may not run, or its subclass Replayed if the write has a recorded result.

    Assign `result` inside the block. The action ends `committed`, unless `status` is changed, the
    result is an error, or the block raises: Failed makes it `failed`, and any other exception
    leaves it `started`. If a framework catches or wraps the tool's exception, assign it to `error`.
    """

    def __init__(self, draft: Draft, status: Status | None) -> None:
        self.result: Any = None
        self.error: BaseException | None = None
        self.status: Status = status or "committed"
        self._is_status_stated = status == "committed"  # If so, the result cannot overrule it.
        self.tenant_id = str(draft.fields["tenant_id"])
        self.call_id = str(draft.fields["call_id"]) if "call_id" in draft.fields else None
        self._draft, self._recorder = draft, draft.recorder
        self._has_ended = self._continues_run = False
        self._initial_state: tuple[Status, bool, dict[str, bytes]] | None = None
        self._outer: RunningAction | None = None
        self._inner_failures: list[Failed] = []

    @property
    def action_id(self) -> str:
        return self._draft.action_id

    @property
    def idempotency_key(self) -> str:
        """The key to pass to the provider, which is the same on a replay.

        Reading it tells amends that the tool passes it on, so that replays count as one effect. In
        sync code, the first read may block until that fact is durable.
        """
        if (receipt := self._draft.take_key()) and not is_in_event_loop():
            receipt.wait()
        return str(self._draft.fields["idempotency_key"])

    def set(self, **fields: Any) -> None:
        """Add fields such as `prior_state` or `external_ref`, during the block or after it.

        For a write, it blocks until they are durable. An invalid field is logged and dropped.
        """
        if receipt := self._set(fields):
            receipt.wait()

    async def aset(self, **fields: Any) -> None:
        """Do the same as `set`, without blocking the event loop."""
        if receipt := self._set(fields):
            await receipt.wait_async()

    def record(self, status: Status, **fields: Any) -> None:
        """Record a finished tool call, without a block or the gate. A write waits for the disk."""
        self._update({**fields, "status": status})
        self._draft.took_key = bool(self._draft.took_key)
        if receipt := self._send(has_ended=True):
            receipt.wait()

    def __enter__(self) -> Self:
        self._forget_earlier_run()
        if self._draft.is_write and not self._continues_run:
            run_steps(admit(self._draft))
        return self._begin()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if receipt := self._end(error):
            receipt.wait()

    async def __aenter__(self) -> Self:
        self._forget_earlier_run()
        if self._draft.is_write and not self._continues_run:
            await run_steps_async(admit(self._draft))
        return self._begin()

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if receipt := self._end(error):
            await receipt.wait_async()

    def continue_in_next_block(self, status: Status) -> None:
        """Make the next block part of the same run, for a tool that returned a coroutine."""
        self.status, self._continues_run = status, True

    def _forget_earlier_run(self) -> None:
        """A block that is entered again must not report an earlier run's ref or failure."""
        if self._initial_state is None:
            self._initial_state = self.status, self._is_status_stated, self._draft.added.copy()
        elif self._has_ended and not self._continues_run:
            self.status, self._is_status_stated, added = self._initial_state
            self.result, self.error, self._draft.added = None, None, added.copy()

    def _begin(self) -> Self:
        self._outer, self._continues_run = _current.get(), False
        _current.set(self)
        return self

    def _end(self, error: BaseException | None) -> SendReceipt | None:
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
            # In `result`, the error would survive a successful replay that returns nothing.
            draft.added["attempt_error"] = snapshot(self._describe(error))
        if error or self.status != "started":  # Otherwise unfinished work may yet read the key.
            draft.took_key = bool(draft.took_key)
        return self._send(has_ended=True)

    def _status_on_return(self) -> Status:
        if self.status not in ("committed", "held") or self._is_status_stated:
            return self.status
        draft, tool = self._draft, self._recorder.catalog.tool(self._draft.tool)
        ref = draft.added.get("external_ref") or draft.fields.get("external_ref")
        status = status_implied_by(draft.added.get("result", b"null"), tool, ref)
        return self.status if status == "committed" else status

    def _fail(self, error: Failed) -> None:
        """A Failed from a nested tool does not prove that this tool changed nothing."""
        if not any(error is inner for inner in self._inner_failures):
            self._draft.status = "failed"
        if self._outer:
            self._outer._inner_failures.append(error)

    def _set(self, fields: Fields) -> SendReceipt | None:
        self._update(fields)
        return self._send(self._has_ended) if self._draft.is_write or self._has_ended else None

    def _update(self, fields: Fields) -> None:
        draft, given = self._draft, keep_valid(fields, forbidden=("call_id", "tenant_id"))
        if "status" in given:
            self.status = draft.status = given.pop("status")
            self._is_status_stated = True
        if "class" in given:
            draft.is_write |= self._recorder.is_write(draft.tool, given["class"])
        if "idempotency_key" in given:
            draft.fields["idempotency_key"] = given["idempotency_key"]
            draft.took_key = True
        draft.added |= {name: snapshot(value) for name, value in given.items()}

    def _send(self, has_ended: bool) -> SendReceipt | None:
        """A write's outcome must be durable too, because it has the ref that an undo needs."""
        if self._draft.is_write:
            return self._draft.send(has_ended)
        self._recorder.outbox.buffer(self._draft.report())
        return None

    def _describe(self, error: BaseException) -> str:
        """Most messages are left out, because they may contain a URL's key or a secret argument."""
        parts, tool = [type(error).__name__], self._recorder.catalog.tool(self._draft.tool)
        if isinstance(error, Failed) and not tool.redact:
            parts += [arg for arg in error.args if isinstance(arg, str)]
        return storable_text(scrub_secrets(": ".join(parts), self._recorder.settings.secrets))
