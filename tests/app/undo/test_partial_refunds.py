"""A partial refund never becomes a full one, whichever of the effect's ids is undone."""

import pytest

from amends.app.gate import freezes
from amends.app.ingest.file_import import read_id_list
from amends.app.queries import one_action
from amends.domain.actions.selection import IdList, IdListRow, Selection
from amends.domain.errors import AmendsError
from support.samples import event, reported, request

PART = {"amount": "5"}
PART_OF_NEW = Selection(ids_from=IdList("ids", [IdListRow("new", params=PART)]))


def payment(name, second=0, effect="k", **fields):
    return event(name, "pay", second, args={}, idempotency_key=effect, amount="84", **fields)


def sent(provider):
    return [call["params"] for call in provider.calls]


async def test_the_replacement_of_a_part_that_bounced_is_that_part(ledger, provider):
    await ledger.send(payment("old"), payment("new", 1))
    await ledger.undo(selection=PART_OF_NEW)
    await ledger.settle(reported("new", "failed"))

    await ledger.judge("retry", "old")

    assert sent(provider) == [PART, PART]


async def test_an_approval_keeps_the_part_that_was_asked_for_under_another_id(ledger, provider):
    await ledger.send(payment("old", observed_by="guest"), payment("new", 1))
    await ledger.undo(selection=PART_OF_NEW)
    await ledger.undo(name="nov-5")

    answer = await ledger.judge("approve", "old")

    assert (sent(provider), answer["partial_amounts"]) == ([PART], {"null": "5.00"})
    assert (await ledger.incident("nov-5"))["undone_in_part"]


async def test_an_approvals_params_reach_the_duplicates_that_were_waiting(ledger, provider):
    for n in "12":
        provider.script[f"a{n}"] = [402, 402]
        await ledger.send(payment(f"a{n}", effect=n), payment(f"b{n}", 1, effect=n))
    assert (await ledger.undo())["states"] == {"failed": 2, "requested": 2}
    provider.calls.clear()

    await ledger.judge("approve", "a1", "a2", params=PART)

    assert sent(provider) == [PART, PART]


async def test_a_duplicate_that_was_requested_earlier_is_refunded_only_in_part(ledger, provider):
    await freezes.freeze_undos(ledger.ledger, True, "ana", None)
    await ledger.send(payment("old"), payment("new", 1), request("old"))
    await ledger.undo(selection=PART_OF_NEW)

    await freezes.freeze_undos(ledger.ledger, False, "ana", None)
    await ledger.work()

    assert sent(provider) == [PART]


async def test_params_that_would_be_dropped_refuse_the_undo(ledger, provider):
    await ledger.send(payment("new", observed_by="guest"), request("new"))
    await ledger.work()

    with pytest.raises(AmendsError, match="would not be used"):
        await ledger.undo(selection=PART_OF_NEW)
    await ledger.judge("approve", selection=PART_OF_NEW, expect=1)

    assert sent(provider) == [PART]


async def test_a_file_that_may_not_mean_what_it_says_is_refused(ledger, provider, tmp_path):
    await ledger.send(payment("a", effect="a"), payment("b", effect="b"))

    async def undo(content):
        (path := tmp_path / "ids.csv").write_text(content)
        return await ledger.undo(selection=Selection(ids_from=read_id_list(str(path))))

    for content, cause in [
        ("action_id,amount\na,10", "call the column params.amount"),
        *(
            (f"action_id;params.amount\na;10\nb;{bad}", "params of 'b'")
            for bad in ("", "10,50", "$5", "-3", "85")
        ),
    ]:
        with pytest.raises(AmendsError, match=cause):
            await undo(content)
    assert provider.calls == []

    await undo("action_id,amount\na,84.00")
    await undo("action_id,params.amount\nb,10")
    assert sent(provider) == [{}, {"amount": 10}]
    assert (await one_action.show(ledger.ledger, "b", None))[
        "promise"
    ] == "was reversed in part, 10 of 84"


async def test_a_part_cannot_be_approved_while_a_duplicate_is_being_refunded_whole(
    ledger, provider
):
    provider.script["new"] = [202]
    await ledger.send(payment("old"), payment("new", 1), request("old", call_id="not-its-own"))
    await ledger.undo("new")

    with pytest.raises(AmendsError, match="cannot be changed"):
        await ledger.judge("approve", "old", params=PART)


async def test_params_that_were_replaced_do_not_come_back_from_a_duplicate(ledger, provider):
    await ledger.send(payment("old", observed_by="guest"), payment("new", 1))
    await ledger.undo(
        selection=Selection(ids_from=IdList("ids", [IdListRow("old", None, {"amount": 80})]))
    )
    await ledger.undo(selection=PART_OF_NEW)
    await ledger.judge("keep", "old")

    await ledger.undo("new")
    await ledger.judge("approve", "new")

    assert sent(provider) == [{}]
