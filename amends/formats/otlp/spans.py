"""Turns the tool spans of OpenTelemetry's GenAI conventions into actions."""

from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.errors import Unreadable
from amends.domain.events import tool_results
from amends.domain.values import exact_json
from amends.formats.items import Item
from amends.formats.otlp import span_fields
from amends.formats.otlp.span_fields import Attributes, Context, Resource
from amends.formats.otlp.values import attributes, field, hex_id, repeated, scalar

# The keys of the lists that lead to the spans, in current and older versions of OTLP.
_RESOURCES = ("resourceSpans", "resource_spans", "batches")
_SCOPES = (
    "scopeSpans",
    "scope_spans",
    "instrumentationLibrarySpans",
    "instrumentation_library_spans",
)


class SpanNode(NamedTuple):
    """What a span's descendants need to know about it. A span's key is `TRACE_ID:SPAN_ID`."""

    trace: str
    parent: str | None
    context: Context
    tool_call: int | None = None  # A hash of the tenant, the tool and `gen_ai.tool.call.id`.


@dataclass(slots=True)
class ToolSpan:
    place: str
    key: str
    node: SpanNode
    resource: Resource
    standard: dict[str, Any]  # The fields that the GenAI conventions give.
    overrides: dict[str, Any] | None = None  # From the span's `amends.*` attributes.
    problem: str | None = None
    outer: "ToolSpan | None" = None  # The nearest ancestor that traces the same tool call.
    number: int = 0
    size: int = 0

    def fields(self) -> dict[str, Any]:
        # Copy the resource's fields, because redaction works in place and differs by tool.
        return self.standard | deepcopy(self.resource.fields) | (self.overrides or {})


class SpanReport(NamedTuple):
    span: ToolSpan
    inherited: dict[str, str]
    fields: dict[str, Any]
    is_complete: bool  # True if the span's ancestors are known up to the root.

    def item(self) -> Item:
        return Item(self.span.place, data=self.inherited | self.fields, problem=self.span.problem)


def is_otlp_request(data: object) -> bool:
    return isinstance(data, dict) and any(isinstance(data.get(name), list) for name in _RESOURCES)


def can_split(path: tuple[str, ...], before: dict[str, Any]) -> bool:
    """Allow a split down to the spans, but only after the resource, which may set a tenant."""
    levels = (_RESOURCES, _SCOPES, ("spans",))
    leads_to_spans = len(path) <= len(levels) and all(
        name in names for name, names in zip(path, levels, strict=False)
    )
    return leads_to_spans and (path[-1] not in _SCOPES or "resource" in before)


