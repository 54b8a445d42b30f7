"""A ref that only repeats the args does not make two actions one effect."""

import pytest

from support.samples import event


@pytest.fixture
async def bank(add_tool, open_driver):
    add_tool("credit", 3, 'ref = "{args.account}"')
    return await open_driver()


def credit(name, key):
    money = {"amount": "20", "currency": "USD"}
    return event(name, "credit", args={"account": "a-1"}, idempotency_key=key, **money)


async def test_each_is_counted_and_undone_on_a_persons_verdict(bank, provider):
    await bank.send(credit("a", "k1"), credit("b", "k2"))
    assert (await bank.radius())["amounts"] == {"USD": "40.00"}

    await bank.undo()
    assert await bank.states() == {"a": "review: conflict", "b": "review: conflict"}

    await bank.judge("approve", "a")
    assert await bank.states() == {"a": "reversed", "b": "review: conflict"}

    await bank.judge("approve", "b")
    assert provider.called == ["a", "b"]


async def test_a_shared_key_still_makes_them_one(bank, provider):
    await bank.send(credit("a", "k"), credit("b", "k"))
    assert (await bank.radius())["amounts"] == {"USD": "20.00"}

    await bank.undo()

    assert (await bank.states(), len(provider.calls)) == ({"a": "reversed", "b": "reversed"}, 1)
