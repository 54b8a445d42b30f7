"""Turns an agent's bytes into an event: resolves aliases, validates, redacts and fills it."""

from typing import Any

from pydantic import TypeAdapter, ValidationError

from amends.domain import bounds, format_versions
from amends.domain.catalog.enrichment import fill_report, fill_update
from amends.domain.catalog.model import UNLISTED_TOOL, Catalog, Tool
from amends.domain.errors import Unreadable, explain_validation, quoted
from amends.domain.events import cloudevents, models, tool_results
from amends.domain.events.models import FORMAT_VERSION, ActionRecorded, ActionUpdated, Event
from amends.domain.events.truncation import is_stub
from amends.domain.privacy.redaction import redacted
from amends.domain.privacy.secret_names import may_hold_secret
from amends.domain.undo.decisions import CLOSED
from amends.domain.values import exact_json, json_size
from amends.domain.values.exact_json import Number

# Of several aliases of one field, the first listed wins. The rest stay as extra fields.
ALIASES = {
    "decision_id": "action_id",
    "effect_id": "action_id",
    "action": "tool",
    "decided_at": "ts",
    "timestamp": "ts",
    "conversation_id": "call_id",
    "session_id": "call_id",
    "run_id": "call_id",
    "policy_version": "prompt_version",
    "kind": "reversibility",
    "inputs": "args",
}

_validate_action = TypeAdapter(ActionRecorded).validator.validate_json
_ANY_JSON = {*models.JSON_FIELDS, "inputs"}
_REDACTABLE = (*models.JSON_FIELDS, "inverse", "url", "reason")
_SCALARS = {*ActionRecorded.model_fields, *ALIASES, "ref", "request_id"} - _ANY_JSON - {"class_"}
_NEED_RENAMING = {*ALIASES, "undo_state", cloudevents.SPEC_VERSION}
_PLAIN_TYPES = frozenset({str, int, bool, dict, list})
_UNDONE_STATUSES = {"undone": "reversed", "compensated": "compensated"}
_STATUS_ALIASES = {
    **dict.fromkeys(["ok", "success", "applied", "expired", "superseded"], "committed"),
    **dict.fromkeys(_UNDONE_STATUSES, "committed"),
    "pending": "held",
}
REVERSIBILITY_ALIASES = {
    "r": "reversible",
    "c": "compensable",
    "d": "delayed",
    "x": "irreversible",
    "internal": "reversible",
}


def read_event(raw: bytes, catalog: Catalog) -> Event:
    """Read one message of the log. Raises Unreadable, and nothing else, for any bad bytes."""
    if len(raw) > bounds.EVENT_BYTES:
        raise Unreadable(
            f"the event has {len(raw)} bytes, and may have at most {bounds.EVENT_BYTES}"
        )
    if event := read_tidy_action(raw):
        return _redact_and_fill(event, catalog, raw)
    try:
        text = raw.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise Unreadable(f"not JSON: byte {error.start} is not UTF-8") from None
    return normalise(parse(text), catalog)


def read_tidy_action(raw: bytes) -> ActionRecorded | None:
    """Validate an action straight from its bytes. Return None if it needs the slow path."""
    if raw.count(b"{") + raw.count(b"[") > bounds.NESTING or not exact_json.floats_are_exact(raw):
        return None
    try:
        event: ActionRecorded = _validate_action(raw, strict=True)
    except ValidationError:
        return None
    for name, value in (event.__pydantic_extra__ or {}).items():
        if name in _NEED_RENAMING or value is None or value == "":
            return None
    fields = event.__dict__
    is_tidy = fields["type"] == "action.recorded" and fields["amends_version"] == FORMAT_VERSION
    return event if is_tidy else None


def parse(text: str) -> Any:
    if problem := json_size.why_too_large(text):
        raise Unreadable(problem)
    try:
        return exact_json.loads(text)
    except ValueError as error:
        raise Unreadable(f"not JSON: {error}") from None


def normalise(data: object, catalog: Catalog) -> Event:
    """Validate an event, redact it, and fill what it lacks. Doing so twice changes nothing."""
    if not isinstance(data, dict):
        raise Unreadable("an event should be a JSON object")
    fields = canonical_fields(data)
    if (version := fields.get("amends_version", FORMAT_VERSION)) != FORMAT_VERSION:
        if type(version) is int and FORMAT_VERSION < version < 2**16:
            raise Unreadable(format_versions.too_new_reason(version))
        raise Unreadable(f"amends_version: {quoted(version)} is not {FORMAT_VERSION}")
    model = models.model_of(kind := fields.get("type", "action.recorded"))
    if fields.get("status") == "error":  # An error does not prove that nothing changed.
        result = tool_results.parse_result(fields.get("result"))
        tool = catalog.tool(str(fields.get("tool")))
        ending = tool_results.status_of_error([result, fields.get("error")])
        fields["status"] = tool_results.status_given_ref(
            ending, tool, result, fields.get("external_ref")
        )
    if kind == "action.proposed":
        fields["status"] = "held"
        if is_stub(fields.get("args")):
            raise Unreadable("args: are too large or deep, and a proposal is not shortened")

    try:
        return _redact_and_fill(model.model_validate(fields), catalog)
    except ValidationError as error:
        raise Unreadable(explain_validation(error)) from None


