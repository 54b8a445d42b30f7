"""What retention removes and keeps, and that the ledger is whole and safe afterwards."""

import asyncio
import gzip
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from amends.app.admin import backups, checkpoints, rebuilds
from amends.app.admin.verification import Verifier
from amends.app.erasure import retention
from amends.app.incidents import incident_report, lifecycle
from amends.app.queries import health, one_action
from amends.app.settings import Settings
from amends.app.wiring import open_ledger
from amends.domain.catalog.model import Catalog
from amends.domain.errors import Misuse
from amends.domain.gate.controls import Limit, WriteFilter
from amends.domain.gate.holds import Hold, encode_hold
from amends.domain.offsets import HOLDS, Span, Topic
from amends.domain.roles import Role
from amends.formats.exports import ExportWriter
from amends.projections.erasure import removed_rows
from amends.streams.erasure.removable import Search
from amends.streams.gate.reservations import Reservations
from support.drivers import Driver, as_bytes
from support.lived_in import quietly
from support.samples import NOON, event, key, proposed, request, update

AGE = timedelta(days=30)
OPEN = "2100-01-01T00:00:00Z"


@pytest.fixture(autouse=True)
def small_bounds(monkeypatch):
    monkeypatch.setattr("amends.domain.bounds.LEAF_OFFSETS", 4)
    monkeypatch.setattr("amends.domain.bounds.RETENTION_RECORDS", 7)
    monkeypatch.setattr("amends.domain.bounds.SWITCH_SECONDS", 0)


async def moment():
    """Return a time between what the log has received and what it receives next."""
    await asyncio.sleep(0.002)
    at = datetime.now(UTC)
    await asyncio.sleep(0.002)
    return at


async def remove(ledger, before=None):
    await retention.run_pass(ledger.ledger.pipeline, AGE, (before or await moment()) + AGE)


def paid(name, second=0, **fields):
    money = {"amount": "25.00", "currency": "USD", "idempotency_key": f"key-{name}"}
    return event(name, "pay", second, **money | {"args": {"for": f"secret-{name}"}} | fields)


async def everything(ledger):
    """Return all that the tables and the state store have, as text."""
    database = ledger.ledger.database
    tables = ("actions", "reports", "claims", "decisions", "rejects")
    rows = [await database.rows(f"SELECT toString(tuple(*)) FROM {table}") for table in tables]
    async with ledger.ledger.pipeline.processor.open_state() as state:
        return repr((rows, list(state.store.scan(b""))))


async def audited(ledger):
    return (await rebuilds.audit(ledger.ledger, quietly))["problems"]


async def test_only_closed_actions_that_nothing_needs_are_removed(add_tool, open_driver):
    add_tool("stop", 2, 'opts_out = "{args.of}"')
    ledger, stays = await open_driver(), {"window_until": OPEN}
    await ledger.settle(
        *(event("gone"), event("gone: window ended", window_until=NOON.isoformat())),
        *(event("gone: undone"), request("gone: undone")),
        *(event("queued", observed_by="guest"), request("queued")),
        *(event("held", status="held"), event("opt-out", "stop"), event("updated")),
        proposed("proposal", "letter", args={"guest": "g"}, ts=datetime.now(UTC).isoformat()),
        *(event("in call", call_id="c"), event("open", second=5, call_id="c", target="t", **stays)),
        *(event("gone: earlier", target="t"), event("later", second=9, target="t")),
        *(event("later still", second=10, target=["t", "u"]), event("on u", second=11, target="u")),
        event("wrong clock", second=1, target="t"),
        *(event("replaces", supersedes="open"), event("descends", caused_by=["open"])),
        *(event("gone: cause"), event("caused", caused_by=["gone: cause"], **stays)),
        *(paid("first", **stays), paid("first") | {"action_id": "duplicate"}),
        event("in incident", prompt_version="v9"),
        event("gone: in closed incident", prompt_version="v8"),
    )
    await ledger.undo("in incident", name="open")
    await ledger.undo("gone: in closed incident", name="over")
    await ledger.work()
    await lifecycle.close(ledger.ledger, "over", "ana", "a bad prompt", "test_prompt")
    before = await moment()
    await ledger.settle(event("imported since"), update("updated", url="https://example.com"))
    states, plan = await ledger.states(), await ledger.plan("open")

    await retention.run_pass(ledger.ledger.pipeline, None)
    assert await ledger.states() == states
    await remove(ledger, before)

    assert await ledger.states() == {k: v for k, v in states.items() if not k.startswith("gone")}
    assert await ledger.plan("open") | {"as_of": None} == plan | {"as_of": None}
    assert (await ledger.incident("over"))["status"] == "closed"
    assert (await incident_report.build_report(ledger.ledger, "over"))["unreported"] == 1
    assert await audited(ledger) == []
    await ledger.settle(request("open"))
    await ledger.work()
    assert (await ledger.states())["open"] == "review: superseded"


