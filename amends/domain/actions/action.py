"""An action as the ledger knows it, with all of its reports merged."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec import Struct

from amends.domain.events.models import OBJECT_FIELDS, ActionRecorded, Reversibility, Status
from amends.domain.values import exact_json
from amends.domain.values.times import EPOCH

# Who made a run. An action takes these from its earliest run that may have had an effect.
AUTHOR_FIELDS = ("prompt_version", "tool_version", "model", "agent_id")
# The unknown fields of an erased report, and of what state stores keep of a removed one.
IS_ERASED, IS_REMOVED = '{"amends_erased":true}', '{"amends_erased":true,"amends_removed":true}'


class Key(NamedTuple):
    tenant_id: str
    action_id: str


class ToolRun(NamedTuple):
    """One run of an action's tool, merged from the reports with one `amends_attempt`."""

    attempt: str
    ts: datetime
    received: datetime  # When the log received its first report.
    reported: datetime  # When the log first received a report with the run's current status.
    status: Status = "committed"
    has_started: bool = False  # Some report has the status `started`.
    place: int = 0  # The `offsets.place` of the first report.
    took_key: bool | None = None
    idempotency_key: str | None = None
    external_ref: str | None = None
    prompt_version: str | None = None
    tool_version: str | None = None
    model: str | None = None
    agent_id: str | None = None

    def with_report(self, report: "ToolRun") -> "ToolRun":
        """Merge in one more report, whose values override the earlier values."""
        latest = [old if new is None else new for old, new in zip(self[7:], report[7:])]  # noqa: B905
        return ToolRun(
            self.attempt,
            min(self.ts, report.ts),
            min(self.received, report.received),
            self.reported if self.status == report.status else report.reported,
            report.status,
            self.has_started or report.has_started,
            min(self.place, report.place),
            *latest,  # type: ignore[arg-type]
        )


def fold_runs(reports: Iterable[ToolRun]) -> tuple[ToolRun, ...]:
    """Merge single reports into runs, earliest first. A report overrides those before it."""
    runs: dict[str, ToolRun] = {}
    for report in reports:
        known = runs.get(report.attempt)
        runs[report.attempt] = known.with_report(report) if known else report
    return tuple(sorted(runs.values(), key=attrgetter("ts", "place")))


def receive_time_of(place: int) -> datetime:
    """Return when the log received a record, which is the high bits of its place."""
    return EPOCH + timedelta(milliseconds=place >> 64)


