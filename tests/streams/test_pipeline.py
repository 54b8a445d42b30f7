from types import SimpleNamespace

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete

from amends.app.queries import many_actions
from amends.domain.errors import Misuse, Unavailable
from amends.domain.offsets import Partition, Span, Topic
from amends.domain.roles import STREAM_ROLES
from amends.streams.log.protocol import Batch, PositionLost
from amends.streams.projector import project
from support.drivers import as_bytes
from support.samples import event, reported, request

ACTIONS = Partition(Topic.ACTIONS)


async def test_a_bad_event_is_kept_with_its_bytes_and_place_and_its_neighbours_go_through(ledger):
    await ledger.send(event("a"), b"\xff", event("b", ts="later"), b"", event("c"))

    rejects = (await many_actions.list_rejects(ledger.ledger, 10))["rejects"]

    assert list(await ledger.states()) == ["a", "c"]
    assert [(r["place"], r["reason"][:3]) for r in rejects] == [
        ("actions/0@1", "not"), ("actions/0@2", "ts:"), ("actions/0@3", "not"),
    ]  # fmt: skip
    assert rejects[0]["raw"] == "\\xff"


async def test_a_batch_that_was_stored_without_its_position_is_repeated_harmlessly(
    ledger, monkeypatch
):
    database = ledger.ledger.database
    insert = database.insert

    async def crash_before_the_position(*blocks):
        await insert(*blocks[:-1])
        raise Unavailable("crashed")

    await ledger.send(event("a", amount=5), event("b", status="undone"), b"bad")
    with monkeypatch.context() as patched:
        patched.setattr(database, "insert", crash_before_the_position)
        with pytest.raises(Unavailable):
            await ledger.settle()

    radius = await ledger.radius()
    assert await database.rows("SELECT count() FROM reports") == [(4,)]
    assert (radius["actions"], radius["open"], radius["amounts"]) == (2, 1, {"null": "5.00"})
    assert (await many_actions.list_rejects(ledger.ledger, 10))["total"] == 1


async def test_no_time_that_a_producer_puts_on_a_message_blocks_the_ledger(ledger):
    stamps = [-1, 2**62, *(n * 2_700_000_000 for n in range(110))]
    values = [as_bytes(event(f"a{n}", ts=None, status="undone")) for n in range(len(stamps))]
    records = [
        SimpleNamespace(offset=n, timestamp=at, value=values[n]) for n, at in enumerate(stamps)
    ]

    await ledger.send(*values)
    pipeline = ledger.ledger.pipeline
    projected = project(Batch(ACTIONS, 0, 112, records), ledger.ledger.catalog)
    await pipeline.processor.receive_facts(projected.facts)
    await pipeline.writer.store([projected])

    assert len(await ledger.actions()) == 112


async def test_a_batch_that_comes_out_of_turn_skips_nothing(ledger):
    await ledger.send(*(event(name) for name in "abc"))
    pipeline = ledger.ledger.pipeline
    [last] = [batch async for batch in pipeline.log.read(Span(ACTIONS, 2, 3))]

    await pipeline.writer.store([await pipeline.writer.project(last)])

    assert list(await ledger.states()) == ["a", "b", "c"]


async def test_a_new_projection_of_the_same_log_gives_the_same_answers_and_calls_nothing(
    ledger, open_driver, clickhouse, provider
):
    provider.script["stuck"] = [402, 402]
    await ledger.send(
        event("a"), event("stuck"), event("text", "sms"), event("asked"), request("asked")
    )
    await ledger.send(event("child", caused_by="a", prompt_version="v1"), event("bounced"))
    await ledger.undo()
    await ledger.send(reported("bounced", "failed"), reported("text", "compensated"))
    before, calls, ends = (
        await ledger.actions(),
        len(provider.calls),
        await ledger.ledger.log.ends(),
    )

    again = await open_driver(clickhouse=clickhouse)
    await again.work()

    assert await again.actions() == before
    assert (len(provider.calls), await again.ledger.log.ends()) == (calls, ends)


async def test_a_database_is_refused_with_another_log_than_its_own(open_driver, clickhouse, kafka):
    await (await open_driver(clickhouse=clickhouse)).settle(event("a"))

    with pytest.raises(Misuse, match="another log"):
        await (await open_driver(clickhouse=clickhouse, kafka=kafka)).settle()


async def test_a_log_that_has_lost_the_position_is_an_error_and_never_a_skip(
    open_driver, kafka, prefix
):
    ledger = await open_driver(kafka=kafka, partitions=1)
    await ledger.send(event("lost"), event("kept"))
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka)
    await admin.start()
    await admin.delete_records({TopicPartition(f"{prefix}.actions", 0): RecordsToDelete(1)})
    await admin.close()

    with pytest.raises(PositionLost, match="actions/0 at offset 0"):
        await ledger.settle()


async def test_an_answer_says_how_far_behind_it_is_when_no_worker_runs(ledger, monkeypatch):
    monkeypatch.setattr("amends.domain.bounds.ANSWER_STALL_SECONDS", 0.1)
    await ledger.send(event("a"), event("b"))
    ledger.ledger.pipeline.own_roles = ()

    stale = await ledger.radius()
    ledger.ledger.pipeline.own_roles = STREAM_ROLES
    fresh = await ledger.radius()

    assert [(r["actions"], r["as_of"]["behind"]) for r in (stale, fresh)] == [(0, 2), (2, 0)]


async def test_an_answer_waits_for_orphans_and_does_not_chase_a_busy_fleet(ledger, monkeypatch):
    pipeline, sent = ledger.ledger.pipeline, []
    reach = pipeline.reach

    async def while_agents_send(*arguments):
        await reach(*arguments)
        sent.append(name := f"later{len(sent)}")
        await ledger.send(event(name), request(name))

    await ledger.settle(event("a"), event("b", caused_by="a"))
    await ledger.send(reported("a", "reversed"))
    monkeypatch.setattr(pipeline, "reach", while_agents_send)

    assert await ledger.states() == {"a": "reversed", "b": "orphaned"}
    assert len(sent) == 2  # One round to decide, and one to store those decisions.
