"""Langfuse: the spans of its SDKs, and its exports, which are read as such spans."""

from collections.abc import Iterator
from typing import Any

from pydantic.alias_generators import to_camel

from amends.formats.spans.model_outputs import requests_in
from amends.formats.spans.payloads import as_object, from_langchain
from amends.formats.spans.shapes import Attributes, Dialect, Request, Span, ToolCall, malformed

_OWN = "langfuse.observation."
_TYPES = (
    "SPAN", "EVENT", "GENERATION", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING",
    "GUARDRAIL",
)  # fmt: skip
# The attribute for each member of an exported trace or observation.
_ATTRIBUTES = {
    **{name: _OWN + name for name in ("type", "input", "output", "level", "metadata")},
    "statusMessage": _OWN + "status_message",
    "providedModelName": _OWN + "model.name",
    "model": _OWN + "model.name",
    "promptVersion": _OWN + "prompt.version",
    "sessionId": "session.id",
    "userId": "user.id",
    "version": "langfuse.version",
    "release": "langfuse.release",
}
_SNAKE_CASE = (
    "trace_id", "parent_observation_id", "start_time", "end_time", "status_message",
    "provided_model_name", "prompt_version", "session_id", "user_id",
)  # fmt: skip
_CAMEL_CASE = {name: to_camel(name) for name in _SNAKE_CASE}


def _tool(span: Span) -> str | None:
    is_tool = span.attributes.text(_OWN + "type").upper() == "TOOL"
    return span.name if is_tool else None


def _read(span: Span) -> ToolCall:
    own = span.attributes
    call = from_langchain(own.json(_OWN + "input"), own.json(_OWN + "output"))
    message, is_error = own.text(_OWN + "status_message"), own.text(_OWN + "level") == "ERROR"
    return call._replace(
        version=own.text("langfuse.version") or None,
        error=message if is_error else call.error,
        # An interrupted tool has a message and no output, at the level of a success.
        is_unfinished=bool(message and not is_error and call.result is None) or None,
    )


def _requests(span: Span) -> Iterator[Request]:
    if span.attributes.text(_OWN + "type").upper() == "GENERATION":
        yield from requests_in(span.attributes.get(_OWN + "output"))


DIALECT = Dialect(
    tool=_tool,
    read=_read,
    # An export has the payloads of any convention's tool span here, whatever type it gives it.
    reads_all=True,
    requests=_requests,
    context={
        "session": ("langfuse.session.id",),
        "user": ("langfuse.user.id",),
        "model": (_OWN + "model.name",),
        "prompt": (_OWN + "prompt.version",),
        "version": ("langfuse.version",),
        "release": ("langfuse.release",),
    },
    metadata=(_OWN + "metadata", "langfuse.trace.metadata"),
)


def is_export(data: dict[str, Any]) -> bool:
    """Recognise an observation, a trace, or the download of a trace with its observations."""
    if _is_observation(data) or _is_trace(data) or _is_trace(data.get("trace")):
        return True
    listed = data.get("observations")
    return isinstance(listed, list) and any(map(_is_observation, listed))


def can_split(path: tuple[str, ...], before: dict[str, Any]) -> bool:
    """Each part of a split download would repeat the trace's own list, which lacks payloads."""
    return path == ("observations",) and not as_object(before.get("trace")).get("observations")


def spans(export: dict[str, Any]) -> Iterator[Span]:
    if _is_observation(export):
        yield _span(export, "")
        return
    trace = _members(as_object(export.get("trace", export)))
    if trace_id := trace.text("id"):  # The trace is the parent of its topmost observations.
        yield Span(
            key=f"{trace_id}:",
            trace=trace_id,
            attributes=_attributes(trace),
            trace_output=trace.get("output"),
        )
    lists = [trace.get("observations") or [], export.get("observations") or []]
    listed = [item for items in lists for item in (items if isinstance(items, list) else [None])]
    # A download lists each observation twice, and one of the two may lack the payloads.
    by_id: dict[str, dict[str, Any]] = {}
    for number, item in enumerate(listed):
        if isinstance(item, dict):
            merged = by_id.setdefault(str(item.get("id") or number), {})
            merged |= {k: v for k, v in item.items() if v is not None or k not in merged}
    yield from (_span(item, trace_id) for item in by_id.values())
    if any(not isinstance(item, dict) and str(item) not in by_id for item in listed):
        yield malformed("observations: should be a list of objects. Export more than their ids")


def _is_observation(data: object) -> bool:
    marks = ("traceId", "trace_id", "startTime", "start_time")
    return isinstance(data, dict) and data.get("type") in _TYPES and any(map(data.get, marks))


def _is_trace(data: object) -> bool:
    if not (isinstance(data, dict) and "id" in data and "timestamp" in data):
        return False
    return "observations" in data or "htmlPath" in data or {"release", "bookmarked"} <= data.keys()


def _span(observation: dict[str, Any], trace_id: str) -> Span:
    data = _members(observation)
    trace, id_ = data.text("traceId") or trace_id, data.text("id")
    metadata = as_object(data.get("metadata"))
    attributes = _attributes(data)
    if data.get("type") == "AGENT":
        attributes["gen_ai.agent.name"] = data.get("name")
    attributes |= as_object(metadata.get("attributes"))  # Those of a span that came by OTLP.
    has_outcome = data.get("output") is not None or data.get("level") == "ERROR"
    return Span(
        key=f"{trace}:{id_}" if trace and id_ else "",
        trace=trace,
        parent=f"{trace}:{data.text('parentObservationId')}",
        name=data.text("name"),
        start=data.get("startTime"),
        attributes=attributes,
        resource=Attributes(as_object(metadata.get("resourceAttributes"))),
        error=data.text("statusMessage") if data.get("level") == "ERROR" else None,
        is_unfinished=not (has_outcome or (data.get("endTime") and "level" in data)),
        problem=None if trace and id_ else f"{'id' if trace else 'traceId'}: is required",
    )


def _members(data: dict[str, Any]) -> Attributes:
    """The API writes camel case. Exports to a bucket and the Python client write snake case."""
    return Attributes({_CAMEL_CASE.get(name, name): value for name, value in data.items()})


def _attributes(data: Attributes) -> Attributes:
    return Attributes(
        (key, data[name]) for name, key in _ATTRIBUTES.items() if data.get(name) not in (None, "")
    )