async def test_an_undone_action_leaves_no_ghost_and_is_never_refunded_again(open_driver, provider):
    ledger = await open_driver()
    await ledger.settle(report := paid("a", call_id="c"), request("a"), b"secret, and no JSON")
    await ledger.work()

    await remove(ledger)

    assert "secret" not in await everything(ledger)
    assert (await ledger.states(), await ledger.queue()) == ({}, {})
    status = await health.status(ledger.ledger)
    assert (status["undos"], status["rejects"], status["problems"]) == ({}, 0, [])
    assert (await ledger.radius())["actions"] == 0
    assert await one_action.show(ledger.ledger, "a", None)
    pointers = await ledger.ledger.database.rows("SELECT DISTINCT minute FROM action_lookups")
    assert list(map(tuple, pointers)) == [(0,)]  # The minute of a row with only a decision.

    await ledger.settle(report, request("a"), request(call_id="c"))
    await ledger.undo("a")
    await ledger.work()
    assert (await ledger.states(), len(provider.calls)) == ({"a": "reversed"}, 1)
    assert await audited(ledger) == []


RUN = {"external_ref": "ch_1", "amends_attempt": "first", "ts": None}
AGAIN = RUN | {"amends_attempt": "second"}


@pytest.mark.parametrize(
    ("first", "again", "state"),
    [
        ({"status": "held"}, paid("a"), "review: changed"),
        ({"status": "held"}, update("a", status="committed"), "review: changed"),
        (RUN, paid("a", **AGAIN | {"external_ref": "ch_2"}), "review: changed"),
        (RUN, paid("a", **AGAIN), "reversed"),
        (RUN, paid("a", **RUN) | {"action_id": "b"}, "review: erased"),
    ],
    ids=["a commit", "an update", "a new ref", "a replay", "a new id"],
)
async def test_a_removed_action_that_comes_again_is_judged_by_what_it_was(
    ledger, provider, first, again, state
):
    await ledger.settle(paid("a", **first), request("a"))
    await ledger.work()
    await remove(ledger)

    await ledger.settle(again, request(again["action_id"]))
    await ledger.work()

    assert (await ledger.states(), len(provider.calls)) == ({again["action_id"]: state}, 1)
    assert await audited(ledger) == []


async def test_an_action_that_is_reported_after_its_retention_needs_a_person(ledger, provider):
    await ledger.settle(event("removed"))
    await remove(ledger)

    await ledger.settle(event("a", ts=None), paid("b"), request("a"), request("b"))
    await ledger.work()
    assert await ledger.states() == {"a": "reversed", "b": "review: past_retention"}

    await ledger.judge("approve", "b")
    assert provider.undone == {"a": 1, "b": 1}


async def test_a_window_that_the_catalog_has_gained_keeps_older_actions(ledger):
    await ledger.settle(event("a"))
    ledger.ledger.switch_catalog(Catalog.parse('[tools.reserve]\nclass = 2\nwindow = "9000d"'))

    await remove(ledger)

    assert await ledger.states() == {"a": "none"}


async def test_a_slice_whose_entry_is_too_large_is_split(ledger, monkeypatch):
    await ledger.settle(*(paid(f"a{n}") for n in range(6)))
    await ledger.judge("keep", *(f"a{n}" for n in range(6)))
    monkeypatch.setattr("amends.domain.bounds.EVENT_BYTES", 3000)

    await remove(ledger)

    entries, _ = await ledger.ledger.pipeline.writer.erasures.removals(0)
    assert (await ledger.states(), len(entries) > 1) == ({}, True)


