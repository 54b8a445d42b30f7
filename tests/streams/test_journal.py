from amends.app import asking
from amends.ledger.places import Topic
from support.samples import NOON, event, key


async def two_writers(ledger):
    await ledger.settle(event("a"))
    journals = [await ledger.ledger.pipeline.journal() for _ in range(2)]
    for journal in journals:
        await journal.load([key("a")])
    return journals


async def test_of_two_decisions_at_one_seq_the_first_counts_for_everyone(ledger):
    first, second = await two_writers(ledger)
    seen = first.undos[key("a")]

    won = await first.append([seen.then("decided", "kept", NOON)])
    lost = await second.append([seen.then("decided", "recorded", NOON)])

    assert (len(won), lost) == (1, [])
    assert (second.undos[key("a")].state, await ledger.states()) == ("kept", {"a": "kept"})


async def test_a_reader_that_starts_between_the_winner_and_the_loser_sees_the_winner(ledger):
    first, second = await two_writers(ledger)
    seen = first.undos[key("a")]
    await first.append([seen.then("decided", "kept", NOON)])
    await ledger.settle()
    late = await ledger.ledger.pipeline.journal()
    await second.append([seen.then("decided", "recorded", NOON)])

    await late.follow()
    await late.load([key("a")])

    assert late.undos[key("a")].state == "kept"


async def test_an_unreadable_decision_parks_its_action_alone(ledger, provider):
    await ledger.send(event("a"), event("b"))
    newer = {"amends_version": 2, "tenant_id": "default", "action_id": "a", "seq": 1}
    await ledger.send(newer, b"noise", topic=Topic.DECISIONS)

    await ledger.undo()

    assert await ledger.states() == {"a": "review: unreadable", "b": "reversed"}
    assert provider.called == ["b"]
    assert (await asking.list_rejects(ledger.ledger, 10))["total"] == 1
