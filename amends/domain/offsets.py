"""The log's topics, partitions and offsets."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class Topic(StrEnum):
    ACTIONS = "actions"
    UNDOS = "undos"
    DECISIONS = "decisions"
    REJECTS = "rejects"
    CONTROLS = "controls"
    HOLDS = "holds"
    CHECKSUMS = "checksums"
    ERASURES = "erasures"
    CHECKPOINTS = "checkpoints"
    FACTS = "facts"
    KEYS = "keys"


# Only Kafka has the other two. `facts` carries parsed events from projectors to deciders, and may
# be lost. `keys` has the keys of encrypted records, which no reader of the log sees.
LEDGER_TOPICS = tuple(topic for topic in Topic if topic not in (Topic.FACTS, Topic.KEYS))
AGENT_TOPICS = (Topic.ACTIONS, Topic.UNDOS, Topic.HOLDS)
FACT_TOPICS = (*AGENT_TOPICS, Topic.ERASURES)  # Their records reach the state stores as facts.
PROJECTED_TOPICS = (*FACT_TOPICS, Topic.DECISIONS, Topic.REJECTS)
# If one of these topics loses records, amends could do something twice, or bring a person back.
CRITICAL_TOPICS = (Topic.DECISIONS, Topic.CONTROLS, Topic.HOLDS, Topic.ERASURES)


class Partition(NamedTuple):
    topic: Topic
    number: int = 0

    def __str__(self) -> str:
        return f"{self.topic}/{self.number}"

    @classmethod
    def named(cls, name: str) -> "Partition":
        topic, _, number = name.partition("/")
        if not (number.isdecimal() and int(number) < 2**15):
            raise ValueError("should be a topic and a number, such as actions/0")
        return cls(Topic(topic), int(number))


# One partition, so that everything amends decides has one order.
DECISIONS = Partition(Topic.DECISIONS)
# Freezes, limits and tokens. It is small, so every reader reads all of it.
CONTROLS = Partition(Topic.CONTROLS)
# Checksums that reveal a loss of controls. Only the last record counts.
CHECKSUMS = Partition(Topic.CHECKSUMS)
# Requests to pass the gate. One partition, so that two writes never get the same budget.
HOLDS = Partition(Topic.HOLDS)

# What erasure and retention have removed.
ERASURES = Partition(Topic.ERASURES)
CHECKPOINTS = Partition(Topic.CHECKPOINTS)

FACTS = Partition(Topic.FACTS)
KEYS = Partition(Topic.KEYS)

# For each partition, the offset after the last record that is stored, or that has been processed.
Offsets = Mapping[Partition, int]


@dataclass(frozen=True)
class Span:
    """One partition's offsets from `start` up to, but excluding, `end`."""

    partition: Partition
    start: int
    end: int

    @classmethod
    def at(cls, partition: Partition, offset: int) -> "Span":
        return Span(partition, offset, offset + 1)

    @classmethod
    def of_place(cls, place: int) -> "Span":
        source, offset = divmod(place % 2**64, 2**48)
        topic = Topic.UNDOS if source % 2 else Topic.ACTIONS
        is_hold = source == source_number(HOLDS)
        return cls.at(HOLDS if is_hold else Partition(topic, source // 2), offset)


def count_behind(ends: Offsets, positions: Offsets) -> int:
    return sum(max(0, end - positions.get(partition, 0)) for partition, end in ends.items())


def source_number(partition: Partition) -> int:
    """Return a distinct number for each partition that agents write to."""
    if partition.topic is Topic.HOLDS:
        return 2**16 - 1
    return 2 * partition.number + (partition.topic is Topic.UNDOS)


def place(received_ms: int, source: int, offset: int) -> int:
    """Rank a record in one order over all partitions: by receive time, partition and offset."""
    return received_ms << 64 | source << 48 | offset