@pytest.mark.parametrize("log", ["embedded", "kafka"])
async def test_the_ledger_is_whole_after_a_pass(request, open_driver, clickhouse, log, tmp_path):
    on_kafka = (
        {"kafka": request.getfixturevalue("kafka"), "partitions": 2} if log == "kafka" else {}
    )
    ledger = await open_driver(**on_kafka)
    whole, asked = ledger.ledger, {"type": "undo.requested", "action_id": "a0"}
    await ledger.settle(*(paid(f"a{n}", n, target="t") for n in range(9, -1, -1)), b"no JSON")
    await ledger.settle(event("open", window_until=OPEN), *(paid(f"b{n}") for n in range(9)))
    await ledger.send(asked | {"action_id": "b0"}, asked | {"action_id": "b1"}, topic=Topic.UNDOS)
    await ledger.work()
    before = await moment()
    await ledger.settle(event("new"))
    signed = tmp_path / "checkpoint"
    signed.write_text((await checkpoints.checkpoint(whole))["checkpoint"])

    await remove(ledger, before)

    expected = {"open": "none", "new": "none"}
    assert (await ledger.states(), await audited(ledger)) == (expected, [])
    starts = await whole.log.starts()
    assert max(n for p, n in starts.items() if p.topic is Topic.ACTIONS) == 8
    exported = await backups.export(whole.log, export := tmp_path / "export.jsonl", quietly)
    assert (exported["expired"], "secret" in export.read_text()) == (0, False)
    verified = await Verifier(signed, None).verify_log(whole.log, quietly)
    assert (verified["problems"], verified["expired"]) == ([], [])
    assert verified["removed"] == (10 if on_kafka else 18)
    assert Verifier(signed, None).verify_export(export, quietly) == verified
    assert (await rebuilds.rebuild(whole, False, quietly))["lost"] == []

    moved = whole.settings.model_copy(
        update={"prefix": f"{whole.settings.prefix}m", "kafka": None, "clickhouse": clickhouse}
    )
    async with open_ledger(moved, tuple(Role), to_restore=True) as restored:
        await backups.restore(restored, export, quietly)
        await remove(Driver(restored), before)
        assert await Driver(restored).states() == expected
        assert (await Verifier(signed, None).verify_log(restored.log, quietly))["ok"]


async def test_a_lost_store_is_filled_with_what_stays(ledger):
    await ledger.settle(*(paid(f"a{n}") for n in range(9)), event("open", window_until=OPEN))
    await ledger.settle(request("a0"))
    await ledger.work()
    await remove(ledger)
    async with ledger.ledger.pipeline.processor.open_state() as state:
        records = state.records(keys := [key("a0"), key("a1"), key("open")])
        state.clear("lost")

    await ledger.settle(event("new"))

    async with ledger.ledger.pipeline.processor.open_state() as state:
        assert state.records(keys) == records
    assert (await ledger.states()).keys() == {"open", "new"}


async def test_an_erased_person_is_removed_too_and_stays_so(ledger, erase):
    await ledger.settle(event("a", "voucher", args={"guest": "g-17"}), event("b"))
    await erase()

    await remove(ledger)

    assert (await ledger.states(), await audited(ledger)) == ({}, [])


async def test_a_pass_that_is_cut_off_at_any_step_is_finished_by_the_next(ledger, monkeypatch):
    class Killed(BaseException):
        pass

    def dies_after(step):
        async def cut_off(*arguments):
            await step(*arguments)
            raise Killed

        return cut_off

    await ledger.settle(*(paid(f"a{n}") for n in range(9)), request("a0"))
    await ledger.work()
    before, log = await moment(), ledger.ledger.log
    for owner, name in [
        (ledger.ledger.pipeline.writer.erasures, "append"),
        (log, "erase"),
        (removed_rows, "delete_actions"),
        (removed_rows, "delete_records"),
        (log, "drop"),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, dies_after(getattr(owner, name)))
            with pytest.raises(Killed):
                await remove(ledger, before)
        if name == "append":
            await ledger.settle(paid("a0", args={}))

    await remove(ledger, before)

    assert (await ledger.states(), await audited(ledger)) == ({"a0": "reversed"}, [])
    assert "secret" not in await everything(ledger)


async def test_an_action_whose_undo_is_asked_for_during_a_pass_stays(ledger, monkeypatch):
    await ledger.settle(paid("a"))
    search = Search.removable

    async def with_a_request(self, first):
        found = await search(self, first)
        await ledger.send(request("a"))
        return found

    monkeypatch.setattr(Search, "removable", with_a_request)
    await remove(ledger)

    assert await ledger.states() == {"a": "requested"}


async def test_an_audit_and_an_export_hold_if_a_pass_overtakes_them(ledger, monkeypatch, tmp_path):
    def overtaken(step):
        async def then_remove(*arguments):
            result = await step(*arguments)
            await remove(ledger)
            return result

        return then_remove

    await ledger.settle(*(paid(f"a{n}") for n in range(9)), request("a0"))
    await ledger.work()
    monkeypatch.setattr(rebuilds, "_with_progress", overtaken(rebuilds._with_progress))
    assert await audited(ledger) == []

    await ledger.settle(paid("b"), event("open", window_until=OPEN))
    signed = tmp_path / "checkpoint.txt"
    signed.write_text((await checkpoints.checkpoint(ledger.ledger))["checkpoint"])
    read = backups.ErasureLog.read

    async def remove_before_the_actions(self, span):
        if span.partition.topic is Topic.ACTIONS:
            monkeypatch.setattr(backups.ErasureLog, "read", read)
            await remove(ledger)
        async for batch in read(self, span):
            yield batch

    monkeypatch.setattr(backups.ErasureLog, "read", remove_before_the_actions)
    await backups.export(ledger.ledger.log, export := tmp_path / "export.jsonl.gz", quietly)

    assert Verifier(signed, None).verify_export(export, quietly)["problems"] == []
    text = gzip.decompress(export.read_bytes()).decode()
    assert ("secret" in text, 'of\\": \\"open' in text) == (False, True)


