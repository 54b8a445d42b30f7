"""`undo(last=N)` and `summary()` cover the writes of all of a call's turns."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from amends import AmendsError, Failed
from amends.domain import bounds
from amends.domain.errors import Unavailable
from amends.sdk.recording import calls
from amends.sdk.undo_status import look_up
from support.samples import update
from support.servers import Server


def write(sdk, *names, call="c1", **fields):
    for name in names:
        with sdk.call(call):
            sdk.record(action_id=name, **{"tool": "reserve", "args": {"slot": name}} | fields)


def cancel(sdk, last=1, **options):
    return [each["action_id"] for each in sdk.call("c1", **options).undo(last=last)]


@pytest.mark.parametrize("way", ["embedded", "kafka", "server"])
def test_later_turns_see_and_undo_earlier_writes_by_every_way(
    way, request, amends, settings, open_sdk, provider, add_tool
):
    # This tool asks the gate first, so the holds topic records it.
    add_tool("issue", 2, 'replay = "recorded"')
    more = {"AMENDS_KAFKA": request.getfixturevalue("kafka")} if way == "kafka" else {}
    amends.env |= settings | more
    if way == "server":
        server = Server(amends)
        more = server.settings | {"AMENDS_TOKEN": server.token("desk", "agent", "store")}
    else:
        amends.start("worker")
    first, second = open_sdk(more), open_sdk(more)
    write(first, "text", tool="sms")
    write(second, "a")
    with first.call("c1"), first.action("issue", {"slot": "b"}):
        pass
    write(second, "full", status="failed")
    write(second, "found", tool="search")
    write(second, "other", call="c2")
    first.call("c2").undo(["other"], wait=120)  # The worker is up.

    def turn(step):
        answers = open_sdk(more).call("c1", step=step).undo(last=1, wait=60)
        return [(each["tool"], each["undo_state"], each["promise"]) for each in answers]

    assert turn(1) == [("issue", "reversed", "was reversed")]
    summary = first.call("c1").summary()
    assert turn(2) == [("reserve", "reversed", "was reversed")]
    write(first, "late")
    assert turn(1) == [("issue", "reversed", "was reversed")]

    outlooks = ("final", "undoable", "undone", "uncertain")
    tools = [[each["tool"] for each in summary[outlook]] for outlook in outlooks]
    assert tools == [["sms"], ["reserve"], ["issue"], []]
    assert [call["action"]["args"]["slot"] for call in provider.calls] == ["other", "b", "a"]

    with first.call("long") as call:
        for _ in range(bounds.ANSWERED_WRITES + 1):
            first.record(tool="sms")
    assert len(call.summary()["final"]) == bounds.ANSWERED_WRITES + 1


def test_each_turn_takes_the_next_write_before_any_worker_has_run(sdk):
    write(sdk, "a", "b", "c")
    write(sdk, "theirs", tenant_id="another")

    assert [cancel(sdk), cancel(sdk, last=5), cancel(sdk)] == [["c"], ["b", "a"], []]
    assert {each["undo_state"] for each in sdk.call("c1").summary()["undoable"]} == {"requested"}


def test_one_turn_counts_its_own_requests_again_and_sees_what_others_write(sdk):
    write(sdk, "a", "b")
    call = sdk.call("c1")
    call.undo(["b"])
    assert [each["action_id"] for each in call.undo(last=1)] == ["b"]

    write(sdk, "c")
    assert [each["action_id"] for each in call.undo(last=2)] == ["c", "b"]


@pytest.mark.parametrize("earlier", [[], ["a"]])
def test_a_replayed_step_takes_nothing_that_was_written_after_its_first_run(sdk, earlier):
    def step():
        with sdk.call("c1", step=7) as call:
            before = [each["action_id"] for each in call.undo(last=1)]
            sdk.record(action_id="own", tool="reserve")
            return before, [each["action_id"] for each in call.undo(last=1)]

    write(sdk, *earlier)
    assert step() == (earlier, ["own"])
    write(sdk, "later")
    assert step() == (earlier, ["own"])


@pytest.mark.parametrize("replay", ["", 'replay = "recorded"'])
def test_a_retried_step_takes_back_its_own_write_and_not_a_later_turns(open_sdk, add_tool, replay):
    add_tool("issue", 2, replay)
    sdk = open_sdk()

    @sdk.tool
    def issue(slot):
        return {"id": slot}

    def step(is_cut_short=False):
        with sdk.call("c1", step=1) as call:
            issue("own")
            if is_cut_short:
                return list(call.history.writes)
            return [each["action_id"] for each in call.undo(last=1)]

    own = step(is_cut_short=True)
    write(sdk, "later")

    assert [step(), step()] == [own, own]


def test_two_ids_of_one_effect_are_one_write(sdk):
    write(sdk, "a", "b")
    write(sdk, "c", "c again", args={"slot": "c"}, idempotency_key="k")

    assert [cancel(sdk, last=2), cancel(sdk)] == [["c again", "b"], ["a"]]


@pytest.mark.parametrize("ref", ["r", "another"])
def test_a_write_that_is_made_again_after_its_undo_was_asked_for_is_the_last(sdk, ref):
    same = {"args": {"slot": "3pm"}, "idempotency_key": "k"}
    write(sdk, "payment")
    write(sdk, "booking", external_ref="r", **same)
    assert cancel(sdk) == ["booking"]

    write(sdk, "again", external_ref=ref, **same)

    assert [cancel(sdk), cancel(sdk)] == [["again"], ["payment"]]


def test_each_ref_under_one_key_is_a_write_of_its_own(sdk):
    write(sdk, "payment")
    for name, ref in {"a": "r1", "b": "r2", "no ref": None}.items():
        write(sdk, name, args={}, idempotency_key="k", external_ref=ref)

    assert [cancel(sdk) for _ in range(4)] == [["no ref"], ["b"], ["a"], ["payment"]]


async def test_a_write_that_a_person_undid_is_reported_in_place_of_an_earlier_one(sdk, ledger):
    write(sdk, "a", "b")
    await ledger.undo("b")

    [answer] = sdk.call("c1").undo(last=1)

    assert (answer["action_id"], answer["undo_state"]) == ("b", "reversed")
    assert cancel(sdk) == ["a"]


async def test_a_write_that_was_rolled_back_or_has_failed_since_is_passed_over(sdk, ledger):
    write(sdk, "a")
    write(sdk, "b", status="started")
    await ledger.send(update("b", status="failed"))
    with suppress(Failed), sdk.call("c1", undo_on_error=True):
        sdk.record(tool="reserve")
        raise Failed

    assert cancel(sdk) == ["a"]


def test_a_fast_or_slow_clock_does_not_hide_the_last_write(sdk):
    now, hour = datetime.now(UTC), timedelta(hours=1)
    write(sdk, "fast", ts=now + hour)
    write(sdk, "a")
    assert cancel(sdk) == ["a"]

    with sdk.call("c1") as call:
        sdk.record(action_id="slow", tool="reserve", ts=now - hour)
        assert [each["action_id"] for each in call.undo(last=1)] == ["slow"]


def test_no_earlier_write_takes_the_place_of_one_that_was_rejected(sdk):
    write(sdk, "a")
    with sdk.call("c1") as call:
        sdk.record(action_id="b", tool="reserve", amount="lots")

        assert [each["action_id"] for each in call.undo(last=1)] == ["b"]
        assert [each["action_id"] for each in call.undo(wait=0.01)] == ["b", "a"]


def test_in_an_outage_a_turn_can_undo_only_its_own_writes(open_sdk, nowhere, tmp_path):
    sdk = open_sdk(nowhere)
    with sdk.call("c1") as call:
        sdk.record(action_id="own", tool="reserve")
        for question in (call.summary, lambda: call.undo(last=2), lambda: cancel(sdk)):
            with pytest.raises(AmendsError, match="cannot be looked up"):
                question()
        [answer] = call.undo(last=1)

    spooled = "".join(file.read_text() for file in (tmp_path / "data").rglob("*.jsonl"))
    assert (answer["action_id"], spooled.count("undo.requested")) == ("own", 1)


def test_on_kafka_without_a_worker_it_fails_and_does_not_find_nothing(open_sdk, kafka, monkeypatch):
    sdk = open_sdk({"AMENDS_KAFKA": kafka})
    write(sdk, "a")
    monkeypatch.setattr(bounds, "SDK_SECONDS", 2)

    with pytest.raises(AmendsError, match="No worker answered"):
        cancel(sdk)


@pytest.mark.parametrize(("outages", "taken"), [("01", "later"), ("10", "own")])
def test_a_turn_that_asks_again_around_an_outage_takes_no_second_write(
    sdk, monkeypatch, outages, taken
):
    def down(*_):
        raise Unavailable("down")

    with sdk.call("c1") as call:
        sdk.record(action_id="own", tool="reserve")
    write(sdk, "later")

    for is_down in map(int, outages):
        monkeypatch.setattr(calls, "look_up", down if is_down else look_up)
        assert [each["action_id"] for each in call.undo(last=1)] == [taken]


def test_a_later_turn_that_waits_for_the_whole_calls_undo_gets_the_status_of_every_write(sdk):
    write(sdk, "a", "b")
    write(sdk, "full", status="failed")

    answers = sdk.call("c1").undo(wait=0.01)

    assert [(each["action_id"], each["undo_state"]) for each in answers] == [
        ("b", "requested"), ("a", "requested"),
    ]  # fmt: skip
