"""Turns the spans of one file or request into actions and rejects."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.errors import quoted
from amends.domain.values.times import parse_time
from amends.formats.items import Item
from amends.formats.spans import identities, layers, model_spans, sources, tool_spans
from amends.formats.spans.contexts import context_of, inherited_fields
from amends.formats.spans.shapes import Attributes, Request, Span
from amends.formats.spans.trees import Node, SpanTrees
from amends.formats.spans.unread import Sign, sign_of_tool_call


class _Waiting(NamedTuple):
    node: Node
    number: int  # Its place among the spans of this delivery, or 0 if it came in an earlier one.
    sign: Sign | None = None

    @property
    def place(self) -> str:
        return f"span {self.number}" if self.number else "an earlier span"

    def reject(self, tool: str, problem: str) -> Item:
        """Only name the span, because payloads of an unknown shape cannot be redacted."""
        return Item(self.place, data={"span": self.node.key, "tool": tool}, problem=problem)


class SpanBuffer:
    """Holds spans back until the rest of their trace has come, which is usually later.

    `trees` has the spans of earlier files or requests. An action of theirs is reported again if the
    new spans add to it. `tenant` is the tenant of an action that names none.
    """

    def __init__(
        self, catalog: Catalog, trees: SpanTrees | None = None, tenant: str = "default"
    ) -> None:
        self._catalog, self._trees, self._tenant = catalog, trees or SpanTrees(), tenant
        self._trees.deliveries += 1
        self._delivery = self._trees.deliveries
        self._waiting: deque[_Waiting] = deque()
        self._malformed: deque[Item] = deque()
        self._continued: dict[str, None] = {}  # The traces that earlier deliveries began.
        self._count = self._size = 0
        self._resource = Attributes(), tool_spans.read_resource(Attributes())
        self._is_rejected = False

    def add(self, record: dict[str, Any]) -> None:
        for span in sources.spans_in(record):
            self._count += 1
            self._add_span(span)

    def release_overdue(self) -> Iterator[Item]:
        """Release the oldest spans, so that a file of any size takes bounded memory."""
        while self._malformed:
            yield self._malformed.popleft()
        while self._waiting and (
            self._size > bounds.BATCH_BYTES
            or self._count - self._waiting[0].number > bounds.SPAN_WINDOW
        ):
            yield from self._release(is_last=True)
        self._trees.shrink(2 * bounds.SPAN_WINDOW, 2 * bounds.SPAN_BYTES_REMEMBERED)

    def finish(self, is_last: bool = True) -> Iterator[Item]:
        """Release the rest. Unless this `is_last`, more of an unfinished trace may yet come."""
        yield from self._malformed
        for trace in self._continued:
            for node in (*self._trees.find("ran", trace), *self._trees.find("model", trace)):
                if self._is_affected(node, is_last):
                    self._enqueue(_Waiting(node, 0))
        while self._waiting:
            yield from self._release(is_last)

    def note_rejected(self) -> None:
        """Note that the latest item was not stored, so that nothing later builds on it."""
        self._is_rejected = True

    def _add_span(self, span: Span) -> None:
        node = Node(span.key, span.trace, span.parent, context_of(span.attributes), self._delivery)
        sign = None
        if tools := tool_spans.tools_named(span):
            if span.resource is not self._resource[0]:
                self._resource = span.resource, tool_spans.read_resource(span.resource)
            resource = self._resource[1]
            node.tool_span = tool_spans.read_tool_span(span, tools, resource, self._catalog)
        elif span.is_malformed:
            self._malformed.append(Item(f"span {self._count}", span.key, problem=span.problem))
        else:
            node.requests = model_spans.requests_of(span)
            sign = None if node.requests else sign_of_tool_call(span)
        if span.start and (node.tool_span or node.is_model):
            with suppress(ValueError):
                node.start = parse_time(span.start)
        if node.tool_span and node.context.get("version", "") == node.tool_span.version:
            node.context["release"] = node.context.pop("version")  # The trace's version is better.
        if node.tool_span or node.requests or sign:
            self._enqueue(_Waiting(node, self._count, sign))
        if node.key:
            for kind in ("ran", "model"):
                oldest = next(iter(self._trees.find(kind, node.trace)), node)
                if oldest.delivery != self._delivery:
                    self._continued[node.trace] = None
            self._trees.add(node)

    def _enqueue(self, waiting: _Waiting) -> None:
        self._waiting.append(waiting)
        self._size += _payload_bytes(waiting.node)

    def _is_affected(self, node: Node, is_last: bool) -> bool:
        """Return whether the node is of an earlier delivery, and this one says more about it."""
        if node.delivery == self._delivery or not (node.stored or (node.requests and not is_last)):
            return False
        related = self._trees.ancestors(node)
        if node.tool_span:
            related += model_spans.deciders(node, self._trees)
        return any(other.delivery == self._delivery for other in related)

    def _release(self, is_last: bool) -> Iterator[Item]:
        node, _, sign = waiting = self._waiting.popleft()
        self._size -= _payload_bytes(node)
        if (span := node.tool_span) and span.problem:
            yield Item(waiting.place, data=span.fields(), problem=span.problem)
        elif span:
            if node.reported_in != self._delivery:
                yield from self._report(waiting)
        elif sign and sign.is_in_trace_output:
            if not self._has_other_spans(node):
                yield waiting.reject(sign.tool, _only_root(sign.tool))
        elif sign:
            if not self._is_part_of_tool_call(node, sign.tool):
                yield waiting.reject(sign.tool, _unknown_convention(sign.attribute))
        elif is_last or self._has_ended(node):
            for request in model_spans.unanswered(node, self._trees):
                yield waiting.reject(request.tool, _no_tool_span(request))

    def _report(self, waiting: _Waiting) -> Iterator[Item]:
        """Report the one action of a tool span and its other layers."""
        nodes = layers.layers_of(waiting.node, self._trees)
        for node in nodes:
            node.reported_in = self._delivery
        data = self._inherited(nodes) | layers.merged_fields(nodes, self._trees, self._catalog)
        report = identities.identify(nodes, data, self._tenant)
        if not (waiting.number or report.is_news):
            return
        arrived = [layers.span_of(node) for node in nodes if node.delivery == self._delivery]
        unread = {name: key for span in arrived for name, key in span.unread if name not in data}
        self._is_rejected = False
        yield Item(waiting.place, data=report.data)
        if not self._is_rejected:
            report.note_stored()
            yield from (Item(waiting.place, data=each) for each in report.corrections)
            if unread:
                yield waiting.reject(str(data["tool"]), _unread_payloads(unread))

    def _is_part_of_tool_call(self, node: Node, tool: str) -> bool:
        """A span just above or beneath a tool span may repeat its attributes."""
        near = filter(
            None, (self._trees.tool_above(node), next(self._trees.tools_below(node), None))
        )
        return any(tool in ("", layers.span_of(other).tool) for other in near)

    def _has_other_spans(self, root: Node) -> bool:
        find = self._trees.find
        return bool(find("child", root.key) or find("ran", root.trace) or find("model", root.trace))

    def _has_ended(self, node: Node) -> bool:
        """Return whether the root of the node's trace has come, which is the last span to end."""
        return not [node, *self._trees.ancestors(node)][-1].parent

    def _inherited(self, nodes: list[Node]) -> dict[str, str]:
        """Take each field from the nearest that has it: spans, the model's span, then resources."""
        top, context = nodes[0], {"trace": nodes[0].trace}
        for node in reversed(nodes):  # An MCP server's service is not the agent.
            context |= layers.span_of(node).resource
        context |= model_spans.agreed_context(model_spans.deciders(top, self._trees))
        for node in (*reversed(self._trees.ancestors(nodes[-1])), nodes[-1]):
            context |= node.context
        if self._catalog.names_subjects:
            context.pop("user", None)
        return inherited_fields(context)


def _payload_bytes(node: Node) -> int:
    if node.tool_span:
        return len(node.tool_span.encoded)
    return sum(len(tool) + len(id_) for tool, id_ in node.requests)


def _unknown_convention(sign: str) -> str:
    return (
        f"the span looks like a tool call, by its {quoted(sign)}, but follows no convention that "
        "amends reads. Give it gen_ai.tool.name, gen_ai.tool.call.arguments and "
        "gen_ai.tool.call.result"
    )


def _no_tool_span(request: Request) -> str:
    id_ = f" ({quoted(request.id)})" if request.id else ""
    return (
        f"a model asked for the tool {quoted(request.tool)}{id_}, but its trace has no tool span "
        "for that. Trace the tool, or import the conversation"
    )


def _only_root(tool: str) -> str:
    return (
        f"the trace's output has a call of the tool {quoted(tool)}, but only the trace's root was "
        "read. Export its child runs or observations too, in this file or an earlier one"
    )


def _unread_payloads(places: dict[str, str]) -> str:
    missing = " and ".join(f"{name} (in {quoted(key)})" for name, key in places.items())
    return f"the action was loaded without its {missing}, which amends does not read"
