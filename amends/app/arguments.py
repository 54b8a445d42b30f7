"""The arguments that use cases share. A server checks them, and its schema shows them."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import BeforeValidator, Field

from amends.domain import bounds
from amends.domain.events.models import Id
from amends.domain.gate.controls import Match


def _without_nulls(given: object) -> object:
    for name, value in given.items() if isinstance(given, dict) else ():
        if value is None:  # Passed over, it would match more.
            raise ValueError(f"{name} has no value. Give one, or leave it out")
    return given


Matching = Annotated[Match, BeforeValidator(_without_nulls)]
Who = Annotated[
    str, Field(description="Through a server it is the token's name, whatever is sent.")
]
Name = Annotated[str, Field(min_length=1, max_length=bounds.NAME_CHARS)]
Ids = Annotated[Sequence[Id], Field(max_length=bounds.PLAN_ACTIONS)]
Fields = Annotated[
    Sequence[Id],
    Field(
        max_length=bounds.GROUPINGS,
        description="What to group by: fields of an action, args.NAME, undo_state, hour or day.",
    ),
]
Limit = Annotated[int, Field(ge=0, le=bounds.LISTED_ACTIONS, description="The size of a page.")]
Offset = Annotated[int, Field(ge=0, le=10**12, description="The `next` of the page before.")]
Expected = Annotated[
    Annotated[int, Field(strict=True)] | None,
    Field(description="Do it, if it is for exactly this many actions. Otherwise, 409."),
]
Digest = Annotated[
    str | None,
    Field(description="Of the dry run or the item, as it was seen. If that has changed, 409."),
]
MaxFailures = Annotated[int, Field(ge=1, le=10**9, description="Pause once this many have failed.")]
Wait = Annotated[bool, Field(description="Answer once nothing more can happen without a person.")]
