"""Reads the id lists of `--ids-from`: `action_id`, and optionally `tenant_id` and `params`."""

from collections.abc import Iterable
from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from amends.domain import bounds
from amends.domain.actions.selection import IdListRow
from amends.domain.errors import explain_validation, quoted
from amends.domain.events.models import Id
from amends.domain.events.parser import check_spellings, resolve_aliases
from amends.formats.items import Item, UnreadableFile


class _Row(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    action_id: Id
    tenant_id: Id | None = Field(None, validation_alias=AliasChoices("tenant_id", "tenant"))
    params: dict[str, Any] | None = None
    amount: Any = None


def parse_id_list(items: Iterable[Item]) -> list[IdListRow]:
    """Raise UnreadableFile if any row is bad, because acting on part of a list is not safe."""
    rows = []
    for item in items:
        try:
            rows.append(_parse_row(item))
        except ValueError as error:
            problem = explain_validation(error) if isinstance(error, ValidationError) else error
            raise UnreadableFile(f"{item.place}: {problem}") from None
        if len(rows) > bounds.PLAN_ACTIONS:
            raise UnreadableFile(f"it lists more than {bounds.PLAN_ACTIONS:,} actions")
    return rows


def _parse_row(item: Item) -> IdListRow:
    if item.problem or not isinstance(item.data, dict):
        raise ValueError(item.problem or "should be an object with an action_id")
    for name in item.data:
        # Ignoring a misspelt column would turn a partial refund into a full one.
        if name.lower().startswith("para") and name != "params":
            raise ValueError(f"{quoted(name)} should be params, or in CSV also params.NAME")
    resolve_aliases(item.data)
    check_spellings(item.data)
    row = _Row.model_validate(item.data)
    return IdListRow(row.action_id, row.tenant_id, row.params, row.amount)
