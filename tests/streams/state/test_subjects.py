"""An action with no subject has its call's, whatever the order of the events."""

from itertools import permutations

from support.samples import event, update


async def subjects(ledger):
    return {row["action_id"]: row["subject"] for row in await ledger.actions()}


async def test_every_action_of_a_call_gets_its_subject_in_any_order(ledger):
    def story(call):
        yield event(f"{call} look", "search", call_id=call)
        yield event(f"{call} book", second=1, call_id=call)
        yield update(f"{call} book", tool="reserve", subject="g-17")

    orders = list(permutations(range(3)))
    for step in range(3):
        await ledger.settle(*(list(story(str(order)))[order[step]] for order in orders))
    await ledger.settle(event("elsewhere", call_id=str(orders[0]), tenant_id="other"))

    found = await subjects(ledger)
    assert found.pop("elsewhere") is None
    assert (len(found), set(found.values())) == (12, {"g-17"})


async def test_a_call_with_two_subjects_lends_neither(ledger):
    call = {"call_id": "c"}
    await ledger.settle(event("look", "search", **call), event("first", subject="ana", **call))
    assert (await subjects(ledger))["look"] == "ana"

    await ledger.settle(event("second", second=1, subject="ben", **call))

    assert await subjects(ledger) == {"look": None, "first": "ana", "second": "ben"}


async def test_the_catalog_fills_a_subject_and_another_kind_of_value_is_kept(add_tool, open_driver):
    add_tool("greet", 1, 'subject = "{args.guest}"')
    ledger = await open_driver()

    await ledger.settle(
        event("hello", "greet", args={"guest": 17}),
        event("mail", call_id="other", subject={"line": "Your table"}),
    )

    rows = {row["action_id"]: row for row in await ledger.actions()}
    assert (rows["hello"]["subject"], rows["mail"]["subject"]) == ("17", None)
    assert rows["mail"]["other_subject"] == {"line": "Your table"}
