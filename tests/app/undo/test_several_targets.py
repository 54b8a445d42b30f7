"""An action with several targets is superseded, and ordered, through each of them."""

import pytest

from amends.text.spreadsheets import read_cell, to_cell
from support.samples import event, update

BOTH = ["order/A", "card/G"]


def write(name, second, target, **fields):
    return event(name, second=second, call_id=name, target=target, **fields)


@pytest.mark.parametrize(
    ("first", "later", "state"),
    [
        (BOTH, ["order/B", "card/G"], "review: superseded"),
        (BOTH, "order/A", "review: superseded"),
        ("card/G", BOTH, "review: superseded"),
        (BOTH, ["order/B", "card/H"], "reversed"),
    ],
)
async def test_a_later_write_to_any_target_supersedes(ledger, first, later, state):
    await ledger.settle(
        write("cancel", 0, first, new_state={"status": "cancelled"}),
        write("spend", 60, later, new_state={"balance": 0}),
    )

    plan = await ledger.plan("cancel")
    await ledger.undo("cancel")

    assert (await ledger.states())["cancel"] == state
    assert plan["steps"].get("review", 0) == (state != "reversed")


async def test_later_writes_to_each_target_are_undone_first(ledger, provider):
    await ledger.settle(write("cancel", 0, BOTH), write("a", 1, "order/A"), write("g", 2, "card/G"))

    await ledger.undo("cancel", "a", "g")

    assert set((await ledger.states()).values()) == {"reversed"}
    assert provider.calls[-1]["action"]["target"] == BOTH


async def test_targets_from_the_args_and_from_a_later_result_add_up(add_tool, open_driver):
    add_tool("refund", 2, 'target = ["order/{args.order}", "card/{result.card}"]')
    ledger = await open_driver()

    await ledger.settle(event("a", "refund", args={"order": "A"}, status="started"))
    await ledger.settle(update("a", tool="refund", result={"card": "G"}))

    assert sorted((await ledger.actions())[0]["target"]) == sorted(BOTH)


@pytest.mark.parametrize("target", [BOTH, "order/A", "[draft]", '["text that looks like a list"]'])
def test_a_target_reads_back_from_csv(target):
    assert read_cell("target", to_cell("target", target)) == target
