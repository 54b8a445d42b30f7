"""`amends.Ledger`: an agent's way in."""

import asyncio
import os
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from types import TracebackType
from typing import Any, Self, TypeVar, cast, overload

from amends.app.settings import Settings
from amends.domain import bounds
from amends.domain.errors import Misuse, quoted, storable
from amends.domain.privacy.paths import is_redacted
from amends.domain.undo.promises import promise_of_tool
from amends.sdk.delivery.destinations import address_of, connector
from amends.sdk.delivery.outbox import Outbox
from amends.sdk.delivery.receipts import await_through, wait_through
from amends.sdk.delivery.spool import Spool, mark_of
from amends.sdk.gate import admission
from amends.sdk.gate.controls_cache import ControlsCache
from amends.sdk.gate.saved_notices import SavedNotice
from amends.sdk.recording.call_history import new_id
from amends.sdk.recording.calls import Call, open_call
from amends.sdk.recording.drafts import Draft
from amends.sdk.recording.fields import Fields, checked, named, usable
from amends.sdk.recording.recorder import OnUnavailable, Recorder
from amends.sdk.recording.running_action import RunningAction
from amends.sdk.recording.snapshots import ending_of_result, first_gap, snapshot
from amends.sdk.recording.tools import recorded, takes_secret

F = TypeVar("F", bound=Callable[..., Any])


