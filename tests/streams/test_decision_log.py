from amends.app.gate import freezes
from amends.app.queries import many_actions
from amends.domain.offsets import Topic
from amends.domain.undo.entries import encode_entry
from support.samples import BY_A_PERSON, NOON, event, key


async def test_of_two_decisions_at_one_seq_the_first_counts_for_everyone(ledger):
    await ledger.settle(event("a"))
    processor = ledger.ledger.pipeline.processor
    async with processor.open_state():
        seen = processor.decisions.undos[key("a")]
        await ledger.send(
            encode_entry(seen.next_decision("decided", "kept", NOON)), topic=Topic.DECISIONS
        )

        counted = await processor.decisions.append(
            [seen.next_decision("decided", "recorded", NOON)]
        )

        assert (counted, processor.decisions.undos[key("a")].state) == ([], "kept")
    assert await ledger.states() == {"a": "kept"}


async def test_a_failure_that_lost_its_seq_trips_no_breaker(ledger):
    await ledger.settle(event("a"), event("b"))
    processor = ledger.ledger.pipeline.processor
    async with processor.open_state():
        for name, incident in (("a", "lost"), ("b", "counted")):
            asked = BY_A_PERSON.replace(incident=incident, max_failures=1)
            seen = processor.decisions.undos[key(name)].replace(request=asked)
            first = [seen.next_decision("finished", "reversed", NOON)] * (incident == "lost")
            await processor.decisions.append([*first, seen.next_decision("failed", "failed", NOON)])

    assert processor.decisions.pauses.paused_incidents() == ["counted"]
    await ledger.settle()
    assert (await freezes.load_pauses(ledger.ledger)).paused_incidents() == ["counted"]


async def test_an_unreadable_decision_parks_its_action_alone(ledger, provider):
    await ledger.send(event("a"), event("b"))
    newer = {"amends_version": 2, "tenant_id": "default", "action_id": "a", "seq": 1}
    await ledger.send(newer, b"noise", topic=Topic.DECISIONS)

    await ledger.undo()

    assert await ledger.states() == {"a": "review: unreadable", "b": "reversed"}
    assert provider.called == ["b"]
    assert (await many_actions.list_rejects(ledger.ledger, 10))["total"] == 1
