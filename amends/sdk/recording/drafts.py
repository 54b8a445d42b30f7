"""An action as its agent knows it so far: its id, its fields, and the reports made from them."""

from collections.abc import Callable
from datetime import UTC, datetime

from amends.app.gate.seal_keys import seal_key
from amends.domain.events.models import Status
from amends.domain.gate import write_checks
from amends.domain.gate.holds import Grant, HoldFinished
from amends.domain.privacy.redaction import redacted_args
from amends.sdk.delivery.batches import SendReceipt
from amends.sdk.recording.call_history import CallHistory, new_id
from amends.sdk.recording.calls import current_call
from amends.sdk.recording.fields import Fields
from amends.sdk.recording.recorder import Recorder
from amends.sdk.recording.snapshots import first_unserialisable, snapshot, with_member


def new_run_id() -> str:
    """Return a value for `amends_attempt`, which tells the runs of one action apart."""
    return new_id()[:16]


class Draft:
    def __init__(
        self,
        recorder: Recorder,
        tool: str,
        args: object,
        fields: Fields,
        step: str | int | None = None,
        defaults: Fields | None = None,
    ) -> None:
        self.recorder, self.tool = recorder, tool
        self._args = snapshot(args)  # The tool may change its arguments, but reports must agree.
        self._unserialisable = first_unserialisable(args) if b'"<' in self._args else None
        self._given_key = fields.get("idempotency_key")
        call = current_call()
        self.fields = (defaults or {}) | recorder.fields | (call.fields if call else {}) | fields
        if call:
            self.fields |= {"call_id": call.call_id, "tenant_id": call.tenant_id}
        self.fields |= {"tool": tool, "ts": datetime.now(UTC), "amends_attempt": new_run_id()}
        self._history: CallHistory | None = None
        if call or ("call_id" in self.fields and step is not None):
            scope = (str(self.fields["tenant_id"]), str(self.fields["call_id"]))
            outer = call.history if call else CallHistory(scope, recorder.settings.id_key)
            self._history = outer if step is None else outer.nested(str(step))
        self._release_id: Callable[[], None] | None = None  # None while the draft has no id.
        self._take_id()
        self.status: Status = "started"
        self.added: dict[str, bytes] = {}  # Snapshots of the fields that were set later.
        self.is_write = recorder.is_write(tool, self.fields.get("class"))
        self.needs_hold = self._has_begun = False
        # Whether the tool has read its idempotency key. None while it still may.
        self.took_key: bool | None = None if self._given_key is None else True

    @property
    def action_id(self) -> str:
        return str(self.fields["action_id"])

    @property
    def is_proposal(self) -> bool:
        return "amends_attempt" not in self.fields

    def begin_run(self) -> None:
        """A block may be entered again after it failed or was blocked, which is a new run."""
        if self._has_begun:
            self.fields["amends_attempt"], self.status = new_run_id(), "started"
            self.took_key = self.took_key or None
        if not self._release_id:
            self._take_id()
        self._has_begun = True

    def become_proposal(self) -> None:
        self.fields.pop("amends_attempt", None)
        self.status, self.is_write, self.needs_hold = "held", True, True

    def release_id(self) -> None:
        """Free a blocked write's id, so that a step gets the same ids with or without the block."""
        release, self._release_id = self._release_id, None
        if release:
            release()

    def adopt(self, grant: Grant) -> None:
        """Take the id and time of the action that was approved, or that this one repeats."""
        self.fields |= {"action_id": grant.action_id, "ts": grant.ts or self.fields["ts"]}

    def hold_request(self) -> bytes:
        """Return a report with what only the agent knows, from its catalog and unredacted args."""
        catalog, extra = self.recorder.catalog, {}
        if why := write_checks.needs_approval(catalog, self.tool):
            extra[write_checks.APPROVAL_FIELD] = why
        if redacted_args(self._args, catalog.tool(self.tool)) != self._args:
            key = seal_key(self.recorder.settings)
            extra[write_checks.SEAL_FIELD] = write_checks.seal_of(self._args, key)
        if self._unserialisable:
            extra[write_checks.UNSEEN_FIELD] = self._unserialisable
        return self._encode(extra)

    def report(self, is_new: bool = True, **changes: object) -> bytes:
        """Return the current report. A write's is also added to the call's history, for undos."""
        report = self._encode(changes)
        if self.is_write and self._history:
            action_id = str(changes.get("action_id", self.action_id))
            self._history.add_write(action_id, report, changes.get("status", self.status), is_new)
        return report

    def send_never_ran(self, error: str) -> None:
        self.status, self.added["attempt_error"] = "failed", snapshot(error)
        self.send(has_ended=True)

    def send(self, has_ended: bool) -> SendReceipt:
        """Send the report. Tell the gate too, to release budget or keep a result for replays."""
        keeps_result = self.recorder.catalog.tool(self.tool).replay == "recorded"
        end = None
        if self.status == "failed" or (self.status == "committed" and keeps_result):
            end = self._reservation_update(self.status) if self.needs_hold and has_ended else None
        return self.recorder.outbox.send(self.report(), end=end)

    def take_key(self) -> SendReceipt | None:
        """Under a limit this is reported at once, so that a replay after a kill costs no budget."""
        is_first, self.took_key = not self.took_key, True
        if not (is_first and self.needs_hold and self._history and self._history.repeats_ids):
            return None
        return self.recorder.outbox.send(self.report(), end=self._reservation_update("started"))

    def _reservation_update(self, status: Status) -> HoldFinished:
        return HoldFinished(
            tenant_id=str(self.fields["tenant_id"]),
            action_id=self.action_id,
            attempt=self.fields.get("amends_attempt"),
            status=status,
            took_key=bool(self.took_key),
        )

    def _take_id(self) -> None:
        if self._history and self._history.repeats_ids:
            args = self.recorder.args_for_id(self.tool, self._args)
            action_id, self._release_id = self._history.next_id(self.tool, args)
        else:
            action_id, self._release_id = self.fields.get("action_id") or new_id(), lambda: None
        key = action_id if self._given_key is None else str(self._given_key)
        self.fields |= {"action_id": action_id, "idempotency_key": key}

    def _encode(self, changes: Fields) -> bytes:
        """Every report has all fields, so the catalog can fill it and reports need no order."""
        added = self.added.copy()
        fields = {name: value for name, value in self.fields.items() if name not in added}
        fields["status"] = self.status
        if self.is_write and self.took_key is not None and not self.is_proposal:
            fields["amends_took_key"] = self.took_key
        if self.is_proposal and self.status == "held":
            fields["type"] = "action.proposed"
        report = with_member(snapshot(fields | changes), "args", self._args)
        for name, value in added.items():
            report = with_member(report, name, value)
        return report
