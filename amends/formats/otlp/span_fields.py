"""What one span, or one resource, says about an action."""

from typing import Any, NamedTuple

from amends.domain import bounds
from amends.domain.errors import Unreadable
from amends.domain.events import cloudevents, tool_results
from amends.domain.events.models import OBJECT_FIELDS
from amends.domain.events.parser import canonical
from amends.domain.events.truncation import embedded_json
from amends.domain.values import exact_json
from amends.formats.otlp.values import attributes, field, is_error, plain, repeated, scalar

_OPERATION = "execute_tool"
_OWN_PREFIX = "amends."
# Google's ADK adds such a span to sum up parallel calls, each of which has its own.
_SUMMARIES = ("(merged tools)", "(merged)")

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

Attributes = dict[str, Any]
Context = dict[str, str]


class Resource(NamedTuple):
    context: Context
    fields: dict[str, Any]
    size: int = 0
    problem: str | None = None


def read_resource(resource: object) -> Resource:
    """Its fields are copied into every action, so a large one would multiply the input."""
    given = attributes(resource)
    try:
        fields = own_fields(given)
        if (size := len(exact_json.dumps(fields))) > bounds.RESOURCE_BYTES:
            raise Unreadable(
                f"resource: its {_OWN_PREFIX}* attributes have over {bounds.RESOURCE_BYTES:,} bytes"
            )
    except Unreadable as error:
        return Resource(context_of(given), {}, problem=str(error))
    return Resource(context_of(given), fields, size)


def is_tool_span(span: dict[str, Any], given: Attributes) -> bool:
    if tool_of(span, given) in _SUMMARIES:
        return False
    if (operation := scalar(given.get("gen_ai.operation.name"))) is not None:
        return operation == _OPERATION
    return "gen_ai.tool.name" in given or bool(tool_of(span, given))


def tool_of(span: dict[str, Any], given: Attributes) -> object:
    name = span.get("name")
    operation, _, tool = name.partition(" ") if isinstance(name, str) else ("", "", "")
    return scalar(given.get("gen_ai.tool.name")) or (tool if operation == _OPERATION else None)


def fill(action: dict[str, Any], span: dict[str, Any], given: Attributes) -> None:
    """In place, so that the reject of a malformed span has what could be read."""
    for name, keys in _PAYLOADS.items():
        if key := next((key for key in keys if key in given), None):
            action[name] = _json(given, key)
    if not isinstance(start := field(span, "startTimeUnixNano"), str | int | float | None):
        raise Unreadable("startTimeUnixNano: should be a number")
    if start not in (None, 0, "0"):
        action["ts"] = start
    if not isinstance(span.get("attributes") or [], list):
        raise Unreadable("attributes: should be a list of keys and values")
    action["status"] = _ending(span, given, tool_results.parsed(action.get("result")))


def _ending(span: dict[str, Any], given: Attributes, result: Any) -> tool_results.Ending:
    """Instrumentations differ in where they put an error, so every place is read."""
    ending, kind = tool_results.ending_of(result), scalar(given.get("error.type"))
    is_flagged = scalar(given.get("gen_ai.tool.status")) == "error"
    is_failure = is_error(span.get("status")) or is_flagged or kind not in (None, "")
    exceptions = [
        scalar(attributes(event).get(key))
        for event in repeated(span, "events")
        if event.get("name") == "exception"
        for key in ("exception.type", "exception.message")
    ]
    codes = [scalar(given.get(key)) for key in ("http.response.status_code", "http.status_code")]
    said = [kind, field(span.get("status"), "message"), *exceptions, *codes]
    if is_failure and not isinstance(result, dict):
        return tool_results.ending_of_error([*said, result])
    if is_failure:  # It may have failed after its tool had answered with, say, a charge's id.
        has_no_effect = tool_results.ending_of({"error": True} | result) == "failed"
        ending = "failed" if has_no_effect else "started"
    if ending == "committed":  # An exception that did not end the span in an error was caught.
        return "started" if exceptions and result is None else "committed"
    return tool_results.ending_of_error(said) if ending == "failed" else "started"


def own_fields(given: Attributes) -> dict[str, Any]:
    """The fields that `amends.*` attributes give. Raises Unreadable."""
    ours = {
        name: _json(given, key) if name in OBJECT_FIELDS else plain(given[key], key)
        for key in given
        if key.startswith(_OWN_PREFIX)
        and (name := key.removeprefix(_OWN_PREFIX)) not in ("type", cloudevents.MARK)
    }
    return canonical(ours)


def context_of(given: Attributes) -> Context:
    """A value too long for an id is kept just long enough to be rejected."""
    return {
        name: str(value)[: bounds.ID_CHARS + 1]
        for name, keys in _INHERITED.items()
        for key in reversed(keys)
        if key in given and (value := scalar(given[key])) not in (None, "")
    }


def inherited(known: Context, trace: str | None) -> dict[str, str]:
    fields = {
        "call_id": known.get("conversation") or known.get("session") or trace,
        "agent_id": known.get("agent") or known.get("service"),
        "model": known.get("model"),
    }
    return {name: value for name, value in fields.items() if value}


def _json(given: Attributes, key: str) -> Any:
    value = plain(given[key], key)
    return embedded_json(value) if isinstance(value, str) else value
