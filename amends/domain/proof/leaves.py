"""The tree's leaves. Each is a record of the checkpoints topic, with the hash of a span of the log.

Checkpoints are kept for years, so the bytes of a leaf and the way it hashes must never change.
"""

import struct
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from hashlib import sha256
from itertools import pairwise
from typing import Annotated, Literal

from msgspec import DecodeError, Meta, Struct, json

from amends.domain import bounds
from amends.domain.format_versions import refuse_if_newer
from amends.domain.offsets import CHECKPOINTS, LEDGER_TOPICS, Offsets, Partition, Span, Topic
from amends.domain.proof.merkle import Tree

# No other topic may lose its oldest records.
EXPIRING_TOPICS = (Topic.ACTIONS, Topic.UNDOS, Topic.REJECTS)

_COVERED = "|".join(topic for topic in LEDGER_TOPICS if topic is not CHECKPOINTS.topic)
PARTITION_PATTERN = f"(?:{_COVERED})/[0-9]{{1,5}}"
_Natural = Annotated[int, Meta(ge=0, lt=2**48)]
_offset_and_time = struct.Struct(">QQ").pack


@lru_cache(maxsize=4096)
def partition_named(name: str) -> Partition:
    topic, _, number = name.partition("/")
    return Partition(Topic(topic), int(number))


class _Entry(Struct, frozen=True, gc=False, tag_field="type"):
    amends_version: Literal[1]
    at: Annotated[str, Meta(pattern=rf"^{PARTITION_PATTERN}\Z")]

    @property
    def partition(self) -> Partition:
        return partition_named(self.at)


class Leaf(_Entry, frozen=True, tag="leaf"):
    start: _Natural
    end: _Natural
    records: _Natural
    sha256: str

    @property
    def span(self) -> Span:
        return Span(self.partition, self.start, self.end)


class Cut(_Entry, frozen=True, tag="cut"):
    """Says that a partition has expired up to an offset which need not be the end of a leaf."""

    before: _Natural


encode_entry = json.Encoder().encode
_decode = json.Decoder(Leaf | Cut).decode


def read_entry(raw: bytes) -> Leaf | Cut | None:
    """Return None for a damaged record, which does not count."""
    try:
        entry: Leaf | Cut = _decode(raw)
    except (DecodeError, ValueError, RecursionError):
        refuse_if_newer(raw, "A record of the checkpoints topic")
        return None
    return entry


class LeafHasher:
    """Hashes a span's records in order: of each, its offset, its time and its placeholder."""

    def __init__(self, span: Span) -> None:
        self.span, self._records, self._hash = span, 0, sha256()

    def add(self, offset: int, received_ms: int, placeholder: bytes) -> None:
        self._hash.update(_offset_and_time(offset, received_ms) + sha256(placeholder).digest())
        self._records += 1

    def leaf(self) -> Leaf:
        at, start, end = str(self.span.partition), self.span.start, self.span.end
        return Leaf(1, at, start, end, self._records, self._hash.hexdigest())


class Leaves:
    """The leaves that count. One counts if it starts where its partition's last one ended, so of
    two that racing processes append for the same offsets, the first in the log counts."""

    def __init__(self) -> None:
        self.tree = Tree()
        self.trees: defaultdict[Partition, Tree] = defaultdict(Tree)  # Of one partition's leaves.
        self.cuts: dict[Partition, int] = {}
        self._boundaries: defaultdict[Partition, array[int]] = defaultdict(lambda: array("Q", [0]))

    def add(self, entry: Leaf | Cut | None) -> bool:
        """Return whether the entry is a leaf that counts."""
        if isinstance(entry, Cut):
            self.cuts[entry.partition] = max(entry.before, self.cuts.get(entry.partition, 0))
        if not (isinstance(entry, Leaf) and self.end(entry.partition) == entry.start < entry.end):
            return False
        self.tree.add(raw := encode_entry(entry))
        self.trees[entry.partition].add(raw)
        self._boundaries[entry.partition].append(entry.end)
        return True

    def end(self, partition: Partition) -> int:
        return self._boundaries[partition][-1]

    def boundary(self, partition: Partition, offset: int) -> int:
        """Return the last leaf boundary at or before the offset. Deleting the records before it
        leaves all the others verifiable."""
        boundaries = self._boundaries[partition]
        return boundaries[bisect_right(boundaries, offset) - 1]

    def spans_around(self, span: Span) -> Iterator[Span]:
        """Yield the spans of the leaves that have any offset of this one."""
        edges = self._boundaries[span.partition]
        first, last = bisect_right(edges, span.start) - 1, bisect_left(edges, span.end)
        return (Span(span.partition, *pair) for pair in pairwise(edges[first : last + 1]))

    def lacking(self, ends: Offsets, starts: Offsets) -> Iterator[Span]:
        """Yield the spans of the leaves that would reach `ends`. Expired offsets need none of
        their own, so the first span of a partition takes them in."""
        for partition in sorted(ends.keys() - {CHECKPOINTS}):
            start, size = self.end(partition), bounds.LEAF_OFFSETS
            while start < ends[partition]:
                first = max(start, starts.get(partition, 0))
                end = min(first - first % size + size, ends[partition])
                yield Span(partition, start, end)
                start = end
