import pytest

from amends.domain.errors import Misuse
from amends.projections.clickhouse import migrations
from amends.projections.clickhouse.blocks import Block
from support.samples import event


async def test_a_newer_schema_is_refused(open_driver, clickhouse):
    ledger = await open_driver(clickhouse=clickhouse)
    await ledger.ledger.database.insert(Block("schema_versions", ["version"]).with_rows([[99]]))

    with pytest.raises(Misuse, match="schema 99"):
        await open_driver(clickhouse=clickhouse)


async def test_a_migration_that_was_cut_short_is_run_again_and_keeps_the_data(
    open_driver, clickhouse
):
    ledger = await open_driver(clickhouse=clickhouse)
    await ledger.settle(event("a"))
    await ledger.ledger.database.command("TRUNCATE schema_versions")

    assert list(await (await open_driver(clickhouse=clickhouse)).states()) == ["a"]


async def test_an_upgrade_goes_on_where_the_slower_of_the_two_earlier_roles_stopped(ledger):
    database = ledger.ledger.database
    reached = [("intake", 0, 9), ("intake", 0, 3), ("orphans", 0, 7), ("intake", 1, 5)]
    rows = [[role, "log", "actions", partition, position] for role, partition, position in reached]
    columns = ["role", "log_id", "topic", "partition", "position"]
    await database.insert(Block("positions", columns).with_rows(rows))
    await database.command("CREATE TABLE standings (key UInt128) ENGINE = MergeTree ORDER BY key")

    for _ in range(2):
        await database.command("DELETE FROM schema_versions WHERE version = 8")
        await database.run_job(lambda client: migrations.migrate(client, database.name))

    upgrade = "SELECT DISTINCT partition, position FROM positions WHERE role = 'upgrade'"
    assert await database.rows(upgrade) == [(0, 7)]
    assert await database.rows("EXISTS TABLE standings") == [(0,)]


async def test_only_the_migrations_that_a_database_lacks_are_applied(
    open_driver, clickhouse, tmp_path, monkeypatch
):
    await (await open_driver(clickhouse=clickhouse)).settle(event("a"))
    (folder := tmp_path / "schema").mkdir()
    (folder / "0001_applied.sql").write_text("DROP TABLE reports;\n")
    (folder / "0099_new.sql").write_text(
        "-- More.\nALTER TABLE reports ADD COLUMN region String;\n"
    )
    monkeypatch.setattr(migrations, "_FOLDER", folder)

    database = (await open_driver(clickhouse=clickhouse)).ledger.database

    assert await database.rows("SELECT action_id, region FROM reports") == [("a", "")]
