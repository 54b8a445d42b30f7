"""Which actions a question or an undo is about."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    InstanceOf,
    PlainSerializer,
    model_validator,
)

from amends.ledger.conditions import parse_condition
from amends.ledger.decisions import State
from amends.ledger.events import Class, Status, Text


class Listed(NamedTuple):
    action_id: str
    tenant_id: str | None = None
    params: dict[str, Any] | None = None
    amount: Any = None  # A column that an export has, and that someone may take for a param.


@dataclass(frozen=True)
class IdList:
    """Actions listed by id, perhaps each with params for its compensator."""

    name: str  # Of the file that they came from.
    rows: Sequence[Listed]


def _is_condition(text: str) -> str:
    parse_condition(text)
    return text


class Selection(BaseModel):
    """An action matches if each field given has one of the values, each `where` holds, and
    `from <= ts < to`."""

    model_config = ConfigDict(extra="forbid", frozen=True, validate_by_name=True)

    call_id: tuple[Text, ...] = ()
    prompt_version: tuple[Text, ...] = ()
    tool_version: tuple[Text, ...] = ()
    agent_id: tuple[Text, ...] = ()
    tool: tuple[Text, ...] = ()
    model: tuple[Text, ...] = ()
    tenant_id: tuple[Text, ...] = ()
    class_: tuple[Class | None, ...] = Field((), alias="class")
    status: tuple[Status, ...] = ()
    undo_state: tuple[State, ...] = ()
    reason: tuple[Text, ...] = ()
    owner: tuple[Text, ...] = ()
    incident: tuple[Text, ...] = ()
    where: tuple[Annotated[Text, AfterValidator(_is_condition)], ...] = ()
    ids_from: Annotated[InstanceOf[IdList], PlainSerializer(lambda ids: ids.name)] | None = None
    from_: AwareDatetime | None = Field(None, alias="from")
    to: AwareDatetime | None = None

    @model_validator(mode="after")
    def _runs_forward(self) -> Self:
        if self.from_ and self.to and self.from_ > self.to:
            raise ValueError("from: is after to")
        return self

    def given(self) -> dict[str, Any]:
        """The filters that were set, as JSON values."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)

    def values(self) -> dict[str, list[Any]]:
        """The filters that list a field's values, the usually narrowest first."""
        listed = {name: each for name, each in self.given().items() if isinstance(each, list)}
        return {name: listed[name] for name in listed if name not in ("owner", "incident", "where")}
