"""News that comes between an undo's ruling and its start."""

from amends.compensators.scenes import Scenes
from support.samples import event, reported, request


async def test_an_undo_that_is_reported_while_the_facts_are_read_is_not_made_again(
    ledger, provider, monkeypatch
):
    fresh, news = Scenes.fresh, [reported("a", "reversed")]

    async def overtaken(self, keys):
        scene = await fresh(self, keys)
        if news:
            await ledger.send(news.pop())
        return scene

    await ledger.settle(event("a"), request("a"))
    monkeypatch.setattr(Scenes, "fresh", overtaken)

    await ledger.work()

    assert (await ledger.states(), provider.calls) == ({"a": "reversed"}, [])
