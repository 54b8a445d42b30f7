"""Finds for whom a version is worse, so that one tenant's events never freeze it for another."""

from collections.abc import Sequence
from datetime import timedelta

from amends.app.versions.comparison import compare
from amends.app.versions.watch import NewVersion, require_current
from amends.app.wiring import Ledger
from amends.domain.actions.selection import Selection
from amends.domain.versions.evidence import SLOT_SECONDS
from amends.projections.queries.versions.releases import list_tenants


async def find(ledger: Ledger, version: NewVersion) -> Sequence[str]:
    """Return one tenant whose own calls prove it, or several whose two halves each do, or none."""
    tenants = await list_tenants(ledger.database, version["agent_id"], version["version"])
    if len(tenants) == 1:
        return tenants if await _is_worse_for(ledger, version, tenants) else []
    while len(tenants) > 1:
        halves = tenants[::2], tenants[1::2]
        worse = [half for half in halves if await _is_worse_for(ledger, version, half)]
        if len(worse) != 1:
            return tenants if worse else []
        [tenants] = worse
    return tenants


async def _is_worse_for(ledger: Ledger, version: NewVersion, tenants: Sequence[str]) -> bool:
    selection = Selection.model_validate(version["selection"] | {"tenant_id": tenants})
    names = version["version"], version["comparison"]["old"]["version"]
    answer = await compare(ledger, *names, selection)
    require_current(answer["as_of"])
    new, old = answer["new"], answer["old"]
    if not (new["first_at"] and old["first_at"]):
        return False
    # If it did not begin later and takes most of the calls, it is the stable version.
    began_later = new["first_at"] - old["first_at"] > timedelta(seconds=SLOT_SECONDS)
    return answer["verdict"] == "worse" and (began_later or new["calls"] <= 2 * old["calls"])
