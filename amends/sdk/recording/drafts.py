"""An action as its agent knows it so far: its id, and the reports that can be made of it."""

from collections.abc import Callable
from datetime import UTC, datetime

from amends.app.gate.seal_keys import seal_key
from amends.domain.events.models import Status
from amends.domain.gate.holds import Finished, Grant
from amends.domain.gate.write_checks import APPROVAL, SEAL, UNSEEN, needs_approval, sealed
from amends.domain.privacy.redaction import redacted_args
from amends.sdk.delivery.batches import Stored
from amends.sdk.recording.call_history import Trail, new_id
from amends.sdk.recording.calls import open_call
from amends.sdk.recording.fields import Fields
from amends.sdk.recording.recorder import Recorder
from amends.sdk.recording.snapshots import first_gap, snapshot, with_member


class Draft:
    def __init__(
        self,
        recorder: Recorder,
        tool: str,
        args: object,
        fields: Fields,
        step: str | int | None,
        defaults: Fields,
    ) -> None:
        self.recorder, self.tool = recorder, tool
        self._args = snapshot(args)  # The tool may change them, and its reports must agree.
        self._unseen = first_gap(args) if b'"<' in self._args else None
        self._own_key = fields.get("idempotency_key")
        call = open_call()
        self.fields = defaults | recorder.fields | (call.fields if call else {}) | fields
        if call:
            self.fields |= {"call_id": call.call_id, "tenant_id": call.tenant_id}
        self.fields |= {"tool": tool, "ts": datetime.now(UTC), "amends_attempt": new_id()[:16]}
        self._trail: Trail | None = None
        if call or ("call_id" in self.fields and step is not None):
            place = (str(self.fields["tenant_id"]), str(self.fields["call_id"]))
            whole = call.trail if call else Trail(place, recorder.settings.id_key)
            self._trail = whole if step is None else whole.part(str(step))
        self._give_back: Callable[[], None] | None = None
        self._take_id()
        self.status: Status = "started"
        self.added: dict[str, bytes] = {}
        self.is_write = recorder.is_write(tool, self.fields.get("class"))
        self.has_asked = self._has_begun = False
        # Whether the tool has taken its idempotency key. None while it still may.
        self.took_key: bool | None = None if self._own_key is None else True

    @property
    def action_id(self) -> str:
        return str(self.fields["action_id"])

    @property
    def is_proposal(self) -> bool:
        return "amends_attempt" not in self.fields

    def begin_attempt(self) -> None:
        """A block may be entered again, after its tool has failed or was blocked."""
        if self._has_begun:
            self.fields["amends_attempt"], self.status = new_id()[:16], "started"
            self.took_key = self.took_key or None
        if not self._give_back:
            self._take_id()
        self._has_begun = True

    def become_proposal(self) -> None:
        self.fields.pop("amends_attempt", None)
        self.status, self.is_write, self.has_asked = "held", True, True

    def give_id_back(self) -> None:
        """For a write that was not let run. A replay that is not stopped then has the same ids."""
        give_back, self._give_back = self._give_back, None
        if give_back:
            give_back()

    def adopt(self, grant: Grant) -> None:
        """It goes on as the action that was approved, or as the one that it repeats."""
        self.fields |= {"action_id": grant.action_id, "ts": grant.ts or self.fields["ts"]}

    def as_ask(self) -> bytes:
        """With what the gate cannot see: the agent's own catalog, and what redaction hides."""
        catalog, more = self.recorder.policy.catalog, {}
        if why := needs_approval(catalog, self.tool):
            more[APPROVAL] = why
        if redacted_args(self._args, catalog.tool(self.tool)) != self._args:
            more[SEAL] = sealed(self._args, seal_key(self.recorder.settings))
        if self._unseen:
            more[UNSEEN] = self._unseen
        return self._report(more)

    def noted(self, is_own: bool = True, **changes: object) -> bytes:
        """Its report, which the call remembers for its undos."""
        report = self._report(changes)
        if self.is_write and self._trail:
            action_id = str(changes.get("action_id", self.action_id))
            self._trail.note(action_id, report, changes.get("status", self.status), is_own)
        return report

    def never_ran(self, error: str) -> None:
        self.status, self.added["attempt_error"] = "failed", snapshot(error)
        self.store(has_ended=True)

    def store(self, has_ended: bool) -> Stored:
        """A failure gives its room back, and a result may be wanted for a replay."""
        replays = self.recorder.policy.catalog.tool(self.tool).replay == "recorded"
        end = None
        if self.status == "failed" or (self.status == "committed" and replays):
            end = self._for_the_book(self.status) if self.has_asked and has_ended else None
        return self.recorder.outbox.store(self.noted(), end=end)

    def take_key(self) -> Stored | None:
        """Under a limit this is reported at once, so that a replay after a kill needs no room."""
        is_news, self.took_key = not self.took_key, True
        if not (is_news and self.has_asked and self._trail and self._trail.repeats_ids):
            return None
        return self.recorder.outbox.store(self.noted(), end=self._for_the_book("started"))

    def _for_the_book(self, status: Status) -> Finished:
        return Finished(
            tenant_id=str(self.fields["tenant_id"]),
            action_id=self.action_id,
            attempt=self.fields.get("amends_attempt"),
            status=status,
            took_key=bool(self.took_key),
        )

    def _take_id(self) -> None:
        if self._trail and self._trail.repeats_ids:
            args = self.recorder.args_for_id(self.tool, self._args)
            action_id, self._give_back = self._trail.next_id(self.tool, args)
        else:
            action_id, self._give_back = self.fields.get("action_id") or new_id(), lambda: None
        key = action_id if self._own_key is None else str(self._own_key)
        self.fields |= {"action_id": action_id, "idempotency_key": key}

    def _report(self, changes: Fields) -> bytes:
        """Each is whole, so that the catalog can fill it and no other has to arrive first."""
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
