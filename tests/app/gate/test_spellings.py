"""A freeze or a limit gets the spelling that the ledger shows was meant."""

import pytest

from amends.app.gate import freezes, limits
from amends.domain.access.tokens import TokenHolder
from amends.domain.errors import Misuse
from amends.domain.gate.controls import WriteFilter
from support.samples import event

VERSIONS = ("p-411", "p-412", "big,hot", "big", "Twin", "twin")


@pytest.fixture
async def opened(ledger):
    await ledger.send(*(event(name, prompt_version=name, tenant_id="acme") for name in VERSIONS))
    return ledger.ledger


async def frozen_by(ledger, **typed):
    gate, asker = ledger.gate, ledger.requester
    await freezes.freeze(gate, [WriteFilter(**typed)], asker=asker, ledger=ledger)
    matches = [rule.match for rule in (await gate.controls_log.current()).rules.freezes]
    await freezes.freeze(gate, matches, frozen=False)
    return [value for match in matches for _, value in match if value]


async def test_a_freeze_stops_what_was_typed_and_what_was_meant(opened):
    for typed, meant in {
        "p-412 ": ["p-412"],
        "P-412": ["P-412", "p-412"],
        "p-411, P-412,p-413,": ["p-411, P-412,p-413,", "p-411", "p-412", "p-413"],
        "p-413": ["p-413"],
        "big,hot": ["big,hot"],
        "BIG,HOT": ["BIG,HOT", "big,hot"],
        "small,cold": ["small,cold"],
        "twin": ["twin"],
    }.items():
        assert await frozen_by(opened, prompt_version=typed) == meant, typed
    both = await frozen_by(opened, prompt_version="P-412", tenant_id="ACME")
    assert both == ["P-412", "ACME", "p-412", "acme"]

    holder = TokenHolder(name="ana", role="operator", tenants=("acme", "acme, other"))
    confined = opened.for_requester(holder)
    assert await frozen_by(confined, tenant_id="acme, other") == ["acme, other"]


async def test_a_limit_is_corrected_and_a_list_leaves_the_earlier_limit_as_it_was(opened):
    async def set_for(version):
        asked = limits.LimitRequest("cap", "ana", WriteFilter(prompt_version=version), count=1)
        return await limits.set_limit(opened.gate, asked, ledger=opened)

    assert (await set_for("big,hot"))["warnings"] == []
    assert (await set_for("P-412"))["warnings"] == [
        "The version 'P-412' was taken to mean 'p-412'."
    ]
    with pytest.raises(Misuse, match="prompt_version: a limit takes one value"):
        await set_for("p-411, p-412")

    [limit] = (await limits.list_limits(opened))["limits"]
    assert limit["prompt_version"] == "p-412"
