"""From the filters that a person typed to the matches of freezes and limits."""

from collections.abc import Collection, Sequence

from amends.domain.access.tokens import Holder, Keyring
from amends.domain.actions import suggestions
from amends.domain.errors import Misuse
from amends.domain.gate.controls import Match


def to_set(typed: Match, asker: Holder, keyring: Keyring) -> list[Match]:
    """Trimmed, and within the asker's tenants. A tenant that a token names keeps its spaces."""
    if blank := [name for name, value in typed if value and value.isspace()]:
        raise Misuse(f"{blank[0]}: has only spaces. Give a value, or leave it out.")
    of_tokens = (tenant for entry in keyring.live.values() for tenant in entry.holder.tenants)
    return _trimmed(typed, asker.tenants or set(of_tokens)).within(asker)


def to_lift(
    typed: Sequence[Match], in_force: Collection[Match], asker: Holder
) -> tuple[list[Match], list[Match]]:
    """The freezes that are meant, and the matches that name none.

    A match means the freeze that is spelt just so, or else those that differ only by outer spaces.
    """
    meant, unknown = [], []
    own = _liftable(in_force, asker)
    for match in typed:
        tenant_id = _trimmed(match, asker.tenants).tenant_id if asker.tenants else match.tenant_id
        for wanted in match.replace(tenant_id=tenant_id).within(asker):
            if wanted in own:
                meant.append(wanted)
            elif alike := [each for each in own if _trimmed(each) == _trimmed(wanted)]:
                meant += alike
            else:
                unknown.append(wanted)
    return meant, unknown


def nothing_to_lift(unknown: Sequence[Match], in_force: Collection[Match], asker: Holder) -> str:
    warning = f"There was no such freeze to lift: {'; '.join(map(str, unknown))}."
    nearest = suggestions.nearest(str(unknown[0]), map(str, _liftable(in_force, asker)))
    return f"{warning} The nearest is for {nearest}." if nearest else warning


def _liftable(in_force: Collection[Match], asker: Holder) -> list[Match]:
    return [each for each in in_force if not asker.tenants or each.tenant_id in asker.tenants]


def _trimmed(match: Match, exact_tenants: Collection[str] = ()) -> Match:
    values = {name: value and value.strip() for name, value in match}
    if match.tenant_id in exact_tenants or not values["tenant_id"]:
        values["tenant_id"] = match.tenant_id
    return match.replace(**values)
