"""An action as the ledger knows it, with all of its reports folded into one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta
from decimal import Decimal
from operator import attrgetter
from typing import Any, NamedTuple

from amends.domain.events.models import OBJECT_FIELDS, ActionRecorded, Reversibility, Status
from amends.domain.values.times import EPOCH

# Who made a run. An action has those of its earliest run that may have acted.
AUTHOR_FIELDS = ("prompt_version", "tool_version", "model", "agent_id")


class Key(NamedTuple):
    tenant_id: str
    action_id: str


class ToolRun(NamedTuple):
    """One run of an action's tool: what the reports with one `amends_attempt` say."""

    attempt: str
    ts: datetime
    received: datetime  # When the log received its first report.
    reported: datetime  # When it first received one with the run's present status.
    status: Status = "committed"
    has_started: bool = False  # Some report of it says `started`.
    place: int = 0  # Of its first report in the log.
    took_key: bool | None = None
    idempotency_key: str | None = None
    external_ref: str | None = None
    prompt_version: str | None = None
    tool_version: str | None = None
    model: str | None = None
    agent_id: str | None = None

    def with_report(self, report: "ToolRun") -> "ToolRun":
        """The run, with one more of its reports, whose values win over those before it."""
        stated = [old if new is None else new for old, new in zip(self[7:], report[7:])]  # noqa: B905
        return ToolRun(
            self.attempt,
            min(self.ts, report.ts),
            min(self.received, report.received),
            self.reported if self.status == report.status else report.reported,
            report.status,
            self.has_started or report.has_started,
            min(self.place, report.place),
            *stated,  # type: ignore[arg-type]
        )


def fold_runs(reports: Iterable[ToolRun]) -> tuple[ToolRun, ...]:
    """The runs, earliest first, from single reports in the order in which their values win."""
    runs: dict[str, ToolRun] = {}
    for report in reports:
        known = runs.get(report.attempt)
        runs[report.attempt] = known.with_report(report) if known else report
    return tuple(sorted(runs.values(), key=attrgetter("ts", "place")))


def received_at(place: int) -> datetime:
    """A place in the log begins with the millisecond at which the log received the record."""
    return EPOCH + timedelta(milliseconds=place >> 64)


@dataclass(frozen=True, slots=True, kw_only=True)
class Action:
    action_id: str
    tenant_id: str = "default"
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
    args: Any = None
    result: Any = None
    idempotency_key: str | None = None
    external_ref: str | None = None
    target: str | None = None
    prior_state: Any = None
    new_state: Any = None
    inverse: dict[str, Any] | None = None
    window_until: datetime | None = None
    observed_by: tuple[str, ...] = ()
    caused_by: tuple[str, ...] = ()
    supersedes: str | None = None
    undoes: str | None = None
    undo: dict[str, Any] | None = None
    pivot: bool = False
    amount: Decimal | None = None
    currency: str | None = None
    caller_confirmed: bool | None = None
    url: str | None = None

    # What the reports say together, beyond the fields of an event.
    other: dict[str, Any] = field(default_factory=dict)
    conflicts: tuple[str, ...] = ()  # The fields on which its reports disagree.
    runs: tuple[ToolRun, ...] = ()  # Earliest first. Empty if no report names its run.
    undoes_ref: str | None = None
    place: int = 0  # Of its first report in the log.
    committed_place: int | None = None
    was_uncommitted: bool = False  # Some report gave it a nearer status than committed.
    only_proposed: bool = False  # No agent has reported it as its own doing.

    # Worked out once, since the rules ask for them all the time.
    key: Key = field(init=False)
    order: tuple[datetime, int] = field(init=False)  # Greater for the later action.
    has_effect: bool = field(init=False)  # Whether it may have changed something.

    def __post_init__(self) -> None:
        has_effect = self.class_ != 0 and self.status not in ("failed", "lapsed")
        object.__setattr__(self, "key", Key(self.tenant_id, self.action_id))
        object.__setattr__(self, "order", (self.ts, self.place))
        object.__setattr__(self, "has_effect", has_effect)

    @classmethod
    def reported(cls, event: ActionRecorded, received: datetime) -> "Action":
        """The action as one report alone has it."""
        stated = {name: vars(event)[name] for name in EVENT_FIELDS.values() if name != "undo"}
        stated["ts"] = ts = event.ts or received
        stated["only_proposed"] = event.type == "action.proposed"
        if event.window_seconds is not None and not event.window_until:
            stated["window_until"] = ts + timedelta(seconds=event.window_seconds)
        return cls(**{name: value for name, value in stated.items() if value is not None})

    @property
    def is_held_by_amends(self) -> bool:
        return self.status == "held" and self.only_proposed

    @property
    def received(self) -> datetime | None:
        """When the log received its first report, if it has."""
        return received_at(self.place) if self.place >> 64 else None

    def written_fields(self) -> set[str] | None:
        """The fields of the target that it wrote, or None if it may have written any."""
        known = isinstance(self.new_state, dict) and self.new_state
        return set(self.new_state) if known else None

    def clashes_with(self, other: "Action") -> bool:
        """Whether two writes to one target may have written the same field."""
        mine, theirs = self.written_fields(), other.written_fields()
        return mine is None or theirs is None or not mine.isdisjoint(theirs)

    def bulk(self) -> Sequence[Any]:
        """Its JSON fields, in a form that serves only to tell whether they have changed."""
        return [getattr(self, name) for name in OBJECT_FIELDS]

    def as_dict(self, **more: Any) -> dict[str, Any]:
        """The fields of an event, as answers and compensators get them."""
        known = dict(zip(EVENT_FIELDS, _VALUES(self), strict=True)) | more
        known["observed_by"], known["caused_by"] = list(self.observed_by), list(self.caused_by)
        return known | {name: value for name, value in self.other.items() if name not in known}


_ATTRIBUTES = [each.name for each in fields(Action)]
EVENT_FIELDS = {name.rstrip("_"): name for name in _ATTRIBUTES[: _ATTRIBUTES.index("other")]}
_VALUES = attrgetter(*EVENT_FIELDS.values())
