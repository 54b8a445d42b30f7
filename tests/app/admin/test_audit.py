import asyncio
import sqlite3
from contextlib import closing

from amends.app.admin import rebuilds
from amends.projections.queries import differences
from support.lived_in import answers, fill, quietly
from support.samples import event, request, update

NOW = "SETTINGS mutations_sync = 2"
BY_HAND = {
    ("reports", "changed", "refunded"): (
        f"ALTER TABLE reports UPDATE amount = '8.41' WHERE action_id = 'refunded' {NOW}"
    ),
    ("reports", "removed", "kept"): "DELETE FROM reports WHERE action_id = 'kept'",
    ("reports", "added", "forged"): (
        "INSERT INTO reports (tenant_id, action_id, tool, status, offset) "
        "SELECT 'default', 'forged', 'pay', 'committed', 9999"
    ),
    ("decisions", "changed", "declined"): (
        "ALTER TABLE decisions UPDATE state = 'reversed' "
        f"WHERE action_id = 'declined' AND state = 'failed' {NOW}"
    ),
    ("decisions", "added", "untouched"): (
        "INSERT INTO decisions (tenant_id, action_id, seq, offset, state, body) "
        "SELECT 'default', 'untouched', 1, 9999, 'kept', '{}'"
    ),
    ("claims", "removed", "asked"): "DELETE FROM claims WHERE action_id = 'asked'",
    ("plans", "removed", None): "DELETE FROM plans WHERE is_seal",
    ("controls", "removed", None): "TRUNCATE controls",
    ("rejects", "changed", None): f"ALTER TABLE rejects UPDATE reason = '' WHERE 1 {NOW}",
    ("members", "removed", "text"): "DELETE FROM members WHERE action_id = 'text'",
    ("action_lookups", "removed", None): "DELETE FROM action_lookups WHERE kind = 'target'",
    ("actions", "changed", "in_doubt"): (
        f"ALTER TABLE actions UPDATE undo_state = 'kept' WHERE action_id = 'in_doubt' {NOW}"
    ),
    ("actions", "removed", "later"): "DELETE FROM actions WHERE action_id = 'later'",
    # A second row of one action, as if the row that deletes the first had been lost.
    ("actions", "added", "untouched"): (
        "INSERT INTO actions SELECT * REPLACE 5 AS minute FROM actions FINAL "
        "WHERE action_id = 'untouched'"
    ),
}


async def databases(ledger):
    sql = "SELECT name FROM system.databases WHERE startsWith(name, {prefix:String})"
    return [
        name for (name,) in await ledger.database.system.rows(sql, prefix=ledger.settings.prefix)
    ]


async def test_every_row_that_is_touched_by_hand_is_found_and_a_rebuild_mends_it(
    opened, provider, clickhouse
):
    async with opened(clickhouse=clickhouse) as driver:
        ledger = driver.ledger
        await fill(driver, provider)
        before, ends = await answers(ledger), await ledger.log.ends()
        await ledger.database.command("INSERT INTO decisions SELECT * FROM decisions")  # A replay.
        clean = await rebuilds.audit(ledger, quietly)
        assert (clean["ok"], clean["problems"], clean["catalog_changed"]) == (True, [], False)

        for statement in BY_HAND.values():
            await ledger.database.command(statement)
        found = await rebuilds.audit(ledger, quietly)

        problems = {(p["table"], p["change"], p["row"].get("action_id")) for p in found["problems"]}
        assert (found["ok"], problems) == (False, set(BY_HAND))
        assert (await ledger.log.ends(), await databases(ledger)) == (ends, [ledger.database.name])
        rebuilt = await rebuilds.rebuild(ledger, False, quietly)
    async with opened(clickhouse=clickhouse) as driver:
        assert await answers(driver.ledger) == before
        assert await databases(driver.ledger) == [rebuilt["database"]]
        assert await driver.ledger.log.ends() == ends


