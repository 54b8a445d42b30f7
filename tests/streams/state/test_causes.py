"""The processor infers causes from all that the log holds, in any order of arrival."""

from itertools import permutations

import pytest

from support.samples import event, update


def maker(name, second=0, ref="B7", **fields):
    return event(name, second=second, **{"call_id": "c", "external_ref": ref} | fields)


def user(second=9, ref="B7", **fields):
    return event("user", second=second, call_id="c", args={"lines": [{"booking": ref}]}, **fields)


async def causes_by_order(ledger, events):
    """Send the events in every order, and return each set of causes that `user` ends with.

    Each order goes to two new tenants: one event at a time, as from different senders, and in one
    batch, as from a file.
    """
    orders = list(permutations(events))
    for step in range(len(events)):
        await ledger.settle(*(o[step] | {"tenant_id": f"apart-{n}"} for n, o in enumerate(orders)))
    await ledger.send(*(e | {"tenant_id": f"batch-{n}"} for n, o in enumerate(orders) for e in o))
    found = [row["caused_by"] for row in await ledger.actions() if row["action_id"] == "user"]
    assert len(found) == 2 * len(orders)
    return set(map(tuple, found))


@pytest.mark.parametrize(
    ("others", "causes"),
    [
        pytest.param([maker("far"), maker("near", 5)], ("near",), id="the nearest maker"),
        pytest.param([maker("far"), maker("later", 10)], ("far",), id="only an earlier one"),
        pytest.param([maker("other", call_id="d")], (), id="only in its call"),
        pytest.param([maker("read", tool="search")], ("read",), id="a read can be a cause"),
        pytest.param([maker("far"), maker("near", 5, status="failed")], ("far",), id="failed"),
        pytest.param(
            [maker("far"), maker("near", 5, status="started"), update("near", status="failed")],
            ("far",),
            id="a maker that fails later",
        ),
        pytest.param(
            [maker("a", ref=None), update("a", external_ref="B7")], ("a",), id="a ref in an update"
        ),
    ],
)
async def test_a_write_has_the_same_causes_in_every_order(ledger, others, causes):
    assert await causes_by_order(ledger, [*others, user()]) == {causes}


async def test_stated_causes_are_kept_and_a_ref_may_be_used_as_a_number(ledger):
    events = [maker("a", ref="5531"), user(ref=5531, caused_by="stated")]

    assert await causes_by_order(ledger, events) == {("stated", "a")}


@pytest.mark.parametrize("crowd", [0, 40])
async def test_any_ref_is_found_however_many_its_call_has(ledger, crowd):
    refs = ['say "hi"', "back\\slash", "a/b", "café ☕", "two\nlines", "no\u00a0break", "\u2028"]
    await ledger.settle(*(maker(f"crowd-{n}", ref=f"R{n}") for n in range(crowd)))
    await ledger.settle(*(maker(f"maker-{n}", 1, ref) for n, ref in enumerate(refs)))
    await ledger.send(*(user(ref=ref) | {"action_id": f"user-{n}"} for n, ref in enumerate(refs)))

    found = {row["action_id"]: row["caused_by"] for row in await ledger.actions()}
    assert [found[f"user-{n}"] for n in range(len(refs))] == [
        [f"maker-{n}"] for n in range(len(refs))
    ]
