"""Whom an erasure covers, what stops it, and what it leaves as it was."""

import contextlib
from datetime import UTC, datetime

import pytest

from amends.app.admin import rebuilds
from amends.app.erasure import erasures, purges
from amends.app.queries import one_action
from amends.domain.actions.selection import IdList, IdListRow, Selection
from amends.domain.errors import AmendsError, Misuse
from support.lived_in import quietly
from support.samples import event, proposed, request, update


def stay(name, guest="g-17", second=0, room=None, deposit=25, **fields):
    args = {"guest": guest, "name": f"name of {guest}", "room": room or name, "deposit": deposit}
    return event(name, "stay", second, args=args | fields.pop("args", {}), **fields)


async def dry_run(ledger, subject="g-17", tenant=None):
    return await erasures.erase(ledger.ledger, subject, tenant, None, "ana")


async def erased_ids(ledger):
    return {row["action_id"] for row in await ledger.actions() if row.get("amends_erased")}


async def test_a_dry_run_changes_nothing_and_names_what_could_no_longer_be_undone(ledger):
    await ledger.settle(stay("open"), stay("kept", second=1), stay("other", "g-18"))
    await ledger.judge("keep", "kept")
    ends = await ledger.ledger.log.ends()

    answer = await dry_run(ledger)

    assert answer["actions"] == 2
    assert [action["action_id"] for action in answer["no_longer_undoable"]] == ["open"]
    with pytest.raises(AmendsError, match="2 actions are theirs, not 3"):
        await erasures.erase(ledger.ledger, "g-17", None, 3, "ana")
    assert await ledger.ledger.log.ends() == ends


@pytest.mark.parametrize(
    "events",
    [
        [stay("a"), request("a")],
        [stay("a", observed_by="guest"), request("a")],
        [proposed("a", "letter", args={"guest": "g-17"}, ts=datetime.now(UTC).isoformat())],
    ],
    ids=["an undo", "a review", "a proposal"],
)
async def test_what_is_under_way_stops_an_erasure(ledger, erase, events):
    await ledger.settle(*events)
    if "observed_by" in events[0]:
        await ledger.work()

    with pytest.raises(AmendsError, match=r"under way for 1 action.*'a'"):
        await erase()
    assert await erased_ids(ledger) == set()


async def test_an_erased_action_is_never_undone_or_run_without_its_data(ledger, erase, provider):
    await ledger.settle(stay("a"))
    await erase()
    assert "erased" in (await one_action.show(ledger.ledger, "a"))["promise"]

    await ledger.settle(request("a"), proposed("late", "letter", args={"guest": "g-17"}))
    await ledger.work()
    assert await ledger.states() == {"a": "review: erased", "late": "review: cannot_run"}
    for name in ("a", "late"):
        with contextlib.suppress(AmendsError):
            await ledger.judge("approve", name)
    await ledger.work()

    assert provider.calls == []


async def test_one_subject_in_two_tenants_is_two_people(ledger, erase):
    await ledger.settle(stay("a", tenant_id="acme"), stay("b", tenant_id="bolt"))

    with pytest.raises(Misuse, match="'acme', 'bolt'"):
        await erase()
    await erase(tenant="acme")

    assert await erased_ids(ledger) == {"a"}


async def test_actions_that_may_be_theirs_are_named_and_can_be_added(ledger, erase):
    shared_call = [stay("a", call_id="c"), stay("b", "g-18", call_id="c")]
    await ledger.settle(*shared_call, event("who", call_id="c"), event("x", args={"for": "g-17"}))

    answer = await erase()
    assert (sorted(answer["mentioned_in"]), await erased_ids(ledger)) == (["who", "x"], {"a"})
    assert answer["receipt"]["unreached"][0]["what"].startswith("2 actions with another subject")

    await ledger.settle(update("x", subject="g-17"))
    assert (await erase())["actions"] == 1
    assert await erased_ids(ledger) == {"a", "x"}


async def test_a_person_who_comes_back_is_recorded_again(ledger, erase):
    await ledger.settle(stay("old", call_id="c"))
    await erase()

    now = datetime.now(UTC).isoformat()
    await ledger.settle(stay("new", ts=now), stay("spooled"), event("in call", call_id="c"))

    assert await erased_ids(ledger) == {"old", "spooled", "in call"}
    assert (await erase())["actions"] == 1


async def test_duplicates_causes_and_other_peoples_undos_are_as_before(ledger, erase):
    await ledger.settle(
        stay("theirs", "g-18", 0, room="shared"),
        stay("first", second=1, room=1, idempotency_key="k", call_id="c", result={"id": "r-1"}),
        stay("again", second=2, room=1, idempotency_key="k", call_id="c", result={"id": "r-1"}),
        stay("same key", second=3, room=2, idempotency_key="k"),
        stay("caused", second=4, room="shared", call_id="c", args={"after": "r-1"}),
    )

    async def facts():
        causes = {row["action_id"]: row["caused_by"] for row in await ledger.actions()}
        plan = await ledger.plan("theirs")
        return causes, (await ledger.radius())["amounts"], plan["steps"]

    before = await facts()
    assert (before[0]["caused"], before[1]) == (["again"], {"USD": "100.00"})

    await erase()

    assert await facts() == before
    await ledger.undo("theirs")
    await ledger.work()
    assert (await ledger.states())["theirs"] == "review: superseded"
    assert (await rebuilds.audit(ledger.ledger, quietly))["ok"]


async def test_a_new_id_for_an_erased_payment_is_not_refunded_again(ledger, erase, provider):
    await ledger.settle(stay("a", room=1, idempotency_key="k"))
    await ledger.undo("a")
    await erase()

    await ledger.settle(stay("again", room=1, idempotency_key="k", ts=None))
    assert (await ledger.plan("again"))["steps"] == {"review": 1}
    await ledger.settle(request("again"))
    await ledger.work()

    assert ((await ledger.states())["again"], provider.called) == ("review: erased", ["a"])