class Ledger:
    """Records what an agent's tools do. One serves all threads, tasks and forked children.

    Its destination is the server at AMENDS_URL, else AMENDS_KAFKA, else the embedded log.
    `settings` lie over the environment's, under the same names. A wrong setting or catalog raises
    here. Later, no fault in recording reaches a tool's caller, except as `Blocked`.

    In an outage, writes are recorded on disk and run. Those of class 3 and above, and unclassified
    ones, stop once nothing has been heard of freezes for a minute. `on_unavailable="spool"` lets
    those run too, and `"block"` stops every write at once.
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
        fields = checked(who | {"prompt_version": prompt_version, "tool_version": tool_version})
        chosen = Settings.from_environment({**os.environ, **(settings or {})}).anchored()
        catalog = chosen.load_catalog()
        connect, address = connector(chosen, catalog), address_of(chosen)
        spool = Spool(chosen.spool or chosen.data / "spool", address)
        saved = SavedNotice(spool.folder / f"{mark_of(' '.join(address))}.notice")
        controls_cache = ControlsCache(connect, catalog, saved)
        outbox = Outbox(connect, spool, controls_cache)
        self._recorder = Recorder(outbox, controls_cache, chosen, catalog, fields, on_unavailable)

    @overload
    def tool(self, function: F, /, *, name: str | None = None, **fields: Any) -> F: ...

    @overload
    def tool(self, /, *, name: str | None = None, **fields: Any) -> Callable[[F], F]: ...

    def tool(
        self, function: F | None = None, /, *, name: str | None = None, **fields: Any
    ) -> F | Callable[[F], F]:
        """Record each call of a function, sync or async. `fields` go into each of its actions."""
        if function is None:
            return partial(self.tool, name=name, **fields)
        tool = name or getattr(function, "__name__", None)
        if not (callable(function) and tool):
            raise Misuse('Write @ledger.tool or @ledger.tool(name="...") over a function.')
        tool, fields = _tool_name(tool), checked(fields)
        listed = self._recorder.policy.catalog.tool(tool)
        if hasattr(function, "__wrapped__") and (listed.redacts("args") or takes_secret(function)):
            raise Misuse(
                f"{tool} has arguments to redact, and a decorator that may shift them. "
                "Put @ledger.tool beneath its other decorators."
            )
        hides_key = is_redacted(("args", "idempotency_key"), listed.redact)

        def action_for(args: Fields) -> RunningAction:
            key = None if hides_key else args.get("idempotency_key")
            is_key = type(key) is str and 0 < len(key) <= bounds.ID_CHARS and key.isprintable()
            own = {"idempotency_key": key} | fields if is_key else fields
            return _running(Draft(self._recorder, tool, args, own, None, {}), own)

        return cast(F, recorded(function, action_for))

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
        """Record the block of a `with` or `async with` as one tool call.

        `step` names the decision that led to it, such as a model's id for the tool call. Running
        the same step again is a replay, and the same action. A `call_id` and a `tenant_id` among
        the fields serve where no call is open. `defaults` are fields that lie under the ledger's
        and the call's.
        """
        own, beneath = usable(fields), usable(dict(defaults or {}))
        return _running(Draft(self._recorder, _tool_name(tool), args, own, step, beneath), own)

    def propose(
        self, tool: str, args: object = None, /, *, step: str | int | None = None, **fields: Any
    ) -> str:
        """Have amends run a tool, after its `delay` and any approval, and return the action's id.

        Until then an undo withdraws it. `args` must be data. Raises Blocked if it is frozen or
        over a limit, and also if the destination is down, since a proposal is never spooled.
        """
        wait_through(admission.propose(draft := self._proposal(tool, args, step, fields)))
        return draft.action_id

    async def apropose(
        self, tool: str, args: object = None, /, *, step: str | int | None = None, **fields: Any
    ) -> str:
        """As `propose`, without holding up the event loop."""
        await await_through(admission.propose(draft := self._proposal(tool, args, step, fields)))
        return draft.action_id

    def promise(self, tool: str) -> str:
        """What can be said to a customer about taking it back, before anything is done."""
        return promise_of_tool(self._recorder.policy.catalog, tool)

    def call(
        self,
        call_id: str | int | None = None,
        *,
        tenant_id: str | None = None,
        step: str | int | None = None,
        undo_on_error: bool = False,
        **fields: Any,
    ) -> Call:
        """A conversation or run. `fields` go into each of its actions.

        Open it again, in any process, to continue it. Only the same `step` again is a replay.
        With `undo_on_error`, an exception that leaves the block asks for the undo of its writes.
        """
        outer = open_call()
        tenant_id = tenant_id or (outer.tenant_id if outer else self._recorder.fields["tenant_id"])
        given = {"call_id": new_id() if call_id in (None, "") else call_id, "tenant_id": tenant_id}
        checked_fields = checked(fields, fixed=("status", "idempotency_key")) | checked(given)
        return Call(
            self._recorder, checked_fields, None if step is None else str(step), undo_on_error
        )

    def record(self, /, **fields: Any) -> str:
        """Record an event, with the fields of the reference, and return its action's id.

        A read is buffered, and sent within a tenth of a second. Anything else is durable once
        this returns. An event that cannot be read is logged and ends in the rejects.
        """
        recorder, call, given = self._recorder, open_call(), named(fields)
        defaults = recorder.fields | call.fields if call else recorder.fields
        if given.get("type", "action.recorded") not in ("action.recorded", "action.proposed"):
            event = {"tenant_id": defaults["tenant_id"]} | _stamps(given["type"]) | given
            recorder.outbox.store(snapshot(event)).wait()
            return str(event.get("action_id", ""))

        event = {**defaults, "ts": datetime.now(UTC), **given}
        tool = str(event.get("tool"))
        if call and (event["call_id"], event["tenant_id"]) != (call.call_id, call.tenant_id):
            call = None
        is_write = recorder.is_write(tool, event.get("class"))
        if "action_id" not in event and call and call.trail.repeats_ids:
            args = recorder.args_for_id(tool, snapshot(event.get("args")))
            event["action_id"] = call.trail.next_id(tool, args)[0]
            if is_write and "type" not in event:  # A replay of the step has run the tool again.
                run = {
                    "amends_attempt": new_id()[:16],
                    "amends_took_key": "idempotency_key" in event,
                }
                event = run | event
        elif "action_id" not in event:
            event["action_id"] = new_id()
        action_id, report = str(event["action_id"]), snapshot(event)
        if not is_write:
            recorder.outbox.put(report)
            return action_id
        if call:
            status = event.get("status") or ending_of_result(
                snapshot(event.get("result")),
                recorder.policy.catalog.tool(tool),
                event.get("external_ref"),
            )
            call.trail.note(action_id, report, status)
        recorder.outbox.store(report).wait()
        return action_id

    async def arecord(self, /, **fields: Any) -> str:
        """As `record`, without holding up the event loop."""
        return await asyncio.to_thread(partial(self.record, **fields))

    def flush(self) -> bool:
        """Return once all that was recorded is durable. False means that some is in the spool."""
        return self._recorder.outbox.flush()

    def close(self) -> bool:
        """Flush, and hang up. It also happens at exit. Recording more connects again."""
        self._recorder.controls_cache.stop()
        return self._recorder.outbox.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def _proposal(self, tool: str, args: object, step: str | int | None, fields: Fields) -> Draft:
        if gap := first_gap(args):
            raise Misuse(f"{tool} cannot be proposed: its args hold a {gap}, which is not data.")
        return Draft(self._recorder, _tool_name(tool), args, checked(fields), step, {})


def _running(draft: Draft, own: Fields) -> RunningAction:
    return RunningAction(draft, own.get("status"))


def _tool_name(name: object) -> str:
    """A model may make up any name, and the action must still be recorded."""
    return storable(str(name), bounds.ID_CHARS) or "?"


def _stamps(kind: object) -> Fields:
    """What lets the ledger tell a repeat, which the spool may send, from news."""
    if kind == "undo.requested":
        return {"ts": datetime.now(UTC), "request_id": new_id()}
    return {"ts": datetime.now(UTC)} if kind == "undo.reported" else {}
