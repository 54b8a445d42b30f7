"""The events that agents send, with canonical field names. `normalise` accepts the aliases."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, Self, get_args

import pydantic
from pydantic import ConfigDict, Field, PlainValidator, StringConstraints, WithJsonSchema

from amends.domain import bounds
from amends.domain.erasure.placeholders import ERASED
from amends.domain.errors import Unreadable, quoted
from amends.domain.values import exact_json
from amends.domain.values.money import AMOUNT_SCHEMA, parse_amount
from amends.domain.values.times import TIME_SCHEMA, parse_clamped_time, parse_time

FORMAT_VERSION = 1

# The fields that take any JSON value, and all the fields that may contain an object.
JSON_FIELDS = ("args", "result", "prior_state", "new_state")
OBJECT_FIELDS = (*JSON_FIELDS, "inverse", "undo")
TIME_FIELDS = ("ts", "window_until")

MOVE_MONEY = ("undo.requested", "action.proposed")  # The types that can make amends act.

Status = Literal["started", "held", "lapsed", "failed", "committed"]
STATUSES: tuple[Status, ...] = get_args(Status)  # In order of progress.
Reversibility = Literal["reversible", "compensable", "delayed", "irreversible"]


def _as_list(value: object) -> object:
    items = value if isinstance(value, list) else [value]
    return tuple(item for item in items if item is not None and item != "")


def _has_params_object(inverse: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(inverse.get("params") or {}, dict):
        raise ValueError("its params should be an object")
    return inverse


_AS_TEXT = ConfigDict(coerce_numbers_to_str=True, defer_build=True)
Id = Annotated[str, StringConstraints(min_length=1, max_length=bounds.ID_CHARS)]
_ONE_OR_MANY = pydantic.BeforeValidator(_as_list, json_schema_input_type=Id | list[Id])
Ids = Annotated[tuple[Id, ...], _ONE_OR_MANY]
_ID: pydantic.TypeAdapter[str] = pydantic.TypeAdapter(Id, config=_AS_TEXT)
_IDS: pydantic.TypeAdapter[tuple[str, ...]] = pydantic.TypeAdapter(Ids, config=_AS_TEXT)


def _one_or_several(value: object) -> str | tuple[str, ...] | None:
    """A union would give an error for each of its forms."""
    if not isinstance(value, list | tuple):
        return None if value is None else _ID.validate_python(value)
    if len(value) > bounds.TARGETS:
        raise ValueError(f"should list at most {bounds.TARGETS}")
    return tuple(dict.fromkeys(_IDS.validate_python(list(value)))) or None


Targets = Annotated[
    str | tuple[str, ...] | None,
    PlainValidator(_one_or_several, json_schema_input_type=Id | list[Id] | None),
]
Text = Annotated[str, StringConstraints(max_length=bounds.EVENT_BYTES)]
Time = Annotated[datetime, PlainValidator(parse_time), WithJsonSchema(TIME_SCHEMA)]
Bound = Annotated[datetime, PlainValidator(parse_clamped_time), WithJsonSchema(TIME_SCHEMA)]
Amount = Annotated[
    Decimal,
    PlainValidator(lambda value: parse_amount(value)),
    pydantic.PlainSerializer(lambda value: format(value, "f"), when_used="json"),
    WithJsonSchema(AMOUNT_SCHEMA),
]
Currency = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, to_upper=True, min_length=1, max_length=bounds.ID_CHARS
    ),
]
Class = Annotated[int, Field(ge=0, le=5)]
Inverse = Annotated[
    dict[str, Any],
    pydantic.AfterValidator(_has_params_object),
    WithJsonSchema({"type": "object", "properties": {"params": {"type": ["object", "null"]}}}),
]


def class_rank(class_: int | None) -> int:
    """Return a sort key. An unclassified action may be of any class, so it ranks highest."""
    return 6 if class_ is None else class_


class _Lenient(pydantic.BaseModel):
    """Keeps unknown fields, and accepts a number where text is expected."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True, defer_build=True)


class OlderUndo(_Lenient):
    """An undo as another ledger recorded it."""

    state: Annotated[Text, StringConstraints(to_lower=True)] | None = None
    by: Annotated[str, StringConstraints(max_length=bounds.ID_CHARS)] | None = None
    ref: Annotated[str, StringConstraints(max_length=bounds.ID_CHARS)] | None = None


class _Event(_Lenient):
    amends_version: Annotated[int, WithJsonSchema({"const": FORMAT_VERSION})] = FORMAT_VERSION
    tenant_id: Id = "default"


class ActionEvent(_Event):
    """The fields that a report and an update share. The catalog fills those that are missing."""

    action_id: Id
    result: Any = None
    external_ref: Id | None = None
    target: Targets = None
    subject: Id | None = None
    new_state: Any = None
    observed_by: Ids = ()
    amount: Amount | None = None
    currency: Currency | None = None
    undo: OlderUndo | None = None


