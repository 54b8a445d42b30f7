"""The tool spans of OpenTelemetry's GenAI conventions, as actions."""

from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from amends.formats.items import Item
from amends.formats.otlp_values import attributes, field, hex_id, is_error, plain, repeated, scalar
from amends.ledger import cloudevents, exact_json, limits
from amends.ledger.errors import Unreadable
from amends.ledger.events import OBJECT_FIELDS
from amends.ledger.normalise import canonical
from amends.ledger.shortening import embedded_json

# The lists that lead to the spans, under their present names and their older ones.
_RESOURCES = ("resourceSpans", "resource_spans", "batches")
_SCOPES = (
    "scopeSpans",
    "scope_spans",
    "instrumentationLibrarySpans",
    "instrumentation_library_spans",
)
_OPERATION = "execute_tool"
_OWN_PREFIX = "amends."

# The attributes that give each field, the best first.
_PAYLOADS = {
    "args": ("gen_ai.tool.call.arguments", "gcp.vertex.agent.tool_call_args"),
    "result": ("gen_ai.tool.call.result", "gcp.vertex.agent.tool_response"),
}
# These may also be on a span's ancestors, or on its resource.
_INHERITED = {
    "conversation": ("gen_ai.conversation.id",),
    "session": ("session.id",),
    "agent": ("gen_ai.agent.id", "gen_ai.agent.name"),
    "model": ("gen_ai.request.model", "gen_ai.response.model"),
    "service": ("service.name",),
}

_Attributes = dict[str, Any]
_Context = dict[str, str]


class _Ancestor(NamedTuple):
    parent: str | None
    context: _Context


class _Waiting(NamedTuple):
    item: Item
    trace: str | None
    span: _Ancestor
    resource: _Context
    number: int
    size: int


def tool_spans(request: dict[str, Any]) -> Iterator[Item]:
    """One item for each tool span of an ExportTraceServiceRequest. No JSON makes it raise."""
    spans = Spans()
    spans.add(request)
    return spans.finish()


def is_request(data: object) -> bool:
    return isinstance(data, dict) and any(isinstance(data.get(name), list) for name in _RESOURCES)


def can_split(path: tuple[str, ...], before: dict[str, Any]) -> bool:
    """A resource may name the tenant, so its spans are not read before it is known."""
    levels = (_RESOURCES, _SCOPES, ("spans",))
    leads_to_spans = len(path) <= len(levels) and all(map(tuple.__contains__, levels, path))
    return leads_to_spans and (path[-1] not in _SCOPES or "resource" in before)


class Spans:
    """Holds tool spans back until their ancestors have come, which end and are exported later."""

    def __init__(self) -> None:
        self._seen: OrderedDict[str, _Ancestor] = OrderedDict()
        self._waiting: deque[_Waiting] = deque()
        self._count = self._size = 0

    def add(self, request: dict[str, Any]) -> None:
        for batch in repeated(request, "resourceSpans", "batches"):
            resource = attributes(batch.get("resource"))
            context, ours = _context(resource), _ours(resource)
            for scope in repeated(batch, "scopeSpans", "instrumentationLibrarySpans"):
                for span in repeated(scope, "spans"):
                    self._add_span(span, context, ours)

    def overdue(self) -> Iterator[Item]:
        """Give up what has waited longest, so that a file of any size takes bounded memory."""
        while self._waiting and (
            self._size > limits.BATCH_BYTES
            or self._count - self._waiting[0].number > limits.SPANS_AROUND
        ):
            yield self._release()
        while len(self._seen) > 2 * limits.SPANS_AROUND:
            self._seen.popitem(last=False)

    def finish(self) -> Iterator[Item]:
        while self._waiting:
            yield self._release()

    def _add_span(self, span: dict[str, Any], resource: _Context, ours: _Attributes) -> None:
        self._count += 1
        own = attributes(span)
        trace, id_ = hex_id(field(span, "traceId"), 16), hex_id(field(span, "spanId"), 8)
        node = _Ancestor(hex_id(field(span, "parentSpanId"), 8), _context(own))
        if trace and id_:
            self._seen[trace + id_] = node
        if not _is_tool_span(span, own):
            return
        item = Item(f"span {self._count}", data={})
        try:
            _fill(item.data, span, ours | own)
            if not (trace and id_):
                name, digits = ("spanId", 16) if trace else ("traceId", 32)
                raise Unreadable(f"{name}: should be {digits} hex digits or base64, and not zero")
            item.data.setdefault("action_id", f"{trace}:{id_}")
        except Unreadable as error:
            item.problem = str(error)
        size = len(exact_json.as_text(item.data))
        self._waiting.append(_Waiting(item, trace, node, resource, self._count, size))
        self._size += size

    def _release(self) -> Item:
        item, trace, span, resource, _, size = self._waiting.popleft()
        self._size -= size
        known = span.context
        for _ in range(limits.NESTING):  # Parents may form a ring.
            if not (parent := self._seen.get(f"{trace}{span.parent}")):
                break
            span, known = parent, parent.context | known
        known = resource | known
        inherited = {
            "call_id": known.get("conversation") or known.get("session") or trace,
            "agent_id": known.get("agent") or known.get("service"),
            "model": known.get("model"),
        }
        item.data = {name: value for name, value in inherited.items() if value} | item.data
        return item


def _is_tool_span(span: dict[str, Any], own: _Attributes) -> bool:
    if (operation := scalar(own.get("gen_ai.operation.name"))) is not None:
        return operation == _OPERATION
    return "gen_ai.tool.name" in own or bool(_tool_in_name(span))


def _tool_in_name(span: dict[str, Any]) -> str | None:
    name = span.get("name")
    operation, _, tool = name.partition(" ") if isinstance(name, str) else ("", "", "")
    return tool if operation == _OPERATION else None


def _fill(action: dict[str, Any], span: dict[str, Any], given: _Attributes) -> None:
    """In place, and the tool first, so that the reject of a malformed span can be redacted."""
    action["tool"] = scalar(given.get("gen_ai.tool.name")) or _tool_in_name(span)
    ours = {
        name: _json(given, key) if name in OBJECT_FIELDS else plain(given[key], key)
        for key in _ours(given)
        if (name := key.removeprefix(_OWN_PREFIX)) not in ("type", cloudevents.MARK)
    }
    action |= canonical(ours)
    if not action["tool"]:
        raise Unreadable("gen_ai.tool.name: is required")
    for name, keys in _PAYLOADS.items():
        if key := next((key for key in keys if key in given), None):
            action.setdefault(name, _json(given, key))
    if not isinstance(start := field(span, "startTimeUnixNano"), str | int | float | None):
        raise Unreadable("startTimeUnixNano: should be a number")
    if start not in (None, 0, "0"):
        action.setdefault("ts", start)
    if not isinstance(span.get("attributes") or [], list):
        raise Unreadable("attributes: should be a list of keys and values")
    action.setdefault("status", "failed" if is_error(span.get("status")) else "committed")


def _json(given: _Attributes, key: str) -> Any:
    value = plain(given[key], key)
    return embedded_json(value) if isinstance(value, str) else value


def _ours(given: _Attributes) -> _Attributes:
    return {key: value for key, value in given.items() if key.startswith(_OWN_PREFIX)}


def _context(given: _Attributes) -> _Context:
    """A value too long for an id is kept just long enough to be rejected."""
    return {
        name: str(value)[: limits.ID_CHARS + 1]
        for name, keys in _INHERITED.items()
        for key in reversed(keys)
        if key in given and (value := scalar(given[key])) not in (None, "")
    }
