"""Orphans whose cause is inferred, or is undone under another id."""

import pytest

from amends.app.queries import many_actions
from amends.domain.actions.selection import Selection
from support.samples import event, reported, update


async def orphans(ledger):
    answer = await many_actions.list_orphans(ledger.ledger, Selection())
    return {orphan["action_id"]: orphan["cause"] for orphan in answer["orphans"]}


async def test_a_lapsed_hold_orphans_a_write_that_used_its_ref(ledger):
    hold = event("hold", status="held", call_id="call", external_ref="table-7")
    await ledger.send(hold, event("child", call_id="call", args={"table": "table-7"}))

    await ledger.send(update("hold", status="lapsed"))

    assert await orphans(ledger) == {"child": "hold"}


@pytest.mark.parametrize("child_is_first", [True, False])
async def test_an_id_that_is_with_a_person_has_orphans_once_its_effect_is_undone(
    ledger, child_is_first
):
    same = {"idempotency_key": "k", "args": {}, "call_id": "call"}
    refused = {"type": "undo.requested", "action_id": "second", "call_id": "another"}
    await ledger.settle(event("first", **same), event("second", **same), refused)
    await ledger.work()
    events = [reported("first", "reversed"), event("child", caused_by="second")]

    for each in reversed(events) if child_is_first else events:
        await ledger.settle(each)

    assert (await ledger.states())["second"] == "refused: not_allowed"
    assert await orphans(ledger) == {"child": "second"}
