"""Facts: what the projector has parsed from one span of the log, for the deciders."""

from msgspec import Struct

from amends.domain.actions.action import Key
from amends.domain.actions.reports import Report
from amends.domain.offsets import Partition


class FactsHeader(Struct, array_like=True):
    """Enough to tell whether the rest is needed."""

    partition: Partition
    start: int
    end: int
    projection: str = ""  # On Kafka, the database and the format that they were made for.


class Facts(FactsHeader):
    reports: list[Report] = []
    undo_messages: list[str] = []  # As JSON.
    reserved: list[Key] = []  # The actions that the holds speak of.
