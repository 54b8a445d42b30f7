"""What a verdict does to the undos that wait for its action."""

import pytest

from amends.app.queries import one_action
from amends.app.undo import confirmation
from amends.domain.actions.selection import Selection
from support.samples import event, proposed

DECLINED = [400, 400]


def fates(answer):
    return {each["action_id"]: (each["waits_for"], each["held"]) for each in answer["waiting"]}


async def test_giving_up_a_refund_holds_back_all_that_waited_before_it_frees_any(
    ledger, provider, monkeypatch
):
    provider.script["deposit"] = [*DECLINED]
    await ledger.send(
        event("grandparent", second=0),
        event("parent", second=1, caused_by="grandparent", prompt_version="v1"),
        event("replaced", second=1),
        event("first-on-table", second=2, target=["table/1"], call_id="other"),
        event("booking", second=3, call_id="c", target=["row/1", "table/1"], subject="ana"),
        event("deposit", "pay", 4, call_id="c", caused_by="parent", supersedes="replaced"),
        event("later", second=5, call_id="c"),
    )
    await ledger.undo()
    waiting = {
        "booking": ("deposit", True),
        "grandparent": ("deposit", True),
        "replaced": ("deposit", True),
        "first-on-table": ("booking", True),
    }
    assert fates(await ledger.judge("reject", "deposit", dry_run=True)) == waiting
    shown = await one_action.show(ledger.ledger, "deposit")
    assert {each["action_id"] for each in shown["waiting"]} == waiting.keys()
    commit = confirmation.commit

    async def commit_and_let_workers_run(ledger_, request, members, *rest):
        """Hold the nearest undo first, as if the others had lost a race, and let workers run."""
        for n, member in enumerate(sorted(members, key=lambda each: each.action_id != "booking")):
            part = request.replace(id=request.id + "x" * n)
            await commit(ledger_, part, [member], *rest[:-1], 1)
            await ledger.settle()
            await ledger.work()

    with monkeypatch.context() as patch:
        patch.setattr(confirmation, "commit", commit_and_let_workers_run)
        answer = await ledger.judge("reject", "deposit")

    assert (fates(answer), answer["held_count"], answer["still_open"]) == (waiting, 4, 0)
    states = await ledger.states()
    assert {states[name] for name in waiting} == {"review: held_back"}
    assert set(provider.undone) == {"later"}
    held = await one_action.show(ledger.ledger, "booking")
    assert [each["action_id"] for each in held["mentioned"]] == ["deposit"]
    assert (await ledger.judge("approve", "booking"))["states"] == {"reversed": 1}


@pytest.mark.parametrize("in_bulk", [False, True])
async def test_waiting_undos_go_ahead_if_the_action_is_undone_unless_a_person_chooses(
    ledger, provider, in_bulk
):
    cases = [
        ("done", {}, "reversed"),
        ("retry", {}, "reversed"),
        ("reject", {"waiting": "release"}, "reversed"),
        ("keep", {}, "review: held_back"),
        ("done", {"outcome": "recorded"}, "review: held_back"),
        ("approve", {"waiting": "hold"}, "review: held_back"),
    ][in_bulk::2]
    for n in range(len(cases)):
        provider.script[f"pay{n}"] = [*DECLINED]
        await ledger.send(
            event(f"book{n}", call_id=f"c{n}"), event(f"pay{n}", "pay", 1, call_id=f"c{n}")
        )
    await ledger.undo()

    for n, (verdict, options, state) in enumerate(cases):
        chosen = {"selection": Selection(call_id=[f"c{n}"], tool=["pay"]), "expect": 1}
        ids, chosen = ((), chosen) if in_bulk else ([f"pay{n}"], {})
        answer = await ledger.judge(verdict, *ids, **chosen, **options)
        await ledger.work()

        assert fates(answer) == {f"book{n}": (f"pay{n}", state != "reversed")}
        assert (await ledger.states())[f"book{n}"] == state


async def test_withdrawing_a_proposed_refund_holds_back_the_undo_that_waited_for_it(
    add_tool, open_driver, provider
):
    add_tool("refund", 3, 'run = "{url}/run"', 'delay = "1h"')
    ledger = await open_driver()
    await ledger.send(
        event("charge", "pay"), proposed("refund", "refund", undoes="charge", prompt_version="v1")
    )
    await ledger.undo()

    answer = await ledger.judge("reject", "refund")

    assert fates(answer) == {"charge": ("refund", True)}
    assert ((await ledger.states())["charge"], provider.calls) == ("review: held_back", [])


@pytest.mark.parametrize("fails_first", [False, True])
async def test_a_booking_goes_on_waiting_if_the_refund_is_found_superseded(
    ledger, provider, fails_first
):
    provider.script["deposit"] = [*DECLINED * fails_first, 409]
    await ledger.send(event("booking", call_id="c"), event("deposit", "pay", 1, call_id="c"))
    await ledger.undo()

    if fails_first:
        await ledger.judge("retry", "deposit")
    await ledger.work()

    assert await ledger.states() == {"booking": "requested", "deposit": "review: superseded"}
    assert fates(await ledger.judge("reject", "deposit")) == {"booking": ("deposit", True)}


async def test_an_undo_is_held_back_although_a_nearer_failure_also_blocks_it(ledger, provider):
    provider.script |= {"deposit": [*DECLINED], "tip": [*DECLINED]}
    await ledger.send(event("booking", call_id="c"), event("deposit", "pay", 1, call_id="c"))
    await ledger.undo()
    await ledger.send(event("tip", "pay", 2, call_id="c"))
    await ledger.undo()

    answer = await ledger.judge("reject", "tip")
    await ledger.judge("done", "deposit")
    await ledger.work()

    assert fates(answer) == {"booking": ("tip", True)}
    assert (await ledger.states())["booking"] == "review: held_back"
