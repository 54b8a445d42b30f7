"""Reads an action's fields from one tool span, by every dialect that the span follows."""

import re
from typing import Any, NamedTuple

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.errors import Unreadable
from amends.domain.events import cloudevents, tool_results
from amends.domain.events.models import OBJECT_FIELDS
from amends.domain.events.parser import canonical_fields
from amends.domain.privacy.secret_names import REDACTED
from amends.domain.values import exact_json
from amends.formats.spans.contexts import Context, context_of
from amends.formats.spans.dialects import DIALECTS, gen_ai
from amends.formats.spans.shapes import Attributes, Span, ToolCall
from amends.formats.spans.unread import unread_payload

_PREFIX = "amends."
_JSON_NAMES = (*OBJECT_FIELDS, "priorState", "newState")
_NOT_TOOLS = {name for dialect in DIALECTS for name in dialect.not_tools}
# LangGraph and pydantic-ai raise these to pause or to hand over, perhaps after the tool has acted.
_CONTROL_FLOW = re.compile(
    r"(\w+\.){0,5}(GraphInterrupt|NodeInterrupt|ParentCommand|CallDeferred)\b"
)


class Resource(NamedTuple):
    context: Context
    fields: dict[str, Any]
    problem: str | None = None


class ToolSpan(NamedTuple):
    tool: str
    encoded: bytes  # The fields as JSON, so that the size is known and redaction gets a copy.
    problem: str | None = None  # Why it is not an action.
    unread: tuple[tuple[str, str], ...] = ()  # Each payload that was not read, with its place.
    resource: Context = {}  # noqa: RUF012 - it is never changed
    id: str = ""  # The id that the model gave to the tool call.
    version: str | None = None
    tenant: str | None = None
    stated: frozenset[str] = frozenset()  # The fields that `amends.*` attributes set.
    dialects: frozenset[int] = frozenset()  # Their places in the list of dialects.
    is_mcp: bool = False

    @property
    def is_gen_ai(self) -> bool:
        return DIALECTS.index(gen_ai.DIALECT) in self.dialects

    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = exact_json.loads(self.encoded.decode())
        return fields


def read_resource(attributes: Attributes) -> Resource:
    """Read a resource. Its size is bounded, because its fields are copied into every action."""
    try:
        if len(exact_json.dumps(fields := _amends_fields(attributes))) > bounds.RESOURCE_BYTES:
            raise Unreadable(
                f"resource: its {_PREFIX}* attributes have over {bounds.RESOURCE_BYTES:,} bytes"
            )
    except Unreadable as error:
        return Resource({}, {}, str(error))
    return Resource(context_of(attributes), fields)


def tools_named(span: Span) -> dict[int, str]:
    """Return the tool's name by each dialect in which this is a tool span."""
    return {n: tool for n, each in enumerate(DIALECTS) if (tool := each.tool(span)) is not None}


def read_tool_span(
    span: Span, tools: dict[int, str], resource: Resource, catalog: Catalog
) -> ToolSpan | None:
    """Return None for a span that only sums up others."""
    if not _NOT_TOOLS.isdisjoint(tools.values()):
        return None
    # The tool comes first, so that a malformed span's reject can be redacted.
    fields: dict[str, Any] = {"tool": next(filter(None, tools.values()), None)}
    try:
        stated = resource.fields | _amends_fields(span.attributes)
        fields |= stated
        if not fields["tool"]:
            name = "gen_ai.tool.name" if DIALECTS.index(gen_ai.DIALECT) in tools else "tool"
            raise Unreadable(f"{name}: is required")
        call = _tool_call(span, tools)
        found = {"args": call.args, "result": call.result, "tool_version": call.version}
        found |= {"ts": span.start, "action_id": span.key or None}
        fields = {name: value for name, value in found.items() if value is not None} | fields
        tool = catalog.tool(str(fields["tool"]))
        if tool.redacts("args") and not _are_named(fields.get("args", {})):
            fields["args"] = REDACTED
        if problem := resource.problem or span.problem:
            raise Unreadable(problem)
    except Unreadable as error:
        return ToolSpan(str(fields["tool"]), exact_json.dumps(fields), str(error))

    unread = {
        n: k for n in ("args", "result") if n not in fields and (k := unread_payload(span, n))
    }
    status = _status(span, call)
    if "result" in unread and status == "committed":
        status = "started"
    result = tool_results.parse_result(fields.get("result"))
    status = tool_results.status_given_ref(status, tool, result, fields.get("external_ref"))
    return ToolSpan(
        tool=str(fields["tool"]),
        encoded=exact_json.dumps({"status": status} | fields),
        unread=tuple(unread.items()),
        resource=resource.context,
        id=(call.id or "")[: bounds.ID_CHARS],
        version=call.version and call.version[: bounds.ID_CHARS],
        tenant=str(stated["tenant_id"]) if "tenant_id" in stated else None,
        stated=frozenset(stated.keys() & {"action_id", "status"}),
        dialects=frozenset(tools),
        is_mcp=bool(call.is_mcp),
    )


def shows_effect(result: dict[str, Any]) -> bool:
    """Return whether this result puts it in doubt that a failed tool call had no effect."""
    return tool_results.status_of_result({"error": True} | result) != "failed"


def _tool_call(span: Span, tools: dict[int, str]) -> ToolCall:
    """Take each field from the first dialect that finds it."""
    calls = [each.read(span) for n, each in enumerate(DIALECTS) if each.reads_all or n in tools]
    by_field = zip(*calls, strict=True)
    return ToolCall._make(next((v for v in values if v is not None), None) for values in by_field)


def _are_named(args: Any) -> bool:
    """Redaction goes by name, so it cannot find a secret among arguments that have none."""
    match args:
        case {"args": [_, *_]} if args.keys() <= {"args", "kwargs"}:
            return False
        case {"input": _}:
            return len(args) > 1
    return isinstance(args, dict)


def _status(span: Span, call: ToolCall) -> tool_results.ResultStatus:
    """Work out the status from every place where an instrumentation may record an error."""
    if span.is_unfinished or call.is_unfinished:
        return "started"
    result = tool_results.parse_result(call.result)
    status, kind = tool_results.status_of_result(result), span.attributes.text("error.type")
    is_failure = span.error is not None or call.error is not None or kind
    exceptions = [
        event.text(key)
        for name, event in span.events
        if name == "exception"
        for key in ("exception.type", "exception.message")
    ]
    code = span.attributes.text("http.response.status_code", "http.status_code")
    error_signs = [kind, span.error, call.error, *exceptions, code]
    if is_failure and any(_CONTROL_FLOW.match(sign) for sign in error_signs if sign):
        return "started"
    if is_failure and not isinstance(result, dict):
        return tool_results.status_of_error([*error_signs, result])
    if is_failure:  # The span may have failed after its tool returned, say, a charge's id.
        status = "started" if shows_effect(result) else "failed"
    if status == "committed":  # An exception that did not end the span in an error was caught.
        return "started" if exceptions and result is None else "committed"
    return tool_results.status_of_error(error_signs) if status == "failed" else "started"


def _amends_fields(attributes: Attributes) -> dict[str, Any]:
    fields = {
        name: attributes.json(key) if name in _JSON_NAMES else attributes.plain(key)
        for key in attributes
        if key.startswith(_PREFIX)
        and (name := key.removeprefix(_PREFIX)) not in ("type", cloudevents.SPEC_VERSION)
    }
    return canonical_fields(fields)
