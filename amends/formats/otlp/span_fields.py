"""Reads an action's fields from one span or one resource."""

from typing import Any, NamedTuple

from amends.domain import bounds
from amends.domain.errors import Unreadable
from amends.domain.events import cloudevents, tool_results
from amends.domain.events.models import OBJECT_FIELDS
from amends.domain.events.parser import canonical_fields
from amends.domain.events.truncation import parse_if_json
from amends.domain.values import exact_json
from amends.formats.otlp.values import any_value, attributes, field, is_error, repeated, scalar

_OPERATION = "execute_tool"
_PREFIX = "amends."
_JSON_NAMES = (*OBJECT_FIELDS, "priorState", "newState")
# Google's ADK adds a span with such a name to sum up parallel tool calls, which have their own.
_SUMMARIES = ("(merged tools)", "(merged)")

# The attributes that give each field, in order of preference.
_PAYLOADS = {
    "args": ("gen_ai.tool.call.arguments", "gcp.vertex.agent.tool_call_args"),
    "result": ("gen_ai.tool.call.result", "gcp.vertex.agent.tool_response"),
}
# These attributes may also be on a span's ancestors or on its resource.
_INHERITED = {
    "conversation": ("gen_ai.conversation.id",),
    "session": ("session.id",),
    "agent": ("gen_ai.agent.id", "gen_ai.agent.name"),
    "model": ("gen_ai.request.model", "gen_ai.response.model"),
    "service": ("service.name",),
}

Attributes = dict[str, Any]
Context = dict[str, str]


class Resource(NamedTuple):
    context: Context
    fields: dict[str, Any]
    size: int = 0
    problem: str | None = None


def read_resource(resource: object) -> Resource:
    """Read a resource. Its size is bounded, because its fields are copied into every action."""
    attrs = attributes(resource)
    try:
        fields = amends_fields(attrs)
        if (size := len(exact_json.dumps(fields))) > bounds.RESOURCE_BYTES:
            raise Unreadable(
                f"resource: its {_PREFIX}* attributes have over {bounds.RESOURCE_BYTES:,} bytes"
            )
    except Unreadable as error:
        return Resource(context_of(attrs), {}, problem=str(error))
    return Resource(context_of(attrs), fields, size)


def is_tool_span(span: dict[str, Any], attrs: Attributes) -> bool:
    if tool_of(span, attrs) in _SUMMARIES:
        return False
    if (operation := scalar(attrs.get("gen_ai.operation.name"))) is not None:
        return operation == _OPERATION
    return "gen_ai.tool.name" in attrs or bool(tool_of(span, attrs))


def tool_of(span: dict[str, Any], attrs: Attributes) -> object:
    name = span.get("name")
    operation, _, tool = name.partition(" ") if isinstance(name, str) else ("", "", "")
    return scalar(attrs.get("gen_ai.tool.name")) or (tool if operation == _OPERATION else None)


def fill_action(action: dict[str, Any], span: dict[str, Any], attrs: Attributes) -> None:
    """Fill `action` in place, so that a malformed span's reject has what could be read."""
    for name, keys in _PAYLOADS.items():
        if key := next((key for key in keys if key in attrs), None):
            action[name] = _json_attribute(attrs, key)
    if not isinstance(start := field(span, "startTimeUnixNano"), str | int | float | None):
        raise Unreadable("startTimeUnixNano: should be a number")
    if start not in (None, 0, "0"):
        action["ts"] = start
    if not isinstance(span.get("attributes") or [], list):
        raise Unreadable("attributes: should be a list of keys and values")
    action["status"] = _status(span, attrs, tool_results.parse_result(action.get("result")))


def _status(span: dict[str, Any], attrs: Attributes, result: Any) -> tool_results.ResultStatus:
    """Work out the status from every place where an instrumentation may record an error."""
    status, kind = tool_results.status_of_result(result), scalar(attrs.get("error.type"))
    is_flagged = scalar(attrs.get("gen_ai.tool.status")) == "error"
    is_failure = is_error(span.get("status")) or is_flagged or kind not in (None, "")
    exceptions = [
        scalar(attributes(event).get(key))
        for event in repeated(span, "events")
        if event.get("name") == "exception"
        for key in ("exception.type", "exception.message")
    ]
    codes = [scalar(attrs.get(key)) for key in ("http.response.status_code", "http.status_code")]
    error_signs = [kind, field(span.get("status"), "message"), *exceptions, *codes]
    if is_failure and not isinstance(result, dict):
        return tool_results.status_of_error([*error_signs, result])
    if is_failure:  # The span may have failed after its tool returned, say, a charge's id.
        has_no_effect = tool_results.status_of_result({"error": True} | result) == "failed"
        status = "failed" if has_no_effect else "started"
    if status == "committed":  # An exception that did not end the span in an error was caught.
        return "started" if exceptions and result is None else "committed"
    return tool_results.status_of_error(error_signs) if status == "failed" else "started"


def amends_fields(attrs: Attributes) -> dict[str, Any]:
    """Return the fields that `amends.*` attributes set, or raise Unreadable."""
    fields = {
        name: _json_attribute(attrs, key) if name in _JSON_NAMES else any_value(attrs[key], key)
        for key in attrs
        if key.startswith(_PREFIX)
        and (name := key.removeprefix(_PREFIX)) not in ("type", cloudevents.SPEC_VERSION)
    }
    return canonical_fields(fields)


def context_of(attrs: Attributes) -> Context:
    """Return what descendants inherit. An overlong value is cut, but stays too long for an id."""
    return {
        name: str(value)[: bounds.ID_CHARS + 1]
        for name, keys in _INHERITED.items()
        for key in reversed(keys)
        if key in attrs and (value := scalar(attrs[key])) not in (None, "")
    }


def inherited_fields(context: Context, trace: str | None) -> dict[str, str]:
    fields = {
        "call_id": context.get("conversation") or context.get("session") or trace,
        "agent_id": context.get("agent") or context.get("service"),
        "model": context.get("model"),
    }
    return {name: value for name, value in fields.items() if value}


def _json_attribute(attrs: Attributes, key: str) -> Any:
    value = any_value(attrs[key], key)
    return parse_if_json(value) if isinstance(value, str) else value
