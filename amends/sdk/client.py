"""`amends.Ledger`, the entry point of the SDK."""

import asyncio
import os
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self, TypeVar, cast, overload

from amends.app.settings import Settings
from amends.domain import bounds
from amends.domain.errors import Misuse, quoted, storable_text
from amends.domain.privacy.paths import is_redacted
from amends.domain.undo.promises import promise_of_tool
from amends.sdk.delivery.receipts import run_steps, run_steps_async
from amends.sdk.gate import admission
from amends.sdk.recording.call_history import new_id
from amends.sdk.recording.calls import Call, current_call
from amends.sdk.recording.drafts import Draft, new_run_id
from amends.sdk.recording.fields import Fields, keep_valid, normalise_fields, validate
from amends.sdk.recording.recorder import OnUnavailable, Recorder
from amends.sdk.recording.running_action import RunningAction
from amends.sdk.recording.snapshots import first_unserialisable, snapshot, status_implied_by
from amends.sdk.recording.tools import has_secret_parameter, wrap_tool

F = TypeVar("F", bound=Callable[..., Any])


class Ledger:
    """Records an agent's tool calls. One instance serves all threads, tasks and forked children.

    Events go to the server at AMENDS_URL, else to AMENDS_KAFKA, else to the embedded log.
    `settings` override environment variables of the same names. The constructor does not wait for
    the destination, and raises AmendsError for a wrong setting or catalog. After that, a fault in
    recording reaches a tool's caller only as Blocked.

    During an outage, writes are spooled to disk and still run. Writes of class 3 and above, and
    unclassified ones, are blocked once the agent's copy of the freezes is a minute old.
    `on_unavailable="spool"` lets those run too, and `"block"` blocks every write at once.
    """

    def __init__(
        self,
        *,
        agent_id: str | None = None,
        prompt_version: str | None = None,
        model: str | None = None,
        tool_version: str | None = None,
        tenant_id: str = "default",
        on_unavailable: OnUnavailable = None,
        settings: Mapping[str, str] | None = None,
    ) -> None:
        if on_unavailable not in (None, "spool", "block"):
            raise Misuse(f'on_unavailable is "spool" or "block", not {quoted(on_unavailable)}.')
        who = {"agent_id": agent_id, "model": model, "tenant_id": tenant_id or "default"}
        fields = validate(who | {"prompt_version": prompt_version, "tool_version": tool_version})
        resolved = Settings.from_environment({**os.environ, **(settings or {})})
        self._recorder = Recorder(resolved.with_absolute_paths(), fields, on_unavailable)

    @overload
    def tool(self, function: F, /, *, name: str | None = None, **fields: Any) -> F: ...

    @overload
    def tool(self, /, *, name: str | None = None, **fields: Any) -> Callable[[F], F]: ...

    def tool(
        self, function: F | None = None, /, *, name: str | None = None, **fields: Any
    ) -> F | Callable[[F], F]:
        """Decorate a sync or async function, so that each call of it is an action with `fields`.

        A write waits for a durable record before it runs and again before it returns, and raises
        Blocked if it may not run. A read is buffered. Decorating raises AmendsError for an invalid
        field, a generator, or a function that is recorded already.
        """
        if function is None:
            return partial(self.tool, name=name, **fields)
        tool = name or getattr(function, "__name__", None)
        if not (callable(function) and tool):
            raise Misuse('Write @ledger.tool or @ledger.tool(name="...") over a function.')
        tool, fields = _tool_name(tool), validate(fields)
        entry = self._recorder.catalog.tool(tool)
        is_wrapped = hasattr(function, "__wrapped__")
        if is_wrapped and (entry.redacts("args") or has_secret_parameter(function)):
            raise Misuse(
                f"{tool} has arguments to redact, and a decorator that may shift them. "
                "Put @ledger.tool beneath its other decorators."
            )
        hides_key = is_redacted(("args", "idempotency_key"), entry.redact)

        def action_for(args: Fields) -> RunningAction:
            key = None if hides_key else args.get("idempotency_key")
            is_key = type(key) is str and 0 < len(key) <= bounds.ID_CHARS and key.isprintable()
            given = {"idempotency_key": key} | fields if is_key else fields
            return RunningAction(Draft(self._recorder, tool, args, given), given.get("status"))

        return cast(F, wrap_tool(function, action_for))

    def action(
        self,
        tool: str,
        args: object = None,
        /,
        *,
        step: str | int | None = None,
        defaults: Mapping[str, Any] | None = None,
        **fields: Any,
    ) -> RunningAction:
        """Return a context manager that records its block as one tool call.

        `step` names what led to the tool call, such as a model's id for it. The same step again is
        a replay of the same action. `call_id` and `tenant_id` count only if no call is open. The
        ledger's and the call's fields override `defaults`. An invalid field is logged and dropped.
        """
        fields, defaults = keep_valid(fields), keep_valid(dict(defaults or {}))
        draft = Draft(self._recorder, _tool_name(tool), args, fields, step, defaults)
        return RunningAction(draft, fields.get("status"))

    def propose(
        self, tool: str, args: object = None, /, *, step: str | int | None = None, **fields: Any
    ) -> str:
        """Have amends run a tool after its `delay` and any approval, and return the action's id.

        It blocks until the ledger has the proposal, which is never spooled. Until the tool runs, an
        undo withdraws it. Raises Blocked if the gate refuses it or the destination is down, and
        another AmendsError if `args` have no JSON form or the proposal may have arrived unanswered.
        """
        run_steps(admission.propose(draft := self._proposal(tool, args, step, fields)))
        return draft.action_id

    async def apropose(
        self, tool: str, args: object = None, /, *, step: str | int | None = None, **fields: Any
    ) -> str:
        """Do the same as `propose`, without blocking the event loop."""
        await run_steps_async(admission.propose(draft := self._proposal(tool, args, step, fields)))
        return draft.action_id

    def promise(self, tool: str) -> str:
        """Say how the catalog lets a tool be undone, in words for a customer. It does not block."""
        return promise_of_tool(self._recorder.catalog, tool)

    def call(
        self,
        call_id: str | int | None = None,
        *,
        tenant_id: str | None = None,
        step: str | int | None = None,
        undo_on_error: bool = False,
        **fields: Any,
    ) -> Call:
        """Return a context manager for a conversation or agent run, whose actions get `fields`.

        Open the same `call_id` again, in any process, to continue the call. Only the same `step`
        again is a replay. With `undo_on_error`, an exception that leaves the block requests the
        undo of the block's writes. Raises AmendsError for an invalid field.
        """
        outer = current_call()
        tenant_id = tenant_id or (outer.tenant_id if outer else self._recorder.fields["tenant_id"])
        ids = {"call_id": new_id() if call_id in (None, "") else call_id, "tenant_id": tenant_id}
        fields = validate(fields, forbidden=("status", "idempotency_key")) | validate(ids)
        return Call(self._recorder, fields, None if step is None else str(step), undo_on_error)

    def record(self, /, **fields: Any) -> str:
        """Record an event of any type, without asking the gate, and return its action's id.

        A read is buffered, and sent within a tenth of a second. For anything else, this blocks
        until the event is in the ledger or the spool. An invalid event is logged and rejected.
        """
        recorder, call, given = self._recorder, current_call(), normalise_fields(fields)
        defaults = recorder.fields | call.fields if call else recorder.fields
        if given.get("type", "action.recorded") not in ("action.recorded", "action.proposed"):
            event = {"tenant_id": defaults["tenant_id"]} | _identifying(given["type"]) | given
            recorder.outbox.send(snapshot(event)).wait()
            return str(event.get("action_id", ""))

        event = {**defaults, "ts": datetime.now(UTC), **given}
        tool = str(event.get("tool"))
        if call and (event["call_id"], event["tenant_id"]) != (call.call_id, call.tenant_id):
            call = None
        is_write = recorder.is_write(tool, event.get("class"))
        if "action_id" not in event and call and call.history.repeats_ids:
            args = recorder.args_for_id(tool, snapshot(event.get("args")))
            event["action_id"] = call.history.next_id(tool, args)[0]
            if is_write and "type" not in event:  # Each replay of the step is another run.
                took_key = "idempotency_key" in event
                event = {"amends_attempt": new_run_id(), "amends_took_key": took_key} | event
        elif "action_id" not in event:
            event["action_id"] = new_id()
        action_id, report = str(event["action_id"]), snapshot(event)
        if not is_write:
            recorder.outbox.buffer(report)
            return action_id
        if call:
            status = event.get("status") or status_implied_by(
                snapshot(event.get("result")),
                recorder.catalog.tool(tool),
                event.get("external_ref"),
            )
            call.history.add_write(action_id, report, status)
        recorder.outbox.send(report).wait()
        return action_id

    async def arecord(self, /, **fields: Any) -> str:
        """Do the same as `record`, without blocking the event loop."""
        return await asyncio.to_thread(partial(self.record, **fields))

    def flush(self) -> bool:
        """Block until all recorded events are sent, trying the spool for up to 10 seconds.

        It returns False if some events still wait in the spool, and does not raise.
        """
        return self._recorder.outbox.flush()

    def close(self) -> bool:
        """Flush and disconnect, as also happens at exit. Recording more connects again."""
        self._recorder.controls_cache.stop()
        return self._recorder.outbox.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _proposal(self, tool: str, args: object, step: str | int | None, fields: Fields) -> Draft:
        if kind := first_unserialisable(args):
            raise Misuse(f"{tool} cannot be proposed: its args have a {kind}, which is not data.")
        return Draft(self._recorder, _tool_name(tool), args, validate(fields), step)


def _tool_name(name: object) -> str:
    """Make the name storable, because a model may invent any name and it must be recorded."""
    return storable_text(str(name), bounds.ID_CHARS) or "?"


def _identifying(event_type: object) -> Fields:
    """Return fields by which the ledger recognises an event that the spool has sent twice."""
    if event_type == "undo.requested":
        return {"ts": datetime.now(UTC), "request_id": new_id()}
    return {"ts": datetime.now(UTC)} if event_type == "undo.reported" else {}
