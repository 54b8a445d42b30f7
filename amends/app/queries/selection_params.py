"""Converts a Selection to and from JSON and URL query parameters, and describes its schema."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, ValidationError, create_model

from amends.domain import bounds
from amends.domain.actions.selection import REPEATABLE, IdList, IdListRow, Selection
from amends.domain.errors import Misuse, explain_validation
from amends.domain.events.models import Class, Id, Status
from amends.domain.undo.decisions import State

_TIME_FORMATS = "ISO 8601, a Unix time, or 2h for two hours ago."
_TYPES: dict[str, Any] = {"class": Class | Literal["null"], "status": Status, "undo_state": State}
_HELP = {
    "where": "A condition, such as args.amount>500.",
    "subject": "The customer.",
    "target": "Matches any of an action's targets.",
    "class": "null selects unclassified actions.",
}


class ListedAction(BaseModel):
    model_config = ConfigDict(extra="forbid")

    action_id: Id
    tenant_id: Id | None = None
    params: dict[str, Any] | None = None
    amount: Any = Field(None, description="Not a param. It is only checked against the action.")


class ListedActions(BaseModel):
    """Actions listed by id, each with optional params for its compensator."""

    model_config = ConfigDict(extra="forbid")

    name: Id = Field("a list", description="A name that is stored with the request.")
    rows: list[ListedAction] = Field(max_length=bounds.PLAN_ACTIONS)


# Each parameter's type and description, for the schema only. Selection does the validation.
PARAMETERS: dict[str, tuple[Any, str | None]] = {
    **{name: (list[_TYPES.get(name, str)], _HELP.get(name)) for name in REPEATABLE},  # type: ignore[misc]
    "from": (str, f"The start, inclusive. {_TIME_FORMATS}"),
    "to": (str, f"The end, exclusive. {_TIME_FORMATS}"),
}
_FIELDS: dict[str, Any] = {
    name: (kind | (kind.__args__[0] if name in REPEATABLE else float), Field(None, description=doc))
    for name, (kind, doc) in PARAMETERS.items()
}
_SelectionSchema = create_model(
    "Selection",
    __doc__="An action matches if, for every filter given, it has one of the listed values.",
    __config__=ConfigDict(extra="forbid", defer_build=True),
    ids_from=(ListedActions, None),
    **_FIELDS,
)


def from_json(given: object) -> Selection:
    """Parse a JSON selection, or raise Misuse. A single value is accepted in place of a list."""
    if not isinstance(given, dict):
        raise Misuse("selection: should be an object of filters.")
    fields = dict(given)
    for name, value in given.items():
        if name not in (*PARAMETERS, "ids_from"):
            raise Misuse(f"{name}: is not a known key")
        if value == [] or (value is None and name != "class"):
            # Ignoring a list that a script left empty would select every action.
            raise Misuse(f"{name}: has no value. Give one, or leave it out.")
        if name in REPEATABLE:
            fields[name] = value if isinstance(value, list) else [value]
        else:
            fields[name] = _parse_id_list(value) if name == "ids_from" else str(value)
    return Selection.from_user_input(fields, datetime.now(UTC))


def split_query(pairs: Iterable[tuple[str, str]]) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """Split query parameters into the filters, as a JSON selection, and all the others."""
    filters: dict[str, Any] = {}
    others = []
    for name, value in pairs:
        if name in REPEATABLE:
            filters.setdefault(name, []).append(value)
        elif name not in PARAMETERS:
            others.append((name, value))
        elif filters.setdefault(name, value) != value:
            raise Misuse(f"{name}: is given twice.")
    return filters, others


def to_query(given: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [
        (name, "null" if value is None else str(value))
        for name, values in given.items()
        for value in (values if isinstance(values, list | tuple) else [values])
    ]


def to_json(selection: Selection) -> dict[str, Any]:
    given = selection.as_json()
    if ids := selection.ids_from:
        given["ids_from"] = {"name": ids.name, "rows": [row._asdict() for row in ids.rows]}
    return given


def _parse_id_list(given: object) -> IdList:
    try:
        listed = ListedActions.model_validate(given)
    except ValidationError as error:
        raise Misuse(f"ids_from: {explain_validation(error)}") from None
    return IdList(listed.name, [IdListRow(**dict(row)) for row in listed.rows])


JsonSelection = Annotated[
    Selection, PlainValidator(from_json, json_schema_input_type=_SelectionSchema)
]