class ActionUpdated(ActionEvent):
    """A change to an action. It may arrive before or after the action's own report."""

    type: Literal["action.updated"]
    tool: Id | None = None
    status: Status | None = None


class ActionRecorded(ActionEvent):
    """A tool call that an agent made, or proposes."""

    type: Literal["action.recorded", "action.proposed"] = "action.recorded"
    tool: Id
    status: Status = "committed"
    ts: Time | None = None
    call_id: Id | None = None
    agent_id: Id | None = None
    model: Id | None = None
    prompt_version: Id | None = None
    tool_version: Id | None = None
    class_: Class | None = Field(None, alias="class")
    reversibility: Reversibility | None = None
    args: Any = None
    idempotency_key: Id | None = None
    prior_state: Any = None
    inverse: Inverse | None = None
    window_until: Bound | None = None
    caused_by: Ids = ()
    supersedes: Id | None = None
    undoes: Id | None = None
    pivot: bool | None = None
    caller_confirmed: bool | None = None
    url: Annotated[str, StringConstraints(min_length=1)] | None = None

    # Identifies one run of the tool, so that a failed replay does not fail an earlier run.
    amends_attempt: Id | None = None
    # On the report that ends a run: whether the tool used its idempotency key.
    amends_took_key: bool | None = None

    # The catalog sets these. They are resolved later, because that needs other reports.
    window_seconds: Annotated[float, Field(ge=0, le=4e9)] | None = None
    undoes_ref: Id | None = None


def _needs(name: str) -> dict[str, Any]:
    return {"required": [name], "properties": {name: {"not": {"enum": [None, ""]}}}}


class UndoRequested(_Event):
    """Asks for the undo of one action, or of all the actions of a call up to `ts`."""

    model_config = ConfigDict(json_schema_extra={"anyOf": [_needs("action_id"), _needs("call_id")]})

    type: Literal["undo.requested"]
    action_id: Id | None = None
    call_id: Id | None = None
    request_id: Id | None = None
    ts: Time | None = None
    by: Id | None = None
    reason: Text | None = None
    amends_turn: Id | None = None  # The turn of the call that asks. See `CallAsked`.

    @pydantic.model_validator(mode="after")
    def _has_action_or_call(self) -> Self:
        if not (self.action_id or self.call_id):
            raise ValueError("action_id or call_id: one of them is required")
        return self


class UndoReported(_Event):
    """Reports that an action was undone elsewhere, or that a completed undo later failed."""

    type: Literal["undo.reported"]
    action_id: Id
    outcome: Literal["cancelled", "reversed", "compensated", "failed"]
    ts: Time | None = None
    by: Id | None = None
    ref: Id | None = None


class CallAsked(_Event):
    """The SDK's question about the writes of a call. It undoes nothing."""

    type: Literal["call.asked"]
    call_id: Id
    last: Annotated[int, Field(ge=1, lt=2**31)] | None = None  # None asks about all the writes.
    amends_turn: Id | None = None  # A turn that asks again gets the same last writes.
    is_step: bool = False  # Whether the turn may be replayed, even after later turns.
    latest_write: Id | None = None  # The latest write that the turn itself made.
    # If this is set, the decider answers in the log. If not, the event only records that a step
    # found nothing to undo, so that a replay of the step finds nothing either.
    reply_id: Id | None = None


Event = ActionRecorded | ActionUpdated | UndoRequested | UndoReported | CallAsked

MODELS: dict[str, type[Event]] = {
    "action.recorded": ActionRecorded,
    "action.proposed": ActionRecorded,
    "action.updated": ActionUpdated,
    "undo.requested": UndoRequested,
    "undo.reported": UndoReported,
    "call.asked": CallAsked,
}


def model_of(kind: object) -> type[Event]:
    if not isinstance(kind, str) or kind not in MODELS:
        raise Unreadable(f"type: {quoted(kind)} is not one of {', '.join(MODELS)}")
    return MODELS[kind]


def encode(event: Event) -> bytes:
    """Serialise an event for the log. Reading the result gives the same event."""
    fields = {name: value for name, value in vars(event).items() if value is not None}
    for name in ("observed_by", "caused_by"):
        if not fields.get(name, True):
            del fields[name]
    if "class_" in fields:
        fields["class"] = fields.pop("class_")
    if "undo" in fields:
        fields["undo"] = dict(fields["undo"])
    fields |= event.model_extra or {}
    if ERASED in fields:  # With a hash there, it would pass for a record that the log has erased.
        fields[ERASED] = True
    return exact_json.dumps(fields)