async def test_actions_with_one_key_and_other_args_do_not_become_duplicates(ledger, erase):
    await ledger.settle(stay("a", idempotency_key="k"), stay("b", "g-18", idempotency_key="k"))
    await ledger.undo("a")
    await erase()
    await erase("g-18")
    await ledger.settle(stay("late", idempotency_key="k"))

    assert await ledger.states() == {"a": "reversed", "b": "none", "late": "none"}


async def test_a_duplicate_without_a_subject_is_erased_too_and_counts_once(ledger, erase):
    paid = {"args": {"order": 1}, "idempotency_key": "k", "amount": 40, "currency": "USD"}
    await ledger.settle(event("a", "pay", subject="g-17", **paid), event("b", "pay", **paid))

    assert (await erase())["actions"] == 2
    assert (await ledger.radius())["amounts"] == {"USD": "40.00"}


async def test_a_partial_refund_stays_partial(ledger, erase):
    await ledger.settle(stay("a"))
    params = {"amount": 10, "to": "name of g-17"}
    await ledger.undo(selection=Selection(ids_from=IdList("ids", [IdListRow("a", params=params)])))
    before = (await one_action.show(ledger.ledger, "a"))["promise"]

    await erase()

    shown = await one_action.show(ledger.ledger, "a")
    assert (before, shown["promise"]) == ("was reversed in part, 10 of 25",) * 2
    assert "name of" not in str(shown)


async def test_a_late_write_of_an_erased_person_still_supersedes_another(ledger, erase, provider):
    await ledger.settle(stay("theirs", "g-18", room=7), stay("hers"))
    await erase()

    await ledger.settle(stay("late", second=1, room=7))

    for plan in (await ledger.plan("theirs"), await ledger.plan()):
        assert "reverse" not in plan["steps"]
    await ledger.settle(request("theirs"))
    await ledger.work()
    assert ((await ledger.states())["theirs"], provider.calls) == ("review: superseded", [])


async def test_a_plan_for_several_people_stays_whole_and_is_named(ledger, erase):
    await ledger.settle(stay("a"), stay("b", "g-18"))
    await ledger.undo(selection=Selection(subject=["g-17", "g-18"]), name="both")
    await ledger.settle(stay("new", "g-18", 1))

    receipt = (await erase())["receipt"]

    assert (await ledger.incident("both"))["new"] == 1
    assert "1 plan that covered other people" in receipt["unreached"][0]["what"]


async def test_an_action_belongs_to_its_corrected_subject_and_a_stray_update_to_its_action(
    ledger, erase
):
    await ledger.settle(
        *(stay(name, tenant_id="acme") for name in ("hers", "corrected")),
        update("corrected", subject="g-18", tenant_id="acme"),
        update("hers", result="name of g-17, in the wrong tenant"),
    )

    answer = await erase()

    assert (answer["mentioned_in"], await erased_ids(ledger)) == (["corrected"], {"hers"})
    assert "wrong tenant" not in str(await ledger.ledger.database.rows("SELECT * FROM reports"))


async def test_an_erasure_that_was_cut_off_is_listed_and_finished_by_the_same_command(
    ledger, erase, monkeypatch
):
    await ledger.settle(stay("a"), stay("b", second=1))
    monkeypatch.setattr(purges, "purge", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        await erase()
    monkeypatch.undo()
    assert len((await erasures.list_receipts(ledger.ledger))["unfinished"]) == 1
    assert "name of g-17" in str(await ledger.ledger.database.rows("SELECT * FROM reports"))

    assert (await erase())["actions"] == 2

    assert (await erasures.list_receipts(ledger.ledger))["unfinished"] == []
    assert "name of g-17" not in str(await ledger.ledger.database.rows("SELECT * FROM reports"))


async def test_a_rebuild_that_overlaps_an_erasure_keeps_nothing(ledger, erase, monkeypatch):
    await ledger.settle(stay("a"))
    with_progress = rebuilds._with_progress

    async def then_erase(*arguments):
        await with_progress(*arguments)
        await erase()

    monkeypatch.setattr(rebuilds, "_with_progress", then_erase)
    monkeypatch.setattr("amends.domain.bounds.SWITCH_SECONDS", 0)
    rebuilt = ledger.ledger.database.with_name(
        (await rebuilds.rebuild(ledger.ledger, False, quietly))["database"]
    )

    assert await rebuilt.rows("SELECT action_id, args LIKE '%name%' FROM reports") == [("a", 0)]


def test_erasures_are_repeated_after_restoring_an_older_export(amends):
    amends.load(stay("a"), stay("b", "g-18"))
    amends.run("undo", "a", "--expect", 1, "--review", status=3)
    amends.run("export", "old.jsonl")
    amends.run("keep", "a")
    amends.run("erase", "--subject", "g-17", "--expect", 1)
    saved = amends.write("erasures.json", amends.run("erasures", "--json").stdout.encode("utf-16"))

    amends.env["AMENDS_DATA"] = "restored"
    assert "erasures --repeat" in amends.run("restore", "old.jsonl").stdout
    amends.load(stay("back", args={"name": "returned"}, ts=None))
    repeats = [amends.json("erasures", "--repeat", saved)["repeated"] for _ in range(2)]

    assert repeats == [1, 0]
    everything = amends.run("actions", "--json").stdout
    assert [name in everything for name in ("of g-17", "of g-18", "returned")] == [
        False,
        True,
        True,
    ]
    assert "needs a file" in amends.run("erasures", "--repeat", "old.jsonl", status=2).stderr
