"""From an agent's bytes to a typed event: other spellings, validation, the catalog."""

from typing import Any

from pydantic import ValidationError

from amends.ledger import exact_json, limits
from amends.ledger.catalog import Catalog, Tool
from amends.ledger.errors import Unreadable, explain, quoted
from amends.ledger.events import (
    FORMAT_VERSION,
    STATUSES,
    ActionRecorded,
    ActionUpdated,
    Event,
    UndoReported,
    UndoRequested,
)
from amends.ledger.exact_json import Number
from amends.ledger.redaction import redact

# Where an event has several names for one field, the first here wins and the rest are kept.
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
JSON_FIELDS = frozenset({"args", "inputs", "result", "prior_state", "new_state"})

_MODELS: dict[str, type[Event]] = {
    "action.recorded": ActionRecorded,
    "action.proposed": ActionRecorded,
    "action.updated": ActionUpdated,
    "undo.requested": UndoRequested,
    "undo.reported": UndoReported,
}
_SCALARS = frozenset({*ActionRecorded.model_fields, *ALIASES, "ref", "request_id"}) - JSON_FIELDS
_AS_THEY_ARE = frozenset({str, int, bool, dict, list})
_UNDONE_STATUSES = {"undone": "reversed", "compensated": "compensated"}
_STATUS_ALIASES = {
    **dict.fromkeys(["ok", "success", "applied", "expired", "superseded"], "committed"),
    **dict.fromkeys(_UNDONE_STATUSES, "committed"),
    "error": "failed",
    "pending": "held",
}
_REVERSIBILITY_ALIASES = {
    "r": "reversible",
    "c": "compensable",
    "d": "delayed",
    "x": "irreversible",
    "internal": "reversible",
}


def read_event(raw: bytes, catalog: Catalog) -> Event:
    """Read one message of the log. Raises Unreadable, and nothing else, for any bad bytes."""
    if len(raw) > limits.EVENT_BYTES:
        raise Unreadable(f"the event has {len(raw)} bytes, and the limit is {limits.EVENT_BYTES}")
    try:
        text = raw.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise Unreadable(f"not JSON: byte {error.start} is not UTF-8") from None
    return normalise(parse(text), catalog)


def parse(text: str) -> Any:
    if exact_json.nests_deeper(text, limits.NESTING):
        raise Unreadable(f"nested more than {limits.NESTING} levels deep")
    try:
        return exact_json.loads(text)
    except ValueError as error:
        raise Unreadable(f"not JSON: {error}") from None


def normalise(data: object, catalog: Catalog) -> Event:
    """Validate an event, redact it, and fill what it lacks. Doing so twice changes nothing."""
    if not isinstance(data, dict):
        raise Unreadable("an event should be a JSON object")
    fields = canonical(data)
    kind = fields.get("type", "action.recorded")
    model = _MODELS.get(kind) if isinstance(kind, str) else None
    if model is None:
        raise Unreadable(f"type: {quoted(kind)} is not one of {', '.join(_MODELS)}")
    if (version := fields.get("amends_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise Unreadable(f"amends_version: {quoted(version)} is not {FORMAT_VERSION}")
    if kind == "action.proposed":
        fields["status"] = "held"

    tool = listed_tool(fields, catalog)
    if tool and tool.redact:
        redact(fields, tool.redact)
    try:
        event: Event = model.__pydantic_validator__.validate_python(fields)
    except ValidationError as error:
        raise Unreadable(explain(error)) from None
    if tool and "result" in (values := event.__dict__):  # A report or an update.
        tool.fill(values)
    return event


def canonical(data: dict[str, Any]) -> dict[str, Any]:
    """Give fields and their values their own names, and leave out the empty ones."""
    fields = data.copy()
    if "" in data.values() or not _AS_THEY_ARE.issuperset(map(type, data.values())):
        for name, value in data.items():
            if value is None or (value == "" and name not in JSON_FIELDS):
                del fields[name]
            elif type(value) is Number and name in _SCALARS:
                fields[name] = str(value)  # A version written as 1.10 is not 1.1.
    if not ALIASES.keys().isdisjoint(fields):
        for alias, name in ALIASES.items():
            if alias in fields and name not in fields:
                fields[name] = fields.pop(alias)

    if "class" in fields and str(fields["class"]).lower() in _REVERSIBILITY_ALIASES:
        fields.setdefault("reversibility", fields.pop("class"))
    if "reversibility" in fields:
        word = str(fields["reversibility"]).strip().lower()
        fields["reversibility"] = _REVERSIBILITY_ALIASES.get(word, word)
    if fields.get("status", "committed") not in STATUSES:
        status = str(fields["status"]).strip().lower()
        fields["status"] = _STATUS_ALIASES.get(status, status)
        if status in _UNDONE_STATUSES:
            fields.setdefault("undo", {"state": _UNDONE_STATUSES[status]})
    return fields


def listed_tool(fields: dict[str, Any], catalog: Catalog) -> Tool | None:
    name = fields.get("tool")
    return None if name is None else catalog.tools.get(str(name))
