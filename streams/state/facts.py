"""Facts: what the projector has parsed from one span of the log, for the state stores."""

from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec import Struct

from amends.domain.actions.action import Key
from amends.domain.actions.reports import Report
from amends.domain.offsets import Partition, Span


class FactsHeader(Struct, array_like=True):
    """The first fields of Facts, which tell a store whether it needs to decode the rest."""

    partition: Partition
    start: int
    end: int
    projection: str = ""  # On Kafka, the database and store format that the facts are for.


class Retention(NamedTuple):
    since: datetime  # The first removal.
    age: timedelta  # The shortest that any removal had.

    def with_earlier(self, earlier: "Retention | None") -> "Retention":
        return Retention(earlier.since, min(self.age, earlier.age)) if earlier else self


class Facts(FactsHeader):
    reports: list[Report] = []
    undo_messages: list[str] = []  # As JSON.
    reserved: dict[int, Key] = {}  # The actions that the span's holds refer to, by offset.
    removed: list[Span] = []  # The records that retention has listed.
    retention: Retention | None = None