class Action(Struct, frozen=True, dict=True):
    """The `_text` fields are most of an action's size, so each is parsed only when it is read."""

    action_id: str
    tenant_id: str
    tool: str
    ts: datetime
    call_id: str | None = None
    agent_id: str | None = None
    model: str | None = None
    prompt_version: str | None = None
    tool_version: str | None = None
    class_: int | None = None
    reversibility: Reversibility | None = None
    status: Status = "committed"
    args_text: str | None = None
    result_text: str | None = None
    idempotency_key: str | None = None
    external_ref: str | None = None
    target: str | None = None  # The first, if there is a list. The rules read `targets`.
    subject: str | None = None
    prior_state_text: str | None = None
    new_state_text: str | None = None
    inverse_text: str | None = None
    window_until: datetime | None = None
    observed_by: tuple[str, ...] = ()
    caused_by: tuple[str, ...] = ()
    supersedes: str | None = None
    undoes: str | None = None
    undo_text: str | None = None
    pivot: bool = False
    amount_text: str | None = None
    currency: str | None = None
    caller_confirmed: bool | None = None
    url: str | None = None

    # The fields above are those of an event. The rest come from merging the reports.
    other_text: str | None = None  # The event fields that amends does not know.
    conflicts: tuple[str, ...] = ()  # The fields on which the reports disagree.
    runs: tuple[ToolRun, ...] = ()  # Earliest first. Empty if no report has an `amends_attempt`.
    undoes_ref: str | None = None
    target_list: tuple[str, ...] = ()  # Empty unless `target` was given as a list.
    place: int = 0  # The `offsets.place` of the first report.
    committed_place: int | None = None
    was_uncommitted: bool = False  # Some report has a status other than `committed`.
    only_proposed: bool = False  # Apart from updates, every report is a proposal.

    args = cached_property(lambda self: _parse(self.args_text))
    result = cached_property(lambda self: _parse(self.result_text))
    prior_state = cached_property(lambda self: _parse(self.prior_state_text))
    new_state = cached_property(lambda self: _parse(self.new_state_text))
    inverse = cached_property(lambda self: _parse(self.inverse_text))
    undo = cached_property(lambda self: _parse(self.undo_text))
    other = cached_property(lambda self: _parse(self.other_text) or {})

    @classmethod
    def from_values(cls, amount: Decimal | None = None, **values: Any) -> "Action":
        """Build an action from parsed values, such as `args` in place of `args_text`."""
        for name in (*OBJECT_FIELDS, "other"):
            if (value := values.pop(name, None)) is not None:
                values[f"{name}_text"] = exact_json.as_text(value)
        if isinstance(target := values.get("target"), tuple | list):
            values["target"], values["target_list"] = target[0], tuple(target)
        return cls(amount_text=None if amount is None else str(amount), **values)

    @classmethod
    def from_event(cls, event: ActionRecorded, received: datetime) -> "Action":
        values = {name: vars(event)[name] for name in EVENT_FIELDS.values() if name != "undo"}
        values["ts"] = ts = event.ts or received
        values["only_proposed"] = event.type == "action.proposed"
        values["pivot"] = bool(event.pivot)
        if event.window_seconds is not None and not event.window_until:
            values["window_until"] = ts + timedelta(seconds=event.window_seconds)
        return cls.from_values(**values)

    @cached_property
    def key(self) -> Key:
        return Key(self.tenant_id, self.action_id)

    @property
    def targets(self) -> tuple[str, ...]:
        return self.target_list or ((self.target,) if self.target else ())

    @property
    def amount(self) -> Decimal | None:
        return Decimal(self.amount_text) if self.amount_text else None

    @property
    def order(self) -> tuple[datetime, int]:
        return self.ts, self.place

    @property
    def has_effect(self) -> bool:
        """Whether the action may have changed something."""
        return self.class_ != 0 and self.status not in ("failed", "lapsed")

    @property
    def is_erased(self) -> bool:
        return IS_ERASED[1:-1] in (self.other_text or "") and "amends_erased" in self.other

    @property
    def is_held_by_amends(self) -> bool:
        return self.status == "held" and self.only_proposed

    @property
    def received(self) -> datetime | None:
        """When the log received the first report, or None if the action is not in the log."""
        return receive_time_of(self.place) if self.place >> 64 else None

    def written_fields(self) -> set[str] | None:
        """Return the fields of the target that the action wrote, or None if that is not known.

        With several targets it is not known, because `new_state` may describe only one of them.
        """
        is_known = isinstance(self.new_state, dict) and self.new_state and not self.target_list[1:]
        return set(self.new_state) if is_known else None

    def clashes_with(self, other: "Action") -> bool:
        """Return whether two writes to one target may have written the same field."""
        mine, theirs = self.written_fields(), other.written_fields()
        return mine is None or theirs is None or not mine.isdisjoint(theirs)

    def json_texts(self) -> Sequence[Any]:
        """Return the JSON fields unparsed, which is enough to detect a change."""
        return [getattr(self, f"{name}_text") for name in OBJECT_FIELDS]

    def as_dict(self, **more: Any) -> dict[str, Any]:
        """Return the event fields, as query answers and compensators receive them."""
        values = dict(zip(EVENT_FIELDS, _VALUES(self), strict=True)) | more
        values["observed_by"], values["caused_by"] = list(self.observed_by), list(self.caused_by)
        if self.target_list:
            values["target"] = list(self.target_list)
        return values | {name: value for name, value in self.other.items() if name not in values}


def _parse(text: str | None) -> Any:
    return exact_json.loads(text) if text else None


ATTRIBUTES = [name.removesuffix("_text") for name in Action.__struct_fields__]
EVENT_FIELDS = {name.rstrip("_"): name for name in ATTRIBUTES[: ATTRIBUTES.index("other")]}
_VALUES = attrgetter(*EVENT_FIELDS.values())
