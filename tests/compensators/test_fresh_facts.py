"""A report that arrives between an undo's ruling and its start."""

from amends.streams.decider import Decider
from support.samples import event, reported, request


async def test_an_undo_that_is_reported_while_the_facts_are_read_is_not_made_again(
    ledger, provider, monkeypatch
):
    catch_up, late_reports = Decider.catch_up, [reported("a", "reversed")]

    async def overtaken(self):
        await catch_up(self)
        if late_reports:
            await ledger.send(late_reports.pop())

    await ledger.settle(event("a"), request("a"))
    monkeypatch.setattr(Decider, "catch_up", overtaken)

    await ledger.work()

    assert (await ledger.states(), provider.calls) == ({"a": "reversed"}, [])
