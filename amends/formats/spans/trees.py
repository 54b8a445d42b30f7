"""Keeps recent spans as trees, because the spans of a trace come in any order and request.

A span is forgotten only to free memory, never because it was reported. So a request that is retried
after a failed write gives the same reports. Spans may contain secrets, and stay in memory.
"""

from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from amends.domain import bounds
from amends.domain.values.times import EPOCH
from amends.formats.spans.contexts import Context
from amends.formats.spans.shapes import Request
from amends.formats.spans.tool_spans import ToolSpan

_ENTRY_BYTES = 600  # Python's overhead for a node, its tool span or a request, beside the text.

Label = tuple[str, ...]


@dataclass(slots=True, eq=False)
class Stored:
    """An action that was reported for a tool span."""

    tenant: str
    action_id: str
    tool: str
    status: str  # The most advanced that was reported, because a status never moves back.
    digest: int  # Of the first report of the span, under any id or tenant.


@dataclass(slots=True, eq=False)
class Node:
    """What is remembered of a span."""

    key: str
    trace: str
    parent: str | None
    context: Context
    delivery: int  # The number of the file or request that it came in.
    start: datetime = EPOCH
    tool_span: ToolSpan | None = None
    requests: tuple[Request, ...] = ()
    inner: str | None = None  # The key of the descendant that traces the same tool call.
    stored: list[Stored] = field(default_factory=list)
    reported_in: int = 0  # The latest delivery that reported its action.

    @property
    def is_model(self) -> bool:
        return not self.tool_span and bool(self.requests or "model" in self.context)

    def size(self) -> int:
        texts = [self.key, self.parent or "", *self.context.values()]
        texts += [text for request in self.requests for text in request]
        size = _ENTRY_BYTES * (1 + len(self.requests))
        if self.tool_span:
            size += _ENTRY_BYTES + len(self.tool_span.encoded)
            texts += self.tool_span.resource.values()
        return size + sum(map(len, texts))

    def labels(self) -> set[Label]:
        """Return what finds this node: its parent, and the tools that it ran or asked for."""
        trace = self.trace
        labels: set[Label] = {("child", self.parent)} if self.parent else set()
        if span := self.tool_span:
            labels |= {("ran", trace), ("ran", trace, span.tool), ("ran id", trace, span.id)}
        if self.is_model:
            labels.add(("model", trace))
        for request in self.requests:
            labels |= {("asked", trace, request.tool), ("asked id", trace, request.id)}
        return labels


class SpanTrees:
    """The recent spans of one import, or of one sender."""

    def __init__(self) -> None:
        self.nodes: OrderedDict[str, Node] = OrderedDict()  # Oldest first.
        self._index: dict[Label, dict[str, Node]] = {}
        self.size = self.deliveries = 0

    def add(self, node: Node) -> None:
        if previous := self.nodes.get(node.key):
            node.inner, node.stored = previous.inner, previous.stored
            self._forget(previous)
        self.nodes[node.key] = node
        self.size += node.size()
        for label in node.labels():
            self._index.setdefault(label, {})[node.key] = node

    def find(self, *label: str) -> Collection[Node]:
        """Return the nodes with this label, oldest first."""
        return self._index.get(label, {}).values()

    def ancestors(self, node: Node) -> list[Node]:
        """Return the known ancestors, nearest first. Parent links may form a cycle."""
        line = {node.key: node}
        while (parent := self.nodes.get(node.parent or "")) and len(line) <= bounds.NESTING:
            if parent.key in line:
                break
            line[parent.key] = node = parent
        return list(line.values())[1:]

    def tool_above(self, node: Node) -> Node | None:
        return next((above for above in self.ancestors(node) if above.tool_span), None)

    def tools_below(self, node: Node) -> Iterator[Node]:
        """Yield the tool spans that have no other between them and this one."""
        unvisited = list(self.find("child", node.key))
        while unvisited:
            if (child := unvisited.pop()).key == node.key:
                continue
            if child.tool_span:
                yield child
            else:
                unvisited += self.find("child", child.key)

    def forget_last_delivery(self) -> None:
        for node in [node for node in self.nodes.values() if node.delivery == self.deliveries]:
            self._forget(node)

    def shrink(self, count: int, size: int) -> None:
        while self.nodes and (len(self.nodes) > count or self.size > size):
            self._forget(next(iter(self.nodes.values())))

    def _forget(self, node: Node) -> None:
        del self.nodes[node.key]
        self.size -= node.size()
        for label in node.labels():
            del self._index[label][node.key]
            if not self._index[label]:
                del self._index[label]


class RecentSpans:
    """Remembers spans by sender, so that one token's spans never affect another's."""

    def __init__(self) -> None:
        self._senders: dict[Hashable, SpanTrees] = {}

    def of(self, sender: Hashable) -> SpanTrees:
        return self._senders.setdefault(sender, SpanTrees())

    def shrink(self) -> None:
        """If memory is short, forget the oldest spans of the largest sender."""
        senders = self._senders.values()
        for trees in senders:
            trees.shrink(bounds.SPAN_WINDOW, bounds.SPAN_BYTES_REMEMBERED)
        while sum(trees.size for trees in senders) > bounds.SPAN_BYTES_REMEMBERED:
            largest = max(senders, key=lambda trees: trees.size)
            largest.shrink(len(largest.nodes) - 1, largest.size)
        self._senders = {name: trees for name, trees in self._senders.items() if trees.nodes}