class SpanBuffer:
    """Buffers tool spans until their ancestors arrive. A parent is exported after its children."""

    def __init__(self, catalog: Catalog, earlier: Mapping[str, SpanNode] = {}) -> None:
        self._catalog, self._earlier = catalog, earlier
        self.seen: OrderedDict[str, SpanNode] = OrderedDict()
        self._waiting: deque[ToolSpan] = deque()
        self._count = self._size = 0
        # Two layers may trace the same tool call. The inner span ends first, so it is the action.
        self._tool_calls: dict[tuple[str | None, int | None], ToolSpan] = {}
        self._wrappers: OrderedDict[tuple[str, int | None], None] = OrderedDict()
        self._resource: tuple[object, Resource] = None, Resource({}, {})

    def add(self, request: dict[str, Any]) -> None:
        for batch in repeated(request, "resourceSpans", "batches"):
            # The parts of a split export share one resource object, so read it only once.
            if (resource := batch.get("resource")) is not self._resource[0]:
                self._resource = resource, span_fields.read_resource(resource)
            for scope in repeated(batch, "scopeSpans", "instrumentationLibrarySpans"):
                for span in repeated(scope, "spans"):
                    self._add_span(span, self._resource[1])

    def enqueue(self, span: ToolSpan) -> None:
        self._waiting.append(span)
        self._size += span.size
        if (call := span.node.tool_call) is None:
            return
        self._tool_calls[span.key, call] = span
        node: SpanNode | None = span.node
        for _ in range(bounds.NESTING):
            if not (node and node.parent and node.tool_call == call):
                break
            self._wrappers[node.parent, call] = None
            span.outer = span.outer or self._tool_calls.get((node.parent, call))
            node = self._find_node(node.parent)

    def release_overdue(self) -> Iterator[Item]:
        """Release the oldest spans, so that a file of any size takes bounded memory."""
        while self._waiting and (
            self._size > bounds.BATCH_BYTES
            or self._count - self._waiting[0].number > bounds.SPAN_WINDOW
        ):
            if report := self._release():
                yield report.item()
        for recent in (self.seen, self._wrappers):
            while len(recent) > 2 * bounds.SPAN_WINDOW:
                recent.popitem(last=False)

    def finish(self) -> Iterator[Item]:
        return (report.item() for report in self.reports())

    def reports(self) -> Iterator[SpanReport]:
        while self._waiting:
            if report := self._release():
                yield report

    def ancestors(self, node: SpanNode) -> dict[str, SpanNode]:
        """Return the known ancestors, nearest first. Parent links may form a cycle."""
        ancestors: dict[str, SpanNode] = {}
        while (key := node.parent) and key not in ancestors and len(ancestors) < bounds.NESTING:
            if not (parent := self._find_node(key)):
                break
            ancestors[key] = node = parent
        return ancestors

    def _find_node(self, key: str) -> SpanNode | None:
        return self.seen.get(key) or self._earlier.get(key)

    def _add_span(self, span: dict[str, Any], resource: Resource) -> None:
        self._count += 1
        attrs = attributes(span)
        trace, id_ = hex_id(field(span, "traceId"), 16), hex_id(field(span, "spanId"), 8)
        parent = hex_id(field(span, "parentSpanId"), 8)
        key = f"{trace}:{id_}" if trace and id_ else ""
        node = SpanNode(trace or "", parent and f"{trace}:{parent}", span_fields.context_of(attrs))
        if span_fields.is_tool_span(span, attrs):
            tool = ToolSpan(f"span {self._count}", key, node, resource, {}, number=self._count)
            try:
                _fill_span(tool, span, attrs, self._catalog)
            except Unreadable as error:
                tool.problem = str(error)
            tool.size = len(exact_json.as_text([tool.standard, tool.overrides])) + resource.size
            node = tool.node
            self.enqueue(tool)
        if key:
            self.seen[key] = node

    def _release(self) -> SpanReport | None:
        span = self._waiting.popleft()
        self._size -= span.size
        call, ancestors = span.node.tool_call, self.ancestors(span.node)
        self._tool_calls.pop((span.key, call), None)
        if (span.key, call) in self._wrappers and span.key not in ancestors:
            return None
        fields, layer = span.fields(), span
        for key, node in ancestors.items():
            if call is None or node.tool_call != call:
                break
            if outer := layer.outer or self._tool_calls.get((key, call)):
                layer.outer = outer
                statuses = [fields.get("status"), outer.fields().get("status")]
                layer, fields = outer, outer.fields() | fields
                if statuses == ["failed", "started"] and "status" not in (span.overrides or {}):
                    fields["status"] = "started"  # Only the outer span has the error's cause.
        context, top = span.node.context, span.node
        for top in ancestors.values():
            context = top.context | context
        inherited = span_fields.inherited_fields(span.resource.context | context, span.node.trace)
        return SpanReport(span, inherited, fields, is_complete=not top.parent)


def _fill_span(tool: ToolSpan, span: dict[str, Any], attrs: Attributes, catalog: Catalog) -> None:
    """Fill `tool` in place, its name first, so that a malformed span's reject can be redacted."""
    tool.standard["tool"] = span_fields.tool_of(span, attrs)
    tool.overrides = span_fields.amends_fields(attrs)
    stated = tool.standard | tool.resource.fields | tool.overrides
    if not stated["tool"]:
        raise Unreadable("gen_ai.tool.name: is required")
    span_fields.fill_action(tool.standard, span, attrs)
    fields = tool.standard | tool.resource.fields | tool.overrides
    tool.standard["status"] = tool_results.status_given_ref(
        tool.standard["status"],
        catalog.tool(str(fields["tool"])),
        tool_results.parse_result(fields.get("result")),
        fields.get("external_ref"),
    )
    if tool.resource.problem:
        raise Unreadable(tool.resource.problem)
    if not tool.key:
        name, digits = ("spanId", 16) if tool.node.trace else ("traceId", 32)
        raise Unreadable(f"{name}: should be {digits} hex digits or base64, and not zero")
    tool.standard["action_id"] = tool.key
    tool_call_id = scalar(attrs.get("gen_ai.tool.call.id"))
    if tool_call_id not in (None, "") and "action_id" not in stated:
        call = stated.get("tenant_id", "default"), stated["tool"], tool_call_id
        tool.node = tool.node._replace(tool_call=hash(tuple(map(str, call))))
