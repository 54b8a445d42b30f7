"""Where things are in the log."""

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
    FACTS = "facts"


# `facts` only carries parsed events from projectors to deciders on Kafka, and may be lost.
LEDGER_TOPICS = tuple(topic for topic in Topic if topic is not Topic.FACTS)
AGENT_TOPICS = (Topic.ACTIONS, Topic.UNDOS, Topic.HOLDS)
PROJECTED_TOPICS = (*AGENT_TOPICS, Topic.DECISIONS, Topic.REJECTS)
# What amends decides by. Without a part of one, something could be done twice.
KEPT_TOPICS = (Topic.DECISIONS, Topic.CONTROLS, Topic.HOLDS)


class Partition(NamedTuple):
    topic: Topic
    number: int = 0

    def __str__(self) -> str:
        return f"{self.topic}/{self.number}"


# One partition, so that everything amends decides has one order.
DECISIONS = Partition(Topic.DECISIONS)
# Freezes, limits and tokens. It is small, and whoever needs it reads it whole.
CONTROLS = Partition(Topic.CONTROLS)
# What the controls should be, so that a loss of them is noticed. Only the last record counts.
CHECKSUMS = Partition(Topic.CHECKSUMS)
# The writes that ask first. One partition, so that two never fit into the same room.
HOLDS = Partition(Topic.HOLDS)

FACTS = Partition(Topic.FACTS)

# For each partition, the offset after the last one that is there, or that has been dealt with.
Offsets = Mapping[Partition, int]


@dataclass(frozen=True)
class Span:
    """One partition's offsets from `start` up to, but without, `end`."""

    partition: Partition
    start: int
    end: int


def behind(ends: Offsets, positions: Offsets) -> int:
    return sum(max(0, end - positions.get(partition, 0)) for partition, end in ends.items())


def source(partition: Partition) -> int:
    """A number for each partition to which agents write."""
    if partition.topic is Topic.HOLDS:
        return 2**16 - 1
    return 2 * partition.number + (partition.topic is Topic.UNDOS)


def place(received_ms: int, source: int, offset: int) -> int:
    """One order for the records of all partitions: by when the log received them, then where."""
    return received_ms << 64 | source << 48 | offset
