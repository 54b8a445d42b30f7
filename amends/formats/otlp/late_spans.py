"""Joins spans across HTTP requests, because a parent is exported after its children.

A span is forgotten only to free memory, never because it was reported. So a request that is retried
after a failed write gives the same reports. Spans may contain secrets, and stay in memory.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.values import exact_json
from amends.formats.otlp.span_fields import Context, Resource
from amends.formats.otlp.spans import SpanBuffer, SpanNode, SpanReport, ToolSpan

_ENTRY_BYTES = 600  # Python's overhead for one entry, beside its text.


class _KeptSpan(NamedTuple):
    """A tool span that was reported before all of its ancestors had arrived."""

    node: SpanNode
    resource: Context
    fields: bytes  # Kept as JSON, so that the size is known.
    first_inherited: dict[str, str]


class _SenderSpans:
    def __init__(self) -> None:
        self.nodes: OrderedDict[str, SpanNode] = OrderedDict()
        self.kept: dict[str, dict[str, _KeptSpan]] = {}  # By trace, then by span.
        self.size = 0

    def keep(self, key: str, node: SpanNode, kept: _KeptSpan | None) -> None:
        previous = self.forget(key) if key in self.nodes else None
        self.nodes[key] = node
        if kept := kept or previous:
            self.kept.setdefault(node.trace, {})[key] = kept
        self.size += _size(node, kept)

    def forget(self, key: str) -> _KeptSpan | None:
        node = self.nodes.pop(key)
        kept = self.kept.get(node.trace, {}).pop(key, None)
        if kept and not self.kept[node.trace]:
            del self.kept[node.trace]
        self.size -= _size(node, kept)
        return kept

    def forget_oldest(self) -> None:
        self.forget(next(iter(self.nodes)))


class TraceRequest:
    """One OTLP request, read together with the spans that its sender sent earlier."""

    def __init__(self, earlier: _SenderSpans, request: dict[str, Any], catalog: Catalog) -> None:
        self._earlier, self._spans = earlier, SpanBuffer(catalog, earlier.nodes)
        self._requeued: dict[str, _KeptSpan] = {}
        self._to_keep: dict[str, _KeptSpan] = {}
        self._spans.add(request)
        arrived = self._spans.seen
        for trace in dict.fromkeys(node.trace for node in arrived.values()):
            for key, kept in earlier.kept.get(trace, {}).items():
                ancestors = self._spans.ancestors(kept.node)
                if key not in arrived and any(ancestor in arrived for ancestor in ancestors):
                    self._requeued[key] = kept
                    resource = Resource(kept.resource, {})
                    fields = exact_json.loads(kept.fields.decode())
                    span = ToolSpan("an earlier span", key, kept.node, resource, fields)
                    self._spans.enqueue(span)

    def reports(self) -> Iterator[tuple[SpanReport, bool]]:
        """Yield each tool span, and whether it is from an earlier request and has new fields."""
        for report in self._spans.reports():
            kept = self._requeued.get(report.span.key)
            if not kept or report.span.outer or report.inherited != kept.first_inherited:
                yield report, bool(kept)

    def note_accepted(self, report: SpanReport) -> None:
        span = report.span
        previous = self._requeued.get(span.key)
        if previous or not report.is_complete:
            fields = exact_json.dumps(report.fields)
            first = previous.first_inherited if previous else report.inherited
            self._to_keep[span.key] = _KeptSpan(span.node, span.resource.context, fields, first)

    def remember(self) -> None:
        for key, node in self._spans.seen.items():
            self._earlier.keep(key, node, self._to_keep.pop(key, None))
        for key, kept in self._to_keep.items():
            self._earlier.keep(key, kept.node, kept)


class RecentSpans:
    """Remembers spans by sender, so that one token's spans never affect another's."""

    def __init__(self) -> None:
        self._senders: dict[Hashable, _SenderSpans] = {}

    def begin(self, sender: Hashable, request: dict[str, Any], catalog: Catalog) -> TraceRequest:
        return TraceRequest(self._senders.setdefault(sender, _SenderSpans()), request, catalog)

    def remember(self, trace: TraceRequest) -> None:
        """Keep a fully read request's spans. If memory is short, evict from the largest sender."""
        trace.remember()
        for spans in self._senders.values():
            while len(spans.nodes) > bounds.SPAN_WINDOW:
                spans.forget_oldest()
        excess = sum(spans.size for spans in self._senders.values()) - bounds.SPAN_BYTES_REMEMBERED
        while excess > 0:
            largest = max(self._senders.values(), key=lambda spans: spans.size)
            excess -= largest.size
            largest.forget_oldest()
            excess += largest.size
        self._senders = {name: spans for name, spans in self._senders.items() if spans.nodes}


def _size(node: SpanNode, kept: _KeptSpan | None) -> int:
    size = _ENTRY_BYTES + sum(map(len, node.context.values()))
    if kept:
        size += _ENTRY_BYTES + len(kept.fields) + sum(map(len, kept.resource.values()))
    return size
