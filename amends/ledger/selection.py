"""Which actions a question or an undo is about."""

from typing import Any, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, model_validator

from amends.ledger.decisions import State
from amends.ledger.events import Class, Status, Text


class Selection(BaseModel):
    """An action matches if each field given has one of the values, and `from <= ts < to`."""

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
        """Those filters but the window, the usually narrowest first."""
        return {name: each for name, each in self.given().items() if isinstance(each, list)}