def canonical_fields(data: dict[str, Any]) -> dict[str, Any]:
    """Replace the aliases of fields and values with canonical names, and drop empty fields.

    For a CloudEvent, return the event inside it, or raise Unreadable.
    """
    if cloudevents.SPEC_VERSION in data:
        defaults, event = cloudevents.unwrap(data)
        return defaults | canonical_fields(event)
    fields = data.copy()
    if "" in data.values() or not _PLAIN_TYPES.issuperset(map(type, data.values())):
        for name, value in data.items():
            if value is None or (value == "" and name not in _ANY_JSON):
                del fields[name]
            elif type(value) is Number and name in _SCALARS:
                fields[name] = str(value)  # A version written as 1.10 is not 1.1.
    if not ALIASES.keys().isdisjoint(fields):
        for alias, name in ALIASES.items():
            if alias in fields and name not in fields:
                fields[name] = fields.pop(alias)

    if "class" in fields and type(fields["class"]) is not int:
        fields["class"] = spelling = str(fields["class"])
        if spelling.lower() in REVERSIBILITY_ALIASES:
            fields.setdefault("reversibility", fields.pop("class"))
    if "reversibility" in fields:
        spelling = str(fields["reversibility"]).strip().lower()
        fields["reversibility"] = REVERSIBILITY_ALIASES.get(spelling, spelling)
    if fields.get("status", "committed") not in models.STATUSES:
        status = str(fields["status"]).strip().lower()
        fields["status"] = _STATUS_ALIASES.get(status, status)
        if status in _UNDONE_STATUSES:
            fields.setdefault("undo", {"state": _UNDONE_STATUSES[status]})
    if fields.get("undo_state") in CLOSED:  # An imported `amends actions` row must stay closed.
        details = {"by": fields.get("undone_by"), "ref": fields.get("undo_ref")}
        fields.setdefault("undo", {"state": fields["undo_state"], **details})
    return fields


def _redact_and_fill(event: Event, catalog: Catalog, raw: bytes | None = None) -> Event:
    """Also derive a missing status from the result. `raw` is the event's JSON, if available."""
    # Use type() and __dict__, because isinstance and setattr are slow on pydantic's classes.
    if type(event) is not ActionRecorded and type(event) is not ActionUpdated:
        _redact(event, UNLISTED_TOOL)
        return event
    fields = event.__dict__
    tool = catalog.tools.get(fields["tool"] or "")
    if (result := fields["result"]) is not None:
        if type(result) is str:
            fields["result"] = result = tool_results.parse_result(result)
        if "status" not in event.__pydantic_fields_set__:
            fields["status"] = tool_results.status_given_ref(
                tool_results.status_of_result(result),
                tool or UNLISTED_TOOL,
                result,
                fields["external_ref"],
            )
    if raw is None or (tool and tool.redact) or may_hold_secret(raw):
        _redact(event, tool or UNLISTED_TOOL)
    if tool:
        (fill_report if type(event) is ActionRecorded else fill_update)(fields, tool)
    elif type(event) is ActionUpdated and not event.tool:
        _check_update_without_tool(event, catalog)
    return event


def _redact(event: Event, tool: Tool) -> None:
    fields, extra = event.__dict__, event.__pydantic_extra__ or {}
    data = {name: fields[name] for name in _REDACTABLE if fields.get(name) is not None} | extra
    if tool.redact or may_hold_secret(exact_json.dumps(data)):
        for name, value in redacted(data, tool).items():
            (extra if name in extra else fields)[name] = value
    if (undo := fields.get("undo")) and undo.model_extra:
        undo.model_extra.update(redacted(undo.model_extra, UNLISTED_TOOL))


def _check_update_without_tool(update: ActionUpdated, catalog: Catalog) -> None:
    """Raise Unreadable if any tool would redact the update's data, or fill a field from it.

    The action's own tool cannot be looked up, since its report may not have arrived. Applying the
    update without the tool would store a secret, or leave the action without its ref or amount. The
    caller has already redacted what is secret for every tool.
    """
    fields = vars(update)
    data = {name: fields[name] for name in ("result", "new_state") if fields[name] is not None}
    if not (data := data | (update.model_extra or {})):
        return
    for name, tool in catalog.tools.items():
        if tool.redact and redacted(data, tool) != data:
            raise Unreadable(_needs_tool(name, "redacts a part of it"))
        if any(path[0] in data for path in tool.template_paths):
            fill_update(filled := fields.copy(), tool)
            if changed := [field for field in fields if filled[field] != fields[field]]:
                raise Unreadable(_needs_tool(name, f"takes {' and '.join(changed)} from it"))


def _needs_tool(tool: str, concern: str) -> str:
    return (
        f"tool: is required in this update, because the catalog's {quoted(tool)} {concern}. "
        "Send it again with its action's tool"
    )
