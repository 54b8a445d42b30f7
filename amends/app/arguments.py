"""Argument types that use cases share, and checks of the names and notes that people store."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import BeforeValidator, Field

from amends.domain import bounds
from amends.domain.errors import Misuse, quoted
from amends.domain.events.models import Id
from amends.domain.gate.controls import WriteFilter


def _refuse_nulls(match: object) -> object:
    for name, value in match.items() if isinstance(match, dict) else ():
        if value is None:  # Ignoring the field would make the rule match more writes.
            raise ValueError(f"{name} has no value. Give one, or leave it out")
    return match


StrictMatch = Annotated[WriteFilter, BeforeValidator(_refuse_nulls)]
Author = Annotated[
    str, Field(description="Ignored over HTTP: the token's or person's name is recorded instead.")
]
Name = Annotated[str, Field(min_length=1, max_length=bounds.NAME_CHARS)]
ActionIds = Annotated[Sequence[Id], Field(max_length=bounds.PLAN_ACTIONS)]
GroupBy = Annotated[
    Sequence[Id],
    Field(
        max_length=bounds.GROUPINGS,
        description="What to group by: fields of an action, args.NAME, undo_state, hour or day.",
    ),
]
PageSize = Annotated[int, Field(ge=0, le=bounds.LISTED_ACTIONS, description="The size of a page.")]
Offset = Annotated[int, Field(ge=0, le=10**12, description="The previous page's `next`.")]
ExpectedCount = Annotated[
    Annotated[int, Field(strict=True)] | None,
    Field(description="Go ahead if exactly this many actions match. If not, the answer is 409."),
]
Digest = Annotated[
    str | None,
    Field(description="The `digest` of the dry run or review item. If stale, the answer is 409."),
]
MaxFailures = Annotated[int, Field(ge=1, le=10**9, description="Pause after this many undos fail.")]
Wait = Annotated[bool, Field(description="Answer once nothing more can happen without a person.")]


def checked_name(text: str, flag: str) -> str:
    is_trimmed = text == text.strip().lstrip("-")
    if not (0 < len(text) <= bounds.NAME_CHARS and text.isprintable() and is_trimmed):
        raise Misuse(
            f"{flag}: {quoted(text)} should be 1 to {bounds.NAME_CHARS} printable characters, "
            "with no space at either end, and no dash in front."
        )
    return text


def checked_note(text: str | None, flag: str) -> str | None:
    if text and len(text) > bounds.NOTE_CHARS:
        raise Misuse(f"{flag} may have {bounds.NOTE_CHARS:,} characters at most.")
    return text or None
