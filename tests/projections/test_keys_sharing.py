"""Finding the actions that share a call, a ref or a key with given ones."""

from amends.projections.queries import actions
from support.samples import event, key


async def test_a_value_is_looked_for_only_under_its_own_kind_and_tenant(either_database):
    ledger = either_database
    await ledger.settle(
        event("by call", call_id="x"),
        event("by ref", external_ref="1é"),
        event("swapped", call_id="1é", external_ref="x"),
        event("by a kind not asked for", target="x"),
        event("another tenant's", call_id="x", tenant_id="other"),
        event("bare"),
    )
    values = {"call": [("default", "x"), ("default", None)], "ref": [("default", "1é")], "key": []}

    found = await actions.keys_sharing(ledger.ledger.database, values)

    assert sorted(found) == [key("by call"), key("by ref")]
