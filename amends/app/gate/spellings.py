"""Corrects the filters of a new freeze or limit, where the ledger shows what was meant.

Agents match a rule by its exact spelling, so `P-412` or `p-411, p-412` would stop nothing. Any
other value that no action has is kept, because it may be about to ship.
"""

import asyncio
from collections.abc import Collection
from itertools import product
from typing import NamedTuple

from amends.app.queries import filters
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.suggestions import FILTER_NOUNS
from amends.domain.errors import BadQuery, Misuse, Unavailable, quoted
from amends.domain.gate.controls import WriteFilter


class Checked(NamedTuple):
    meant: list[WriteFilter]
    warnings: list[str]


async def check(ledger: Ledger | None, typed: Collection[WriteFilter]) -> Checked:
    """Return the filters that were meant, which are the typed ones if no database answers."""
    if not ledger:
        return Checked(list(typed), [])
    try:
        async with asyncio.timeout(filters.CHECK_SECONDS):
            # The shield lets a role's catch-up and a long search finish after the timeout.
            corrections = await asyncio.shield(_find_corrections(ledger, typed))
    except (Unavailable, BadQuery, TimeoutError):
        return Checked(list(typed), [filters.SPELLING_UNCHECKED])
    meant: dict[WriteFilter, None] = {}
    for match in typed:
        for values in product(*(corrections.get(pair, [pair[1]]) for pair in match)):
            meant[WriteFilter(**dict(zip(WriteFilter.model_fields, values, strict=True)))] = None
            if len(meant) > max(len(typed), bounds.FILTER_VALUES):
                raise Misuse("The lists in the filters have too many combinations. Give fewer.")
    notes = [
        f"The {FILTER_NOUNS[name]} {quoted(value)} was taken to mean "
        f"{' and '.join(map(quoted, real))}."
        for (name, value), real in corrections.items()
    ]
    return Checked(list(meant), notes + await filters.check_new_rules(ledger, meant))


def may_be_a_list(match: WriteFilter) -> bool:
    return any(value and "," in value for _, value in match)


async def _find_corrections(
    ledger: Ledger, typed: Collection[WriteFilter]
) -> dict[tuple[str, str], list[str]]:
    corrections = {}
    for name in WriteFilter.model_fields:
        if name == "tenant_id" and ledger.requester.tenants:
            continue  # The token vouches for the spelling, and must not reach another tenant.
        values = dict.fromkeys(filter(None, (getattr(match, name) for match in typed)))
        for value, known in (await _known_spellings(ledger, name, values)).items():
            if known and known != value:
                corrections[name, value] = [known]
            elif not known and "," in value:
                items = dict.fromkeys(filter(None, map(str.strip, value.split(","))))
                spellings = await _known_spellings(ledger, name, items)
                if any(spellings.values()):
                    corrections[name, value] = [real or item for item, real in spellings.items()]
    return corrections


async def _known_spellings(
    ledger: Ledger, name: str, values: Collection[str]
) -> dict[str, str | None]:
    """Map each value to itself if the ledger has it, or else to the same in another letter case."""
    spellings: dict[str, str | None] = {value: value for value in values}
    for _, value, nearest in await filters.find_unseen_cached(ledger, name, values):
        known = nearest if name == "tenant_id" else nearest and nearest.strip()
        spellings[value] = known if known and known.casefold() == value.casefold() else None
    return spellings
