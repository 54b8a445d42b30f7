"""The entries of the erasures topic. They have nothing personal, and are kept for ever."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

import msgspec
from pydantic import (
    AfterValidator,
    AwareDatetime,
    ConfigDict,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationError,
)

from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.actions.reports import Report
from amends.domain.erasure.span_sets import SpanSet
from amends.domain.errors import Unreadable, explain_validation
from amends.domain.format_versions import refuse_if_newer
from amends.domain.offsets import Partition, Span
from amends.domain.undo.undo_messages import UndoMessage
from amends.domain.values.frozen import Frozen, Versioned

_FIELDS = Report.__struct_fields__
_BLANK: dict[str, Any] = dict.fromkeys(("observed_by", "caused_by", "target_list"), ())


def _by_name(report: Report) -> dict[str, Any]:
    values = zip(_FIELDS, msgspec.to_builtins(report), strict=True)
    return {name: value for name, value in values if value not in (None, (), [])}


def _as_report(value: object) -> Report:
    if isinstance(value, dict):
        value = list(map((_BLANK | value).get, _FIELDS))
    try:
        return msgspec.convert(value, Report)
    except msgspec.ValidationError as error:
        raise Unreadable(str(error)) from None


class Person(Frozen):
    tenant_id: str
    subject: str  # The pseudonym.
    at: AwareDatetime  # What is reported later about the time before this is erased too.

    @property
    def key(self) -> tuple[str, str]:
        return self.tenant_id, self.subject


class Erasure(Versioned):
    """Lists records that are about to be erased from the log, and restates what stays of them.

    A placeholder would not do, because it lacks what the catalog had read from the erased fields.
    """

    type: Literal["erasure"] = "erasure"
    person: Person | None = None  # None for records that arrived after their person's erasure.
    calls: Sequence[str] = ()  # Those that concern the person alone.
    reports: Sequence[Annotated[Report, PlainValidator(_as_report), PlainSerializer(_by_name)]] = ()
    undo_messages: Sequence[UndoMessage] = ()
    records: Sequence[Span] = ()  # Besides those of the reports and the messages.

    @property
    def actions(self) -> set[Key]:
        return {Key(report.tenant_id, report.action_id) for report in self.reports}

    @property
    def spans(self) -> list[Span]:
        places = [r.place for r in self.reports] + [m.place for m in self.undo_messages]
        return [*map(Span.of_place, places), *self.records]


def _partition_name(name: str) -> str:
    return str(Partition.named(name))


class Removal(Versioned):
    """Lists records that retention removes. Events are gone, and decisions become placeholders."""

    type: Literal["removal"] = "removal"
    age: timedelta  # The setting at the time.
    # The starts and ends of each partition's spans.
    records: dict[
        Annotated[str, AfterValidator(_partition_name)],
        list[tuple[NonNegativeInt, Annotated[int, Field(lt=2**48)]]],
    ]
    # What state stores keep of the actions that have a decision, so that none is undone twice.
    # Only a projector converts these.
    remains: Sequence[dict[str, Any]] = ()

    @classmethod
    def of(cls, spans: SpanSet, age: timedelta, remains: Iterable[Report] = ()) -> Self:
        records = {str(p): list(zip(n[::2], n[1::2], strict=True)) for p, n in spans.edges.items()}
        return cls(age=age, records=records, remains=list(map(_by_name, remains)))

    @property
    def reports(self) -> list[Report]:
        return list(map(_as_report, self.remains))

    @property
    def spans(self) -> list[Span]:
        named = ((Partition.named(name), pairs) for name, pairs in self.records.items())
        return [Span(partition, *pair) for partition, pairs in named for pair in pairs]


class Unreached(Frozen):
    """A place where something of the person may still be read."""

    what: str
    expires: AwareDatetime | None = None


class Receipt(Versioned):
    """Ends a person's erasure."""

    type: Literal["erasure.receipt"] = "erasure.receipt"
    person: Person
    by: str
    actions: int
    rejects: int
    records: int
    checked: Sequence[str]
    unreached: Sequence[Unreached]


ErasureEntry = Erasure | Receipt | Removal
_ENTRY: TypeAdapter[ErasureEntry] = TypeAdapter(
    Annotated[ErasureEntry, Field(discriminator="type")], config=ConfigDict(defer_build=True)
)
_LISTS = ("calls", "reports", "undo_messages", "records")


def encode_erasure(entry: ErasureEntry) -> Iterator[bytes]:
    """Yield the entry, in several parts if it is too large for one record."""
    raw = entry.model_dump_json(exclude_none=True).encode()
    if not isinstance(entry, Erasure) or len(raw) <= bounds.EVENT_BYTES // 2:
        yield raw
        return
    items = [(name, item) for name in _LISTS for item in getattr(entry, name)]
    if len(items) == 1:
        yield raw
        return
    for half in (items[: len(items) // 2], items[len(items) // 2 :]):
        lists = {name: [item for of, item in half if of == name] for name in _LISTS}
        yield from encode_erasure(entry.replace(**lists))


def read_erasure(raw: bytes) -> ErasureEntry:
    """Raises Unreadable, or TooNew, because skipping such an entry could bring a person back."""
    try:
        return _ENTRY.validate_json(raw)
    except ValidationError as error:
        refuse_if_newer(raw, "An entry of the erasures topic")
        raise Unreadable(f"an erasure cannot be read: {explain_validation(error)}") from None
