"""A selection as JSON or as a URL's query has it."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    create_model,
)

from amends.domain import bounds
from amends.domain.actions.selection import REPEATABLE, IdList, Listed, Selection
from amends.domain.errors import Misuse, explain
from amends.domain.events.models import Class, Id, Status
from amends.domain.undo.decisions import State

_TIME = "ISO 8601, an epoch, or 2h for two hours ago."
_VALUES: dict[str, Any] = {"class": Class | Literal["null"], "status": Status, "undo_state": State}
_ABOUT = {"where": "Such as args.amount>500.", "class": "null is unclassified."}


class ListedAction(BaseModel):
    model_config = ConfigDict(extra="forbid")

    action_id: Id
    tenant_id: Id | None = None
    params: dict[str, Any] | None = None
    amount: Any = Field(None, description="Only checked against the action's own.")


class ListedActions(BaseModel):
    """Actions by id, each perhaps with params for its compensator."""

    model_config = ConfigDict(extra="forbid")

    name: Id = Field("a list", description="For the record.")
    rows: list[ListedAction] = Field(max_length=bounds.PLAN_ACTIONS)


# Each parameter's type and meaning, for the schema. Selection itself does the checking.
PARAMETERS: dict[str, tuple[Any, str | None]] = {
    **{name: (list[_VALUES.get(name, str)], _ABOUT.get(name)) for name in REPEATABLE},  # type: ignore[misc]
    "from": (str, f"Included. {_TIME}"),
    "to": (str, f"Excluded. {_TIME}"),
}
_FIELDS: dict[str, Any] = {
    name: (
        kind | kind.__args__[0] if name in REPEATABLE else kind | float,
        Field(None, description=about),
    )
    for name, (kind, about) in PARAMETERS.items()
}
_Described = create_model(
    "Selection",
    __doc__="An action matches if each field that is given has one of the values.",
    __config__=ConfigDict(extra="forbid", defer_build=True),
    ids_from=(ListedActions, None),
    **_FIELDS,
)


def read(given: object) -> Selection:
    """One value may stand for a list of one. Raises Misuse."""
    if not isinstance(given, dict):
        raise Misuse("selection: should be an object of filters.")
    fields = dict(given)
    for name, value in given.items():
        if name not in (*PARAMETERS, "ids_from"):
            raise Misuse(f"{name}: is not a known key")
        if value == [] or (value is None and name != "class"):
            # Passed over, a list that came out empty would select everything.
            raise Misuse(f"{name}: has no value. Give one, or leave it out.")
        if name in REPEATABLE:
            fields[name] = value if isinstance(value, list) else [value]
        else:
            fields[name] = _ids(value) if name == "ids_from" else str(value)
    return Selection.typed(fields, datetime.now(UTC))


def in_query(pairs: Iterable[tuple[str, str]]) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """A query's filters as `read` takes them, and its other parameters."""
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


def as_query(given: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [
        (name, "null" if value is None else str(value))
        for name, values in given.items()
        for value in (values if isinstance(values, list | tuple) else [values])
    ]


def written(selection: Selection) -> dict[str, Any]:
    given = selection.given()
    if ids := selection.ids_from:
        given["ids_from"] = {"name": ids.name, "rows": [row._asdict() for row in ids.rows]}
    return given


def _ids(given: object) -> IdList:
    try:
        listed = ListedActions.model_validate(given)
    except ValidationError as error:
        raise Misuse(f"ids_from: {explain(error)}") from None
    return IdList(listed.name, [Listed(**dict(row)) for row in listed.rows])


Sent = Annotated[Selection, PlainValidator(read, json_schema_input_type=_Described)]
