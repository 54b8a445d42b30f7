"""Failures are posted to AMENDS_ALERT_URL: signed, at least once, and many to a message."""

import asyncio
import json
import time

import pytest
from standardwebhooks import Webhook
from structlog.testing import capture_logs

from amends.app.incidents.alerter import FAILURES, Alerter
from amends.app.runtime import workers
from amends.domain import bounds
from amends.domain.offsets import Topic
from amends.domain.roles import Role
from amends.domain.undo.entries import encode_entry
from support.processes import eventually, free_port, kill
from support.receiver import HANG
from support.samples import NOON, event, proposed, request, undo
from support.servers import Server

SECRET = "whsec_b25seSBmb3IgdGhlc2UgdGVzdHMnIGFsZXJ0cw=="


def failed(name, state="failed", **fields):
    return undo(name, state, **{"event": state, "reason": "declined", "at": NOON} | fields)


def named(post):
    return [each["action_id"] for each in post.body["failures"]]


async def decide(driver, *decisions):
    await driver.ledger.log.append(Topic.DECISIONS, list(map(encode_entry, decisions)))


def alerter(driver):
    return Alerter(driver.ledger, driver.ledger.settings.alert_url)


@pytest.fixture
async def ledger(open_driver, receiver):
    return await open_driver(alert_url=receiver.url, alert_secret=SECRET)


async def test_a_failed_undo_one_in_doubt_and_a_failed_run_are_posted_without_their_args(
    add_tool, open_driver, provider, receiver
):
    add_tool("mail", 4, 'run = "{url}/run"')
    console = "https://amends.example.com/"
    ledger = await open_driver(alert_url=receiver.url, alert_secret=SECRET, console_url=console)
    echo = {"error": "no refund for 12 Elm Street"}
    provider.script |= {"a&b": [(400, echo)] * 2, "doubt": [500] * 2, "letter": [400] * 2}
    await ledger.send(
        event("a&b", args={"address": "12 Elm Street"}),
        event("doubt", "pay"),
        event("fine"),
        proposed("letter", prompt_version="v3"),
    )
    await ledger.undo(name="nov 5")

    await workers.work(ledger.ledger, tuple(Role), once=True)

    [post] = receiver.posts
    body = Webhook(SECRET).verify(post.raw, post.headers)
    posted = {each["action_id"]: each for each in body.pop("failures")}
    assert sum(each["total"] for each in body.pop("owners")) == 3
    assert body == {
        "amends_version": 1,
        "type": "alert.failures",
        "total": 3,
        "states": {"failed": 2, "unknown": 1},
        "url": f"{console}queue",
    }
    assert posted["a&b"].pop("at").endswith("Z")
    assert posted["a&b"] == {
        "action_id": "a&b",
        "tenant_id": "default",
        "tool": "reserve",
        "of": "undo",
        "undo_state": "failed",
        "reason": "declined",
        "owner": "desk",
        "incident": "nov 5",
        "url": f"{console}action?action_id=a%26b&tenant_id=default",
        "incident_url": f"{console}incident?name=nov+5",
    }
    assert posted["doubt"]["undo_state"] == "unknown"
    assert (posted["letter"]["of"], posted["letter"]["reason"]) == ("run", "run_failed")
    assert b"Elm" not in post.raw


async def test_only_a_new_failure_that_counts_and_is_unresolved_is_posted(ledger, receiver):
    mended, unresolved, again = failed("mended"), failed("stands"), failed("again")
    remark = unresolved.next_decision("noted", "failed", NOON)
    won = undo("raced", "reversed")
    await decide(
        ledger, mended, mended.next_decision("done", "compensated", NOON), unresolved, remark, again
    )
    await decide(ledger, won, failed("raced"))
    assert await alerter(ledger).post_pending(FAILURES) == 1

    await decide(ledger, remark.next_decision("joined", "failed", NOON), unresolved)
    assert await alerter(ledger).post_pending(FAILURES) == 0

    retried = again.next_decision("retry", "kept", NOON)
    await decide(ledger, retried, retried.next_decision("unknown", "unknown", NOON, "timeout"))
    assert await alerter(ledger).post_pending(FAILURES) == 1

    assert list(map(named, receiver.posts)) == [["stands", "again"], ["again"]]


async def test_five_thousand_failures_over_a_while_are_a_few_messages(
    ledger, receiver, monkeypatch
):
    monkeypatch.setattr(bounds, "ALERT_POLL_SECONDS", 0.01)
    monkeypatch.setattr(bounds, "ALERT_BATCH_SECONDS", 1)
    posting, began = asyncio.create_task(alerter(ledger).keep_posting(FAILURES)), time.monotonic()

    for hundred in range(50):
        await decide(ledger, *(failed(f"{hundred}-{n}") for n in range(100)))
        await asyncio.sleep(0.01)
    await asyncio.to_thread(
        eventually, lambda: sum(post.body["total"] for post in receiver.posts) == 5000, 30
    )

    posting.cancel()
    await asyncio.wait([posting])
    assert len(receiver.posts) <= 1 + (time.monotonic() - began) / bounds.ALERT_BATCH_SECONDS
    assert {len(named(post)) for post in receiver.posts} == {bounds.ALERT_LISTED}


