"""How a role that works from the projection divides what it has yet to look at."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from amends.ledger import limits
from amends.ledger.places import Offsets, Partition, Span, Topic


@dataclass(frozen=True)
class Sweep:
    """What a role looks at in one go: spans of actions and undos, or one of decisions or holds."""

    spans: tuple[Span, ...]

    @property
    def ends(self) -> Offsets:
        return {span.partition: span.end for span in self.spans}

    def of(self, partition: Partition) -> Span | None:
        return next((span for span in self.spans if span.partition == partition), None)


def sweeps(starts: Offsets, ends: Offsets) -> Iterator[Sweep]:
    """Cover all that lies between. A query costs the same for one partition as for many."""
    due = [Span(p, starts.get(p, 0), end) for p, end in ends.items() if starts.get(p, 0) < end]
    for _, spans in groupby(due, _kind):
        taken, room = [], limits.SWEEP_EVENTS
        for span in spans:
            start = span.start
            while start < span.end:
                end = min(span.end, start + room)
                taken.append(Span(span.partition, start, end))
                start, room = end, room - (end - start)
                if not room:
                    yield Sweep(tuple(taken))
                    taken, room = [], limits.SWEEP_EVENTS
        if taken:
            yield Sweep(tuple(taken))


def _kind(span: Span) -> Topic:
    return Topic.ACTIONS if span.partition.topic is Topic.UNDOS else span.partition.topic