async def test_what_arrives_during_an_audit_is_no_problem_and_hides_none(ledger, monkeypatch):
    suspect = differences.mark_suspects

    async def between_more_work(*arguments):
        await ledger.send(event("new"), event("a", second=-9000), request("b"), b"?")
        await ledger.work()
        suspects = await suspect(*arguments)
        await ledger.send(update("a", result=1), update("new", target="t"))
        return suspects

    monkeypatch.setattr(differences, "mark_suspects", between_more_work)
    await ledger.settle(event("a"), event("b"), event("c"))
    await ledger.undo("a")
    await ledger.ledger.database.command(
        f"ALTER TABLE actions UPDATE target = 'x' WHERE action_id = 'c' {NOW}"
    )

    found = await rebuilds.audit(ledger.ledger, quietly)

    assert [(p["table"], p["row"]["action_id"]) for p in found["problems"]] == [("actions", "c")]


async def test_a_table_or_view_that_was_dropped_or_altered_is_found_by_two_audits_at_once(ledger):
    for statement in (
        "DROP TABLE positions",
        "DROP VIEW lookups_of_actions",
        "ALTER TABLE decisions DROP COLUMN rested_on",
        "CREATE OR REPLACE VIEW agent_actions AS SELECT * FROM actions",
    ):
        await ledger.ledger.database.command(statement)

    both = await asyncio.gather(*(rebuilds.audit(ledger.ledger, quietly) for _ in range(2)))

    assert [{p["table"]: p["change"] for p in each["problems"]} for each in both] == 2 * [
        dict.fromkeys(["positions", "lookups_of_actions"], "removed")
        | dict.fromkeys(["decisions", "agent_actions"], "changed")
    ]


async def test_rows_of_earlier_catalogs_agree_and_hide_no_edit(opened, add_tool, catalog_file):
    async def send(*events):
        async with opened() as driver:
            await driver.settle(*events)

    def bill(name):
        return event(name, "bill", args={"net": 5, "gross": 6, "note": "n"})

    original = catalog_file.read_text()
    await send(bill("unlisted"), b'{"tool": "bill", "args": {"note": "rejected"}}')
    add_tool("bill", 2, 'amount = "{args.net}"', 'currency = "USD"')
    await send(*(bill(f"net{n}") for n in range(70)), request("net0"))
    catalog_file.write_text(original)
    add_tool("bill", 3, 'amount = "{args.gross}"', 'currency = "USD"', 'redact = ["args.note"]')
    await send(bill("gross"), update("net1", tool="bill", result=1))

    async with opened() as driver:
        honest = await rebuilds.audit(driver.ledger, quietly)
        for table, action in ("reports", "net2"), ("actions", "net3"), ("reports", "gross"):
            await driver.ledger.database.command(
                f"ALTER TABLE {table} UPDATE amount = '1' WHERE action_id = '{action}' {NOW}"
            )
        edited = await rebuilds.audit(driver.ledger, quietly)

    assert (honest["problems"], honest["earlier_catalog"]) == ([], 72)
    assert {p["row"].get("action_id") for p in edited["problems"]} - {None} == {
        "net2",
        "net3",
        "gross",
    }
    assert not edited["catalog_changed"]


def test_an_audit_accepts_an_earlier_catalog_only_if_the_log_has_recorded_it(amends, add_tool):
    amends.load(*(event(f"a{n}", "unlisted") for n in range(120)))
    assert "agrees with the log's 120 events" in amends.run("audit").stdout
    add_tool("unlisted", 3)
    assert "120 events follow an earlier catalog" in amends.run("audit").stdout
    with closing(sqlite3.connect(amends.folder / ".amends/amends.sqlite")) as log:
        log.executescript("DELETE FROM controls; DELETE FROM checksums")

    output = amends.run("audit", status=3).stdout

    assert "changed  source 0, offset 0, tenant_id default, action_id a0" in output
    assert ("And 140 more" in output, "the log has no record of" in output) == (True, True)
    assert output.endswith("Next: amends rebuild\n")