async def test_a_message_that_is_refused_redirected_or_unanswered_is_repeated_as_it_was(
    ledger, receiver, monkeypatch
):
    receiver.script += [500, 404, 307, HANG]
    await decide(ledger, failed("a"))

    with capture_logs() as logs:
        for _ in range(3):
            assert await alerter(ledger).post_pending(FAILURES) is None
        await decide(ledger, failed("b"))
        with monkeypatch.context() as patch:
            patch.setattr(bounds, "ALERT_POST_SECONDS", 0.3)
            assert await alerter(ledger).post_pending(FAILURES) is None
    assert await alerter(ledger).post_pending(FAILURES) == 2

    *first, second = receiver.posts
    assert list(map(named, receiver.posts)) == [["a"]] * 5 + [["b"]]
    assert {(post.path, post.headers["webhook-id"], post.raw) for post in first} == {
        ("/hooks/the-secret-part", first[0].headers["webhook-id"], first[0].raw)
    }
    assert second.headers["webhook-id"] != first[0].headers["webhook-id"]
    assert "answered 307" in str(logs)
    assert "the-secret-part" not in str(logs)


async def test_a_running_alerter_repeats_a_refused_message_until_it_is_accepted(
    ledger, receiver, monkeypatch
):
    monkeypatch.setattr(bounds, "ALERT_POLL_SECONDS", 0.01)
    receiver.script += [500] * 3
    await decide(ledger, failed("a"))

    posting = asyncio.create_task(alerter(ledger).keep_posting(FAILURES))
    await asyncio.to_thread(eventually, lambda: len(receiver.posts) == 4, 30)
    posting.cancel()
    await asyncio.wait([posting])

    assert posting.cancelled()
    assert list(map(named, receiver.posts)) == [["a"]] * 4


async def test_a_dead_receiver_is_logged_without_its_url_and_stops_no_work(open_driver, provider):
    port = free_port()
    ledger = await open_driver(alert_url=f"http://127.0.0.1:{port}/the-secret-part")
    provider.script["a"] = [400, 400]
    await ledger.send(event("a"), request("a"))

    with capture_logs() as logs:
        status = await workers.work(ledger.ledger, tuple(Role), once=True)

    assert status["undos"] == {"failed": 1}
    [warning] = [str(line) for line in logs if line["event"] == "alerts wait"]
    assert "AMENDS_ALERT_URL did not answer" in warning
    assert str(port) not in warning
    assert "the-secret-part" not in warning


async def test_of_two_workers_on_the_embedded_log_one_posts(ledger, receiver):
    await decide(ledger, failed("a"))

    await asyncio.gather(
        alerter(ledger).post_pending(FAILURES), alerter(ledger).post_pending(FAILURES)
    )

    assert list(map(named, receiver.posts)) == [["a"]]


def test_a_server_killed_while_it_posts_has_delayed_no_undo_and_the_next_worker_repeats_it(
    amends, provider, receiver
):
    amends.env |= {"AMENDS_ALERT_URL": receiver.url, "AMENDS_ALERT_SECRET": SECRET}
    amends.env |= {"AMENDS_ALERT_FORMAT": "slack", "AMENDS_LOG_LEVEL": "debug"}
    provider.script["first"] = [400, 400]
    receiver.script.append(HANG)
    server = Server(amends)
    server.ask("/v1/events", [event("first"), request("first")])
    eventually(lambda: receiver.posts)

    server.ask("/v1/events", [event("other"), request("other")])
    eventually(lambda: server.actions()["other"]["undo_state"] == "reversed")
    assert "alerts wait" not in server.process.output()  # The post is still in flight.
    kill(server.process)
    printed = amends.run("worker", "--until-idle").stderr

    cut_off, repeat = receiver.posts
    assert (repeat.headers["webhook-id"], repeat.raw) == (
        cut_off.headers["webhook-id"],
        cut_off.raw,
    )
    verified = Webhook(SECRET).verify(repeat.raw, repeat.headers)
    assert verified["text"] == "amends: 1 action needs a person (1 failed)."
    assert "The undo of reserve first failed." in json.dumps(verified["blocks"])
    assert "the-secret-part" not in printed + server.process.output()


def test_of_two_workers_on_kafka_only_the_active_one_posts(
    amends, kafka, clickhouse, prefix, provider, receiver
):
    amends.env |= {"AMENDS_KAFKA": kafka, "AMENDS_CLICKHOUSE": clickhouse, "AMENDS_PREFIX": prefix}
    amends.env |= {"AMENDS_PARTITIONS": "1", "AMENDS_ALERT_URL": receiver.url}
    provider.script["a"] = [400, 400]
    receiver.script.append(HANG)  # The alert stays unsent, so a standby has time to post it too.
    workers = [amends.start("worker"), amends.start("worker", "--role", "compensator")]
    eventually(lambda: all("worker started" in each.output() for each in workers))

    amends.produce("actions", [event("a"), request("a")])
    eventually(lambda: receiver.posts)
    time.sleep(1.5 * bounds.ALERT_POLL_SECONDS)

    assert list(map(named, receiver.posts)) == [["a"]]
