"""The filters that select the actions for a query or an undo."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, NamedTuple, Self

import pydantic
from pydantic import AfterValidator, AwareDatetime, Field, InstanceOf, PlainSerializer

from amends.domain import bounds
from amends.domain.actions import suggestions
from amends.domain.actions.conditions import parse_condition
from amends.domain.errors import Misuse, explain_validation
from amends.domain.events.models import Class, Status, Text
from amends.domain.undo.decisions import State
from amends.domain.values.times import parse_time_or_ago

_FIELD = re.compile(r"(^|; )(\w+)(\.\d+)?:")
_NO_TENANT = ""  # Matches nothing. An empty list of tenants would match every tenant.
# For the other filters, only the ledger can tell whether outer spaces are part of a value.
_ALWAYS_STRIPPED = ("class", "status", "undo_state", "incident")
_Texts = Annotated[tuple[Text, ...], Field(max_length=bounds.FILTER_VALUES)]


class IdListRow(NamedTuple):
    action_id: str
    tenant_id: str | None = None
    params: dict[str, Any] | None = None
    amount: Any = None  # Exports have this column, and a user may mistake it for a param.


@dataclass(frozen=True)
class IdList:
    """Actions listed by id, each with optional params for its compensator."""

    name: str  # The name of the file that they came from.
    rows: Sequence[IdListRow]


def _check_condition(text: str) -> str:
    parse_condition(text)
    return text


class Selection(pydantic.BaseModel, extra="forbid", frozen=True, validate_by_name=True):
    """Matches an action if each given field has one of its values, each `where` is true, and
    `from <= ts < to`."""

    call_id: _Texts = ()
    subject: _Texts = ()
    target: _Texts = ()  # Matches any of an action's targets.
    external_ref: _Texts = ()
    prompt_version: _Texts = ()
    tool_version: _Texts = ()
    agent_id: _Texts = ()
    tool: _Texts = ()
    model: _Texts = ()
    tenant_id: _Texts = ()
    class_: tuple[Class | None, ...] = Field((), alias="class")
    status: tuple[Status, ...] = ()
    undo_state: tuple[State, ...] = ()
    reason: _Texts = ()
    owner: _Texts = ()
    incident: _Texts = ()
    where: tuple[Annotated[Text, AfterValidator(_check_condition)], ...] = Field(
        (), max_length=bounds.CONDITIONS
    )
    ids_from: Annotated[InstanceOf[IdList], PlainSerializer(lambda ids: ids.name)] | None = None
    from_: AwareDatetime | None = Field(None, alias="from")
    to: AwareDatetime | None = None

    @pydantic.model_validator(mode="after")
    def _has_ordered_window(self) -> Self:
        if self.from_ and self.to and self.from_ > self.to:
            raise ValueError("from: is after to")
        return self

    @classmethod
    def from_user_input(
        cls, given: Mapping[str, Any], now: datetime, names: Mapping[str, str] = {}
    ) -> Self:
        """Parse a user's input. Raises Misuse, whose message labels the fields by `names`."""
        fields = dict(given)
        for name in fields.keys() & _ALWAYS_STRIPPED:
            fields[name] = [v.strip() if isinstance(v, str) else v for v in fields[name]]
        fields["class"] = [None if c == "null" else c for c in fields.get("class", ())]
        for end in ("from", "to"):
            try:
                if fields.get(end) is not None:
                    fields[end] = parse_time_or_ago(fields[end], now)
            except ValueError as error:
                raise Misuse(f"{names.get(end, end)}: {error}") from None
        try:
            return cls.model_validate(fields)
        except pydantic.ValidationError as error:
            problem = explain_validation(error)
            raise Misuse(_FIELD.sub(lambda m: f"{m[1]}{names.get(m[2], m[2])}:", problem)) from None

    def within(self, tenants: Sequence[str]) -> Self:
        """Restrict the selection to these tenants. An empty list restricts nothing."""
        if not tenants:
            return self
        allowed = tuple(tenant for tenant in self.tenant_id or tenants if tenant in tenants)
        return self.model_copy(update={"tenant_id": allowed or (_NO_TENANT,)})

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)

    def values(self) -> dict[str, list[Any]]:
        """Return the filters that list a field's values, the most selective usually first."""
        listed = {name: value for name, value in self.as_json().items() if isinstance(value, list)}
        return {name: listed[name] for name in listed if name not in ("owner", "incident", "where")}

    def text_filters(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Yield each free-text filter with its values, including one like `where tool=pay`."""
        for name in suggestions.FILTER_NOUNS:
            if values := getattr(self, name):
                yield name, values
        for (name, *_), operator, value in map(parse_condition, self.where):
            if name in suggestions.FILTER_NOUNS and operator == "=" and isinstance(value, str):
                yield name, (value,)


EVERYTHING = Selection()
REPEATABLE = [f.alias or name for name, f in Selection.model_fields.items() if f.default == ()]
