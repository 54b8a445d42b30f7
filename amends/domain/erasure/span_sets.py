"""A set of the log's records, kept as spans, so that a long run of records takes no space."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

from amends.domain.offsets import Partition, Span


class SpanSet:
    def __init__(self, spans: Iterable[Span] = ()) -> None:
        # The starts and ends of the spans, alternating and in order.
        self.edges: dict[Partition, list[int]] = {}
        self.update(spans)

    def __bool__(self) -> bool:
        return bool(self.edges)

    def __iter__(self) -> Iterator[Span]:
        for partition, edges in self.edges.items():
            pairs = zip(edges[::2], edges[1::2], strict=True)
            yield from (Span(partition, *pair) for pair in pairs)

    def update(self, spans: Iterable[Span]) -> None:
        for span in (span for span in spans if span.start < span.end):
            edges = self.edges.setdefault(span.partition, [])
            first, last = bisect_left(edges, span.start), bisect_right(edges, span.end)
            edges[first:last] = [span.start] * (1 - first % 2) + [span.end] * (1 - last % 2)

    def has(self, span: Span) -> bool:
        edges = self.edges.get(span.partition, ())
        after = bisect_right(edges, span.start)
        return after % 2 == 1 and span.end <= edges[after]

    def within(self, span: Span) -> Iterator[Span]:
        """Yield the parts of a span that are in the set."""
        edges = self.edges.get(span.partition, ())
        for n in range(bisect_right(edges, span.start) // 2 * 2, bisect_left(edges, span.end), 2):
            yield Span(span.partition, max(edges[n], span.start), min(edges[n + 1], span.end))

    def gaps(self, span: Span) -> list[Span]:
        """Return the parts of a span that are not in the set."""
        edges = [span.start, *(n for s in self.within(span) for n in (s.start, s.end)), span.end]
        pairs = zip(edges[::2], edges[1::2], strict=True)
        return [Span(span.partition, start, end) for start, end in pairs if start < end]

    def offsets_in(self, span: Span) -> set[int]:
        return {n for part in self.within(span) for n in range(part.start, part.end)}

    def first_gap(self, partition: Partition, start: int = 0) -> int:
        """Return the first offset from `start` on that is not in the set."""
        edges = self.edges.get(partition, ())
        after = bisect_right(edges, start)
        return edges[after] if after % 2 else start
