"""Turns the filters that a person typed into the WriteFilter of a freeze or a limit."""

from collections.abc import Collection, Sequence

from amends.domain.access.tokens import Keyring, TokenHolder
from amends.domain.actions import suggestions
from amends.domain.errors import Misuse
from amends.domain.gate.controls import WriteFilter


def resolve_for_setting(
    typed: WriteFilter, asker: TokenHolder, keyring: Keyring
) -> list[WriteFilter]:
    """Trim and restrict to the asker's tenants. A tenant named in a token keeps its spaces."""
    if blank := [name for name, value in typed if value and value.isspace()]:
        raise Misuse(f"{blank[0]}: has only spaces. Give a value, or leave it out.")
    token_tenants = (tenant for entry in keyring.live.values() for tenant in entry.holder.tenants)
    return _trim(typed, asker.tenants or set(token_tenants)).within(asker)


def resolve_for_lifting(
    typed: Sequence[WriteFilter], in_force: Collection[WriteFilter], asker: TokenHolder
) -> tuple[list[WriteFilter], list[WriteFilter]]:
    """Return the freezes to lift, and the typed matches that name no freeze.

    A match names the freeze with its exact spelling, or else all that differ only by outer spaces.
    """
    resolved, unknown = [], []
    liftable = _liftable(in_force, asker)
    for match in typed:
        tenant_id = _trim(match, asker.tenants).tenant_id if asker.tenants else match.tenant_id
        for wanted in match.replace(tenant_id=tenant_id).within(asker):
            if wanted in liftable:
                resolved.append(wanted)
            elif alike := [frozen for frozen in liftable if _trim(frozen) == _trim(wanted)]:
                resolved += alike
            else:
                unknown.append(wanted)
    return resolved, unknown


def explain_missing(
    unknown: Sequence[WriteFilter], in_force: Collection[WriteFilter], asker: TokenHolder
) -> str:
    warning = f"There was no such freeze to lift: {'; '.join(map(str, unknown))}."
    nearest = suggestions.nearest(str(unknown[0]), map(str, _liftable(in_force, asker)))
    return f"{warning} The nearest is for {nearest}." if nearest else warning


def _liftable(in_force: Collection[WriteFilter], asker: TokenHolder) -> list[WriteFilter]:
    return [match for match in in_force if not asker.tenants or match.tenant_id in asker.tenants]


def _trim(match: WriteFilter, exact_tenants: Collection[str] = ()) -> WriteFilter:
    values = {name: value and value.strip() for name, value in match}
    if match.tenant_id in exact_tenants or not values["tenant_id"]:
        values["tenant_id"] = match.tenant_id
    return match.replace(**values)
