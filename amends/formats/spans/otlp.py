"""Reads the spans of OTLP's JSON encoding."""

import re
from base64 import b64decode
from collections.abc import Iterator
from functools import cache
from typing import Any

from pydantic.alias_generators import to_snake

from amends.domain import bounds
from amends.domain.errors import Unreadable, quoted
from amends.formats.spans.shapes import Attributes, Span, malformed

# The keys of the lists that lead to the spans, in current and older versions of OTLP.
_RESOURCES = ("resourceSpans", "resource_spans", "batches")
_SCOPES = (
    "scopeSpans",
    "scope_spans",
    "instrumentationLibrarySpans",
    "instrumentation_library_spans",
)

_INTEGER = re.compile(r"-?\d{1,20}", re.ASCII)
_SCALARS = ("stringValue", "boolValue", "intValue", "doubleValue", "bytesValue")
_IS_ERROR = {"0": False, "UNSET": False, "1": False, "OK": False, "2": True, "ERROR": True}
_snake_case = cache(to_snake)


def is_export(data: dict[str, Any]) -> bool:
    """Recognise a whole request, or one item of its `resourceSpans`."""
    return any(isinstance(data.get(name), list | dict) for name in (*_RESOURCES, *_SCOPES))


def can_split(path: tuple[str, ...], before: dict[str, Any]) -> bool:
    """Allow a split down to the spans, but only after the resource, which may set a tenant."""
    levels = (_RESOURCES, _SCOPES, ("spans",))[path[0] in _SCOPES :]
    leads_to_spans = len(path) <= len(levels) and all(
        name in names for name, names in zip(path, levels, strict=False)
    )
    return leads_to_spans and (path[-1] not in _SCOPES or "resource" in before)


def spans(export: dict[str, Any]) -> Iterator[Span]:
    problems: dict[str, None] = {}
    for batch in (export, *_objects(export, _RESOURCES, problems)):
        resource_problems: dict[str, None] = {}
        resource = _attributes(batch.get("resource"), resource_problems)
        # Without its resource, a span may go to the wrong tenant.
        problem = next((f"resource: {problem}" for problem in resource_problems), None)
        if batch.get("spans"):
            problems["spans: should be inside scopeSpans"] = None
        for scope in _objects(batch, _SCOPES, problems):
            for span in _objects(scope, ("spans",), problems):
                yield _span(span, resource, problem)
    yield from map(malformed, problems)


def _span(data: dict[str, Any], resource: Attributes, resource_problem: str | None) -> Span:
    problems: dict[str, None] = {}
    trace, id_ = _hex_id(_field(data, "traceId"), 16), _hex_id(_field(data, "spanId"), 8)
    parent = _hex_id(_field(data, "parentSpanId"), 8)
    times = (_field(data, name) for name in ("startTimeUnixNano", "startTime", "endTimeUnixNano"))
    span = Span(
        key=f"{trace}:{id_}" if trace and id_ else "",
        trace=trace or "",
        parent=parent and f"{trace}:{parent}",
        name=name if isinstance(name := data.get("name"), str) else "",
        start=next((time for time in times if time not in (None, 0, "0")), None),
        attributes=_attributes(data, problems),
        resource=resource,
        is_malformed=bool(problems),
        events=[
            (str(event.get("name")), _attributes(event, problems))
            for event in _objects(data, ("events",), problems)
        ],
    )
    if not isinstance(span.start, str | int | float | None):
        problems["startTimeUnixNano: should be a number"] = None
    if not span.key:
        name, digits = ("spanId", 16) if trace else ("traceId", 32)
        problems[f"{name}: should be {digits} hex digits or base64, and not zero"] = None
    try:
        if _is_error(data.get("status")):
            span.error = str(_field(data.get("status"), "message") or "")
    except Unreadable as error:
        problems[str(error)] = None
    span.problem = next(iter(problems), resource_problem)
    return span


def _field(message: object, name: str) -> Any:
    """Return a field under either spelling that protobuf allows: `traceId` or `trace_id`."""
    if not isinstance(message, dict):
        return None
    return message[name] if name in message else message.get(_snake_case(name))


def _objects(
    message: object, names: tuple[str, ...], problems: dict[str, None]
) -> Iterator[dict[str, Any]]:
    """Yield the objects in these lists, and note a problem if there is anything else."""
    for name in names:
        items = (message.get(name) if isinstance(message, dict) else None) or []
        for item in items if isinstance(items, list) else [None]:
            if isinstance(item, dict):
                yield item
            else:
                problems[f"{name}: should be a list of objects"] = None


def _attributes(message: object, problems: dict[str, None]) -> Attributes:
    attributes = Attributes()
    for pair in _objects(message, ("attributes",), problems):
        if isinstance(key := pair.get("key"), str):
            try:
                attributes[key] = _any_value(pair.get("value"), key)
            except Unreadable as error:
                attributes[key] = error
        elif not pair.keys() <= {"value"}:  # Protobuf leaves out an empty key.
            problems["attributes: should be a list of keys and values"] = None
    return attributes


def _any_value(value: object, key: str, depth: int = 1) -> Any:
    """Convert an AnyValue to a plain JSON value, or raise Unreadable."""
    if depth >= bounds.NESTING:
        raise Unreadable(f"{key}: nested more than {bounds.NESTING} levels deep")
    if isinstance(value, dict) and isinstance(text := value.get("stringValue"), str):
        return text  # Nearly every value is one, so this saves time.
    for kind in _SCALARS:
        if isinstance(inner := _field(value, kind), str | int | float):
            return int(inner) if kind == "intValue" and _INTEGER.fullmatch(str(inner)) else inner
    problems: dict[str, None] = {}
    plain: Any = None
    if (array := _field(value, "arrayValue")) is not None:
        plain = [_any_value(one, key, depth + 1) for one in _objects(array, ("values",), problems)]
    elif (pairs := _field(value, "kvlistValue")) is not None:
        plain = {
            str(pair.get("key", "")): _any_value(pair.get("value"), key, depth + 1)
            for pair in _objects(pairs, ("values",), problems)
        }
    if problems or (value and plain is None):
        raise Unreadable(f"{key}: should be an AnyValue, such as {{'stringValue': ...}}")
    return plain


def _hex_id(value: object, size: int) -> str | None:
    """Return a valid id as hex. OTLP's JSON has hex, and protobuf's JSON mapping has base64."""
    if not isinstance(value, str):
        return None
    try:
        is_hex = len(value) == 2 * size
        raw = bytes.fromhex(value) if is_hex else b64decode(value + "==", altchars=b"-_")
    except ValueError:
        return None
    return raw.hex() if len(raw) == size and any(raw) else None


def _is_error(status: object) -> bool:
    code = _field(status, "code") if isinstance(status, dict) else status
    name = str(code or 0).upper() if isinstance(code, str | int | None) else ""
    if (is_failure := _IS_ERROR.get(name.removeprefix("STATUS_CODE_"))) is None:
        raise Unreadable(f"status.code: {quoted(code)} is not UNSET, OK or ERROR, nor 0, 1 or 2")
    return is_failure
