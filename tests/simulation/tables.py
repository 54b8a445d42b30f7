"""A stand-in for ClickHouse, with only what the roles need: inserts, positions and refills."""

from collections import defaultdict

from msgspec import json

from amends.domain.actions.action import Key
from amends.domain.actions.fold import to_action
from amends.domain.actions.records import ActionRecord
from amends.domain.actions.related import RelatedActions
from amends.domain.actions.reports import Report
from amends.domain.undo.decisions import Undos
from amends.projections.clickhouse.blocks import Block
from simulation.story import CATALOG

read_records = json.Decoder(tuple[ActionRecord, int]).decode_lines
_read_reports = json.Decoder(Report).decode_lines
_PAGE = 4


class Tables:
    def __init__(self):
        self.reports, self.undo_messages, self.rejects = {}, {}, set()
        self.actions = {}  # By action id, the record from which its row was built.
        self.versions, self.positions = {}, {}
        self.inserted = []  # Every block, so that a test can give ClickHouse the same.

    def insert(self, block):
        self.inserted.append(block)
        if block.table == "reports":
            self.reports |= {report.place: report for report in _read_reports(block.data)}
        elif block.table == "actions":
            for record, events_read in read_records(block.data):
                # As in a ReplacingMergeTree: the highest version wins, and then the later insert.
                name, version = record.action_id, (record.version, events_read)
                if version >= self.versions.get(name, version):
                    self.actions[name], self.versions[name] = record, version
        elif block.table in ("positions", "claims", "rejects"):
            for values in json.decode(b"[%b]" % b",".join(block.data.splitlines())):
                self._add(block.table, dict(zip(block.columns, values, strict=True)))

    def _add(self, table, row):
        if table == "positions":
            at = row["role"], row["log_id"], row["topic"], row["partition"]
            new = row["position"], row["latest_ms"]
            self.positions[at] = tuple(map(max, new, self.positions.get(at, new)))
        elif table == "claims":
            self.undo_messages[row["source"], row["offset"], row["kind"]] = row["body"]
        else:
            self.rejects.add(row["place"])

    def related(self):
        """Return all actions, and the current decision of each."""
        records, dependants = self.actions.values(), defaultdict(list)
        actions = [to_action(folded) for record in records if (folded := record.fold())]
        for action in actions:
            for cause in action.caused_by:
                dependants[Key(action.tenant_id, cause)].append(action.key)
        undos = Undos(record.decision for record in records if record.undo)
        return RelatedActions(actions, dict(dependants), CATALOG), undos


class Database:
    """A connection to the tables, with delays and outages."""

    name, lock_session = "simulated", 0

    def __init__(self, world, tables):
        self._world, self.tables = world, tables

    async def insert(self, *blocks):
        for block in blocks:
            if block.data:
                await self._world.travel()
                self._world.maybe_fail(f"inserting {block.table}")
                self.tables.insert(block)
        self._world.maybe_fail("acknowledging an insert")

    async def rows(self, sql):
        if "FROM positions" not in sql:
            raise NotImplementedError(f"simulation/tables.py cannot answer: {sql}")
        return await self.answer([(*at, *n) for at, n in self.tables.positions.items()])

    async def answer(self, answer):
        """Return the answer after a delay, in which it may go out of date, or else fail."""
        await self._world.travel()
        self._world.maybe_fail("a query")
        return answer


# Each of these replaces the function of the same name in `projections/`. See seams.py.


def blocks(records, events_read):
    rows = [(record, events_read) for record in records if record.undo or record.fold()]
    return [Block("actions", (), bytearray(json.Encoder().encode_lines(rows)))] if rows else []


async def database_uuid(database):
    return database.name


async def names_to_keep(database):
    return [database.name]


async def pages(database):
    reports = sorted(database.tables.reports.values(), key=lambda report: report.ts)
    for start in range(0, len(reports), _PAGE):
        yield await database.answer((reports[start:][:_PAGE], []))
    undo_messages = [body for _, body in sorted(database.tables.undo_messages.items())]
    for start in range(0, len(undo_messages), _PAGE):
        yield await database.answer(([], undo_messages[start:][:_PAGE]))
