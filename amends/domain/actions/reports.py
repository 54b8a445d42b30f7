"""A report or an update of an action, in the compact form in which it is sent on and stored."""

from datetime import datetime, timedelta
from operator import itemgetter
from typing import Any

from msgspec import Struct

from amends.domain.actions.action import IS_ERASED, IS_REMOVED
from amends.domain.events import models
from amends.domain.events.models import ActionRecorded, Reversibility, Status
from amends.domain.offsets import place
from amends.domain.values.exact_json import as_text
from amends.domain.values.times import EPOCH


class ActionFields(Struct, array_like=True, gc=False):
    """The fields that a single report and a merged action share.

    The amount and JSON values are text, which keeps their digits. JSON has its keys sorted.
    """

    tenant_id: str
    action_id: str
    ts: datetime
    tool: str | None
    status: Status | None
    class_: int | None
    reversibility: Reversibility | None
    call_id: str | None
    agent_id: str | None
    model: str | None
    prompt_version: str | None
    tool_version: str | None
    idempotency_key: str | None
    external_ref: str | None
    subject: str | None
    window_until: datetime | None
    observed_by: tuple[str, ...]
    caused_by: tuple[str, ...]
    supersedes: str | None
    undoes: str | None
    undoes_ref: str | None
    pivot: bool | None
    target: str | None  # The first, if there is a list.
    target_list: tuple[str, ...]  # Empty unless `target` was given as a list.
    amount: str | None
    currency: str | None
    caller_confirmed: bool | None
    url: str | None
    args: str | None
    result: str | None
    prior_state: str | None
    new_state: str | None
    inverse: str | None
    undo: str | None
    other: str | None  # The fields that amends does not know.

    @property
    def targets(self) -> tuple[str, ...]:
        return self.target_list or ((self.target,) if self.target else ())


class Report(ActionFields):
    """One event. Its fields are the columns of the table `reports`, in their order here."""

    window_seconds: float | None
    amends_attempt: str | None
    amends_took_key: bool | None
    is_update: bool
    is_proposal: bool
    dated: bool  # The event has a `ts`. If not, `ts` is when the log received it.
    received_ms: int
    source: int
    offset: int

    @property
    def place(self) -> int:
        return place(self.received_ms, self.source, self.offset)

    @property
    def is_erased(self) -> bool:
        return self.other in (IS_ERASED, IS_REMOVED)

    @property
    def is_removed(self) -> bool:
        return self.other == IS_REMOVED

    @property
    def received(self) -> datetime:
        return EPOCH + timedelta(milliseconds=self.received_ms)


_BLANK: dict[str, Any] = dict.fromkeys(ActionRecorded.model_fields) | {"caused_by": ()}
_NAMES = ActionFields.__struct_fields__
_PLAIN_VALUES = itemgetter(*_NAMES[_NAMES.index("tool") : _NAMES.index("target")])
_JSON_VALUES = itemgetter(*models.JSON_FIELDS, "inverse")


def report_of(event: models.ActionEvent, received_ms: int, source: int, offset: int) -> Report:
    is_update = type(event) is not ActionRecorded
    fields = _BLANK | event.__dict__ if is_update else event.__dict__
    ts, amount, undo = fields["ts"], fields["amount"], fields["undo"]
    listed = target if type(target := fields["target"]) is tuple else ()
    values = (*_JSON_VALUES(fields), undo and dict(undo), event.__pydantic_extra__ or None)
    row: tuple[Any, ...] = (
        fields["tenant_id"],
        fields["action_id"],
        ts or EPOCH + timedelta(milliseconds=received_ms),
        *_PLAIN_VALUES(fields),
        listed[0] if listed else target,
        listed,
        None if amount is None else format(amount, "f"),
        fields["currency"],
        fields["caller_confirmed"],
        fields["url"],
        *[None if value is None else as_text(value, True) for value in values],
        fields["window_seconds"],
        fields["amends_attempt"],
        fields["amends_took_key"],
        is_update,
        fields["type"] == "action.proposed",
        ts is not None,
        received_ms,
        source,
        offset,
    )
    return Report(*row)
