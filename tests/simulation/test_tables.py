"""The simulation's stand-in for ClickHouse answers as ClickHouse does."""

import pytest

from amends.projections.clickhouse.blocks import merge_by_table
from amends.projections.clickhouse.database import Database, QueryQuota
from amends.projections.queries import refill
from amends.projections.sinks import action_rows
from simulation import run
from simulation.tables import read_records

INSERTS = 3  # Several, so that rows replace each other both within an insert and across inserts.


def for_clickhouse(blocks):
    for block in blocks:
        if block.table == "actions":
            for record, events_read in read_records(block.data):
                yield from action_rows.blocks([record], events_read)
        else:
            yield block


@pytest.fixture(params=range(12))
def tables(request):
    """Return what one seed's roles inserted, with all the repeats that its crashes caused."""
    return run.play(request.param).tables


async def test_clickhouse_keeps_the_same_rows_of_the_same_inserts(tables, tmp_path):
    async with Database.open(tmp_path / "clickhouse", "amends", QueryQuota()) as database:
        size = len(tables.inserted) // INSERTS + 1
        for start in range(0, len(tables.inserted), size):
            await database.insert(
                *merge_by_table(for_clickhouse(tables.inserted[start : start + size]))
            )
        actions = await database.rows("SELECT action_id, version, undo_state FROM actions FINAL")
        positions = await database.rows(
            "SELECT role, log_id, topic, partition, max(position), max(latest_ms) FROM positions "
            "GROUP BY ALL"
        )
        pages = [page async for page in refill.pages(database)]

    assert tables.actions
    assert sorted(
        (name, divmod(version, 2**action_rows.TIE_BREAK_BITS), state)
        for name, version, state in actions
    ) == sorted(
        (name, tables.versions[name], record.decision.state if record.undo else "none")
        for name, record in tables.actions.items()
    )
    assert {tuple(row[:4]): tuple(row[4:]) for row in positions} == tables.positions
    assert {report.place: report for reports, _ in pages for report in reports} == tables.reports
    assert {body for _, bodies in pages for body in bodies} == set(tables.undo_messages.values())
