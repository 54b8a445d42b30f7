"""News that comes between an undo's ruling and its start."""

import pytest

from amends.compensators.scenes import Scenes
from amends.ledger import limits
from support.samples import event, reported, request


@pytest.fixture
def meanwhile(monkeypatch):
    """Have something happen once, just after the worker has read its facts."""
    fresh, news = Scenes.fresh, []

    async def overtaken(self, keys):
        scene = await fresh(self, keys)
        if news:
            await news.pop()()
        return scene

    monkeypatch.setattr(Scenes, "fresh", overtaken)
    return news.append


async def test_facts_that_took_long_to_get_are_read_again(ledger, provider, meanwhile, monkeypatch):
    monkeypatch.setattr(limits, "SCENE_SECONDS", 0)
    await ledger.settle(event("a"), request("a"))
    meanwhile(lambda: ledger.send(reported("a", "reversed")))

    await ledger.work()

    assert (await ledger.states(), provider.calls) == ({"a": "reversed"}, [])


async def test_a_decision_is_seen_however_new_the_facts_are(
    ledger, provider, meanwhile, monkeypatch
):
    monkeypatch.setattr(limits, "SCENE_SECONDS", 3600)
    await ledger.settle(event("a"), request("a"))
    meanwhile(lambda: ledger.settle(reported("a", "reversed")))

    await ledger.work()

    assert (await ledger.states(), provider.calls) == ({"a": "reversed"}, [])
