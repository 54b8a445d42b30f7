"""Turns an agent's bytes into an event: resolves aliases, validates, redacts and fills it."""

import re
from collections.abc import Set
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel

from amends.domain import bounds, format_versions
from amends.domain.catalog.enrichment import fill_report, fill_update
from amends.domain.catalog.model import UNLISTED_TOOL, Catalog, Tool
from amends.domain.errors import Unreadable, explain_validation, quoted
from amends.domain.events import cloudevents, models, tool_results
from amends.domain.events.models import FORMAT_VERSION, ActionRecorded, ActionUpdated, Event
from amends.domain.events.truncation import is_stub
from amends.domain.privacy.redaction import redacted
from amends.domain.privacy.secret_names import REDACTED, may_hold_secret
from amends.domain.undo.decisions import CLOSED
from amends.domain.values import exact_json, json_size
from amends.domain.values.exact_json import Number


def _in_camel_case(*names: str) -> dict[str, str]:
    return {to_camel(name): name for name in names if "_" in name.strip("_")}


_ID_ALIASES = {"decision_id": "action_id", "effect_id": "action_id"}
_OTHER_ALIASES = {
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


def aliases_for(model: type[Event]) -> dict[str, str]:
    """Of several aliases of one field, the first listed wins. The rest stay as extra fields."""
    plain = _ID_ALIASES | _OTHER_ALIASES
    in_camel_case = {camel: plain[alias] for camel, alias in _in_camel_case(*plain).items()}
    return _ID_ALIASES | _in_camel_case(*model.model_fields) | _OTHER_ALIASES | in_camel_case


# These differ by type, because `requestId` in an action is the sender's own field.
_ALIASES_BY_TYPE = {kind: aliases_for(model) for kind, model in models.MODELS.items()}
ALIASES = _ALIASES_BY_TYPE["action.recorded"]
_ANY_ALIAS = {alias: name for each in _ALIASES_BY_TYPE.values() for alias, name in each.items()}
_CAMEL_CASE = frozenset(alias for alias in _ANY_ALIAS if not alias.islower())
_SPELLINGS = frozenset(alias for alias in _CAMEL_CASE if alias == to_camel(_ANY_ALIAS[alias]))
_IDENTIFYING = frozenset(
    alias for alias in _CAMEL_CASE if _ANY_ALIAS[alias] in ("tenant_id", "action_id", "request_id")
)

_validate_action = TypeAdapter(ActionRecorded).validator.validate_json
_ANY_JSON = {*models.JSON_FIELDS, *(a for a in ALIASES if ALIASES[a] in models.JSON_FIELDS)}
_REDACTABLE = (*models.JSON_FIELDS, "inverse", "url", "subject", "reason")
_SCALARS = {*ActionRecorded.model_fields, *ALIASES, "ref", "request_id"} - _ANY_JSON - {"class_"}
_NEED_RENAMING = {*ALIASES, "undo_state", cloudevents.SPEC_VERSION}
_PLAIN_TYPES = frozenset({str, int, bool, dict, list})
_NOT_IN_A_LINE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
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
    return normalise_logged(parse(text), catalog)


def normalise_logged(data: object, catalog: Catalog) -> Event:
    """Let no name in camelCase make a rebuild reject an event, change its ids, or move money.

    Release 0.1.0 stored such names as unknown fields, and decisions may rest on that reading.
    """
    try:
        event = normalise(data, catalog, _CAMEL_CASE)
    except Unreadable as error:
        # The release rejected this, so someone may have done by hand what it asks for.
        if (event := normalise(data, catalog)).type in models.MOVE_MONEY:
            raise Unreadable(f"{error}. In the log, {event.type} needs it in snake_case") from None
        return event
    if not _CAMEL_CASE.isdisjoint(event.__pydantic_extra__ or ()):
        with suppress(Unreadable):
            return normalise(data, catalog, _IDENTIFYING)
    return event


def read_tidy_action(raw: bytes) -> ActionRecorded | None:
    """Validate an action straight from its bytes. Return None if it needs the slow path."""
    if raw.count(b"{") + raw.count(b"[") > bounds.NESTING or not exact_json.floats_are_exact(raw):
        return None
    try:
        event: ActionRecorded = _validate_action(raw, strict=True)
    except ValidationError:
        return None
    for name, value in (event.__pydantic_extra__ or {}).items():
        if value is None or value == "":
            return None
        if name in _NEED_RENAMING and not _is_extra_alias(event, name, value):
            return None
    fields = event.__dict__
    if fields["subject"] and not _is_id(fields["subject"]):
        return None
    is_tidy = fields["type"] == "action.recorded" and fields["amends_version"] == FORMAT_VERSION
    return event if is_tidy else None


def _is_extra_alias(event: ActionRecorded, alias: str, value: object) -> bool:
    """Return whether the slow path would keep it unchanged, because its field is set."""
    is_plain = alias not in _SPELLINGS and type(value) is str
    return is_plain and event.__dict__.get(ALIASES.get(alias, "")) is not None


def parse(text: str) -> Any:
    if problem := json_size.why_too_large(text):
        raise Unreadable(problem)
    try:
        return exact_json.loads(text)
    except ValueError as error:
        raise Unreadable(f"not JSON: {error}") from None


def normalise(data: object, catalog: Catalog, ignored: Set[str] = frozenset()) -> Event:
    """Validate an event, redact it, and fill what it lacks. Doing so twice changes nothing.

    The `ignored` aliases are kept as unknown fields.
    """
    if not isinstance(data, dict):
        raise Unreadable("an event should be a JSON object")
    fields = canonical_fields(data, ignored)
    check_spellings(fields, ignored)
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


def canonical_fields(data: dict[str, Any], ignored: Set[str] = frozenset()) -> dict[str, Any]:
    """Replace the aliases of fields and values with canonical names, and drop empty fields.

    For a CloudEvent, return the event inside it, or raise Unreadable.
    """
    if cloudevents.SPEC_VERSION in data:
        defaults, event = cloudevents.unwrap(data)
        return defaults | canonical_fields(event | {"type": defaults["type"]}, ignored)
    fields = data.copy()
    if "" in data.values() or not _PLAIN_TYPES.issuperset(map(type, data.values())):
        for name, value in data.items():
            if value is None or (value == "" and name not in _ANY_JSON):
                del fields[name]
            elif type(value) is Number and name in _SCALARS:
                fields[name] = str(value)  # A version written as 1.10 is not 1.1.
    resolve_aliases(fields, ignored)

    if "subject" in fields and not _is_id(fields["subject"]):
        # Senders may use this name for something else, such as an e-mail's subject line.
        fields["other_subject"] = fields.pop("subject")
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


def _is_id(value: object) -> bool:
    text = str(value) if type(value) in (str, int) else ""
    return 0 < len(text) <= bounds.ID_CHARS and not _NOT_IN_A_LINE.search(text)


def resolve_aliases(fields: dict[str, Any], ignored: Set[str] = frozenset()) -> None:
    """Rename aliases in place. A spelling that disagrees with its field is left in `fields`."""
    if _ANY_ALIAS.keys().isdisjoint(fields):
        return
    for alias, name in _aliases_of_type(fields).items():
        if alias in fields and alias not in ignored:
            if name not in fields:
                fields[name] = fields.pop(alias)
            elif alias in _SPELLINGS and _agree(fields[alias], fields[name]):
                del fields[alias]


def check_spellings(fields: dict[str, Any], ignored: Set[str] = frozenset()) -> None:
    """Raise Unreadable for what `resolve_aliases` left. No value is shown, as it may be secret."""
    if _SPELLINGS.isdisjoint(fields):
        return
    for alias, name in _aliases_of_type(fields).items():
        if alias in fields and alias in _SPELLINGS and alias not in ignored:
            raise Unreadable(f"{name}: {alias} is the same field, and says otherwise. Keep one")


def _aliases_of_type(fields: dict[str, Any]) -> dict[str, str]:
    return _ALIASES_BY_TYPE.get(str(fields.get("type")), ALIASES)


def _agree(one: object, other: object) -> bool:
    return one == other or str(one) == str(other)  # A number is read as text.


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
    if (subject := fields["subject"]) and REDACTED in subject:
        fields["subject"] = None  # Or else every such customer would be one and the same.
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
    data = {n: fields[n] for n in ("result", "new_state", "subject") if fields[n] is not None}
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