async def test_reservations_go_but_a_limit_counts_what_it_counted(ledger):
    gate, pipeline = ledger.ledger.gate, ledger.ledger.pipeline
    periods = {"ever": None, "year": timedelta(days=365), "instant": timedelta(milliseconds=1)}
    for name, per in periods.items():
        limit = Limit(name=name, match=WriteFilter(), cap=9, per=per, at=NOON, by="ana")
        await gate.controls_log.append(limit)
    budgets = [limit.budget for limit in (await gate.controls_log.current()).rules.limits]
    for name, window in [("a", None), ("b", None), ("open", OPEN)]:
        hold = Hold(tenant_id="default", action_id=name, nonce=name, terms="t", rooms=budgets)
        await gate.append([encode_hold(hold, as_bytes(paid(name, window_until=window)))])
    await pipeline.catch_up()
    assert await gate.reservations.used(budgets) == [3, 3, 0]

    await remove(ledger)
    await remove(ledger, await moment())

    async def tables():
        await gate.follow()
        with closing(sqlite3.connect(next(ledger.ledger.settings.data.glob("*.book-?")))) as db:
            columns = {"bookings": "action_id", "grants": "nonce", "charges": "action_id"}
            return [
                sorted(name for (name,) in db.execute(f"SELECT {column} FROM {table}"))
                for table, column in columns.items()
            ]

    left = [["open"], ["open"], ["a", "a", "b", "b", "open", "open", "open"]]
    assert (await tables(), await gate.reservations.used(budgets)) == (left, [3, 3, 0])
    ends = await ledger.ledger.log.ends()
    await remove(ledger)
    await remove(ledger)
    assert (await ledger.ledger.log.ends())[HOLDS] == ends[HOLDS]
    async with Reservations.open(gate.log, ledger.ledger.settings.data / "b", "b", 1) as other:
        await other.follow(ends[HOLDS])
        assert await other.used(budgets) == [3, 3, 0]
        assert list(await other.for_actions(map(key, ("a", "open")))) == [key("open")]
    assert "secret-a" not in repr([b async for b in gate.log.read(Span(HOLDS, 0, ends[HOLDS]))])
    assert (await ledger.states(), await audited(ledger)) == ({"open": "none"}, [])


async def test_the_log_and_the_store_stop_growing_even_behind_an_open_action(ledger, monkeypatch):
    monkeypatch.setattr("amends.domain.bounds.LEAF_OFFSETS", 100)
    monkeypatch.setattr("amends.domain.bounds.RETENTION_RECORDS", 1000)
    await ledger.settle(event("open", window_until=OPEN))
    sizes, entries = [], []
    for day in range(3):
        big = {"result": "x" * 2000, "call_id": f"c{day}", "target": "t"}
        await ledger.settle(*(paid(f"{day}-{n}", **big) for n in range(300)))
        await remove(ledger)
        sizes.append(ledger.ledger.settings.log_path.stat().st_size)
        async with ledger.ledger.pipeline.processor.open_state() as state:
            entries.append(len(list(state.store.scan(b""))))

    assert sizes[2] < 1.05 * sizes[1]
    assert entries == 3 * [entries[0]]


@pytest.mark.parametrize("text", ["6m", "0d", "-1d", "90", "for ever"])
def test_a_wrong_setting_is_refused(text):
    with pytest.raises(Misuse, match="AMENDS_RETENTION"):
        Settings.from_environment({"AMENDS_RETENTION": text})


def test_a_worker_runs_a_pass_only_with_the_setting(amends):
    amends.load(paid("old"), event("open", window_until=OPEN))
    amends.run("export", "all.jsonl")
    with backups.open_export(amends.folder / "all.jsonl") as reader:
        header, records = reader.header, list(reader.records())
    with (amends.folder / "aged.jsonl").open("wb") as file:
        writer = ExportWriter(file, header.ends, header.at)
        for partition, record in records:
            writer.add(partition, [record._replace(timestamp=record.timestamp - 3 * 86_400_000)])
        writer.seal()
    amends.env["AMENDS_PREFIX"] = "aged"
    amends.run("restore", "aged.jsonl")

    amends.run("worker", "--until-idle")
    assert amends.states().keys() == {"old", "open"}
    amends.env["AMENDS_RETENTION"] = "2d"
    amends.run("worker", "--until-idle")
    assert amends.states().keys() == {"open"}
