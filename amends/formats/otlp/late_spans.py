"""Joins spans across requests, since a parent ends, and so is exported, after its children.

Nothing is forgotten because it was reported again, only to make room. So a request that is sent
again, after its events were not stored, gives the same reports again. What is held may be
secret, and stays in memory.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.values import exact_json
from amends.formats.otlp.span_fields import Context, Resource
from amends.formats.otlp.spans import Node, Report, Spans, ToolSpan

_ENTRY_BYTES = 600  # What Python takes for an entry, beside its text.


class _Held(NamedTuple):
    """A tool span that was reported before all of its ancestors had come."""

    node: Node
    resource: Context
    fields: bytes  # As text, whose size is known.
    first_inherited: dict[str, str]


class _Sender:
    def __init__(self) -> None:
        self.nodes: OrderedDict[str, Node] = OrderedDict()
        self.held: dict[str, dict[str, _Held]] = {}  # By trace, then by span.
        self.size = 0

    def keep(self, key: str, node: Node, held: _Held | None) -> None:
        before = self.forget(key) if key in self.nodes else None
        self.nodes[key] = node
        if held := held or before:
            self.held.setdefault(node.trace, {})[key] = held
        self.size += _size(node, held)

    def forget(self, key: str) -> _Held | None:
        node = self.nodes.pop(key)
        held = self.held.get(node.trace, {}).pop(key, None)
        if held and not self.held[node.trace]:
            del self.held[node.trace]
        self.size -= _size(node, held)
        return held

    def forget_oldest(self) -> None:
        self.forget(next(iter(self.nodes)))


class Export:
    """One request, read with what its sender sent before."""

    def __init__(self, earlier: _Sender, request: dict[str, Any], catalog: Catalog) -> None:
        self._earlier, self._spans = earlier, Spans(catalog, earlier.nodes)
        self._revived: dict[str, _Held] = {}
        self._to_hold: dict[str, _Held] = {}
        self._spans.add(request)
        arrived = self._spans.seen
        for trace in dict.fromkeys(node.trace for node in arrived.values()):
            for key, held in earlier.held.get(trace, {}).items():
                above = self._spans.ancestors(held.node)
                if key not in arrived and any(each in arrived for each in above):
                    self._revived[key] = held
                    resource = Resource(held.resource, {})
                    fields = exact_json.loads(held.fields.decode())
                    self._spans.wait(ToolSpan("an earlier span", key, held.node, resource, fields))

    def reports(self) -> Iterator[tuple[Report, bool]]:
        """Each tool span, and whether it is an earlier request's of which more is known now."""
        for report in self._spans.reports():
            held = self._revived.get(report.span.key)
            if not held or report.span.outer or report.inherited != held.first_inherited:
                yield report, bool(held)

    def accepted(self, report: Report) -> None:
        span = report.span
        before = self._revived.get(span.key)
        if before or not report.is_complete:
            fields = exact_json.dumps(report.fields)
            first = before.first_inherited if before else report.inherited
            self._to_hold[span.key] = _Held(span.node, span.resource.context, fields, first)

    def remember(self) -> None:
        for key, node in self._spans.seen.items():
            self._earlier.keep(key, node, self._to_hold.pop(key, None))
        for key, held in self._to_hold.items():
            self._earlier.keep(key, held.node, held)


class RecentSpans:
    """By sender, so that no token's spans can say anything of another's."""

    def __init__(self) -> None:
        self._senders: dict[Hashable, _Sender] = {}

    def export(self, sender: Hashable, request: dict[str, Any], catalog: Catalog) -> Export:
        return Export(self._senders.setdefault(sender, _Sender()), request, catalog)

    def remember(self, export: Export) -> None:
        """For a request that was read to its end. Whoever holds the most makes room."""
        export.remember()
        for each in self._senders.values():
            while len(each.nodes) > bounds.SPANS_AROUND:
                each.forget_oldest()
        excess = sum(each.size for each in self._senders.values()) - bounds.SPAN_BYTES_REMEMBERED
        while excess > 0:
            largest = max(self._senders.values(), key=lambda each: each.size)
            excess -= largest.size
            largest.forget_oldest()
            excess += largest.size
        self._senders = {name: each for name, each in self._senders.items() if each.nodes}


def _size(node: Node, held: _Held | None) -> int:
    size = _ENTRY_BYTES + sum(map(len, node.context.values()))
    if held:
        size += _ENTRY_BYTES + len(held.fields) + sum(map(len, held.resource.values()))
    return size
