"""Compares a log's records with its leaves, and the leaves with a checkpoint."""

from collections import defaultdict, deque
from itertools import filterfalse
from typing import Literal

from typing_extensions import TypedDict

from amends.domain.erasure.erased import Erased
from amends.domain.erasure.placeholders import is_placeholder, placeholder
from amends.domain.offsets import CHECKPOINTS, Offsets, Partition, Span
from amends.domain.proof.checkpoints import Checkpoint
from amends.domain.proof.leaves import EXPIRING_TOPICS, Cut, Leaf, LeafHasher, Leaves, read_entry

Change = Literal[
    "changed", "dropped", "added", "reordered", "erased", "rewritten", "unsigned", "damaged"
]


class Problem(TypedDict):
    place: str  # A partition, or a file.
    start: int | None  # The problem is in the offsets from `start` up to, but excluding, `end`.
    end: int | None
    change: Change
    detail: str


class Expired(TypedDict):
    partition: str
    before: int  # No record before this offset could be compared.


class Comparison:
    """Takes the checkpoints topic's records, then `begin`, the other records, and `finish`."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.erased = Erased()  # It must be up to date at `finish`.
        self.problems: list[Problem] = []
        self.expired: dict[Partition, int] = {}
        self.records = self.placeholders = self.removed = 0
        self._checkpoint, self._leaves = checkpoint, Leaves()
        self._waiting: defaultdict[Partition, deque[Leaf]] = defaultdict(deque)
        self._hashers: dict[Partition, LeafHasher] = {}
        self._ends: Offsets = {}
        # The offsets of the first and the latest record that each partition has shown.
        self._first: dict[Partition, int] = {}
        self._latest: dict[Partition, int] = {}
        self._unstored: dict[Span, Leaf | None] = {}
        self._placeholders: list[Span] = []  # Those that no erasure listed when they were read.
        self._short: list[tuple[Leaf, Leaf]] = []  # Leaves that lack records, and what they have.

    def add_entry(self, raw: bytes) -> None:
        entry = read_entry(raw)
        if not isinstance(entry, Leaf):
            self._leaves.add(entry)
        elif entry.end <= self._checkpoint.ends.get(entry.partition, 0) and self._leaves.add(entry):
            self._waiting[entry.partition].append(entry)

    def begin(self, ends: Offsets, expired_starts: Offsets) -> Offsets:
        """Return how far each partition is to be read."""
        for partition, start in expired_starts.items():
            self._leaves.add(Cut(1, str(partition), start))
        wanted = self._checkpoint.ends
        self._ends = {p: min(end, ends.get(p, 0)) for p, end in wanted.items()}
        # An export from just before the checkpoint has all its records, but not its last leaves.
        for span in self._leaves.lacking(self._ends, self._leaves.cuts):
            self._unstored[span] = None
            self._waiting[span.partition].append(LeafHasher(span).leaf())
        return self._ends

    def add_record(self, partition: Partition, offset: int, received_ms: int, raw: bytes) -> None:
        if offset >= self._ends.get(partition, 0):
            return
        if offset <= self._latest.get(partition, -1):
            place = Span(partition, offset, offset + 1)
            self._report(place, "reordered", "This record is repeated, or out of order.")
            return
        self._first.setdefault(partition, offset)
        self._latest[partition] = offset
        while (hasher := self._hasher(partition)).span.end <= offset:
            self._close_leaf(partition)
        hasher.add(offset, received_ms, placeholder(partition.topic, raw))
        self.records += 1
        if is_placeholder(partition.topic, raw):
            self.placeholders += 1
            if not self.erased.lists(place := Span.at(partition, offset)):
                self._placeholders.append(place)

    def finish(self) -> None:
        for place in filterfalse(self.erased.lists, self._placeholders):
            self._report(place, "erased", "Its personal part is gone, and no erasure lists it.")
        for partition, waiting in self._waiting.items():
            while waiting:
                self._close_leaf(partition)
        for short, left in self._short:
            if not self._count_if_removed(short, left):
                self._report_count(short, left)
        for leaf in self._unstored.values():
            self._leaves.add(leaf)
        signed, found = self._checkpoint, Checkpoint.of(self._leaves, self._checkpoint.key)
        for partition, end in signed.ends.items():
            if (reached := self._ends[partition]) < end:
                detail = f"The partition ends at {reached}, and the checkpoint goes on to {end}."
                self._report(Span(partition, reached, end), "dropped", detail)
            elif found.roots.get(partition) != signed.roots[partition]:
                detail = "The leaves for these offsets are missing, or are not the signed ones."
                self._report(Span(partition, 0, end), "rewritten", detail)
            cut, removed = self._cut(partition), self.erased.removed.first_gap(partition)
            if partition.topic in EXPIRING_TOPICS and cut > removed:
                self.expired[partition] = max(cut, self.expired.get(partition, 0))
        if not self.problems and (found.size, found.root) != (signed.size, signed.root):
            detail = "The leaves are missing, or are not in the order that was signed."
            self._report(Span(CHECKPOINTS, 0, signed.size), "rewritten", detail)

    def _hasher(self, partition: Partition) -> LeafHasher:
        if partition not in self._hashers:
            self._hashers[partition] = LeafHasher(self._waiting[partition][0].span)
        return self._hashers[partition]

    def _close_leaf(self, partition: Partition) -> None:
        found = self._hasher(partition).leaf()
        del self._hashers[partition]
        leaf = self._waiting[partition].popleft()
        if leaf.span in self._unstored:
            self._unstored[leaf.span] = found
        elif found == leaf or leaf.end > self._ends[partition]:  # `finish` reports a lost end.
            return
        elif found.records == leaf.records:
            self._report(leaf.span, "changed", "A record was changed, or is in another's place.")
        elif found.records > leaf.records or partition.topic not in EXPIRING_TOPICS:
            self._report_count(leaf, found)
        elif self._count_if_removed(leaf, found):
            return
        elif leaf.start < self._cut(partition):  # Kafka's own retention may stop within a leaf.
            self.expired[partition] = leaf.end
            self.records -= found.records
        else:  # Retention may have listed it since `erased` was read.
            self._short.append((leaf, found))

    def _count_if_removed(self, leaf: Leaf, found: Leaf) -> bool:
        if is_removed := self.erased.removed.has(leaf.span):
            self.removed += leaf.records
            self.records -= found.records
        return is_removed

    def _report_count(self, leaf: Leaf, found: Leaf) -> None:
        detail = f"The number of records is {found.records}, and was {leaf.records}."
        self._report(leaf.span, "added" if found.records > leaf.records else "dropped", detail)

    def _cut(self, partition: Partition) -> int:
        """A cut excuses nothing after a record that is still there."""
        first = self._first.get(partition, self._ends[partition])
        return min(self._leaves.cuts.get(partition, 0), first)

    def _report(self, span: Span, change: Change, detail: str) -> None:
        place, start, end = str(span.partition), span.start, span.end
        self.problems.append(
            Problem(place=place, start=start, end=end, change=change, detail=detail)
        )
