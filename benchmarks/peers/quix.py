"""Quix Streams, at least once: raw bytes go to a sink, which stores them before each commit.

It is used as stock_faust.py is, with one more argument. With `plain` it does the stock agent's
work. With `same` it calls amends' own functions, and fills amends' own tables.
"""

import asyncio
import gc
import sys
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from quixstreams import Application
from quixstreams.sinks import BaseSink

from amends.app.settings import Settings
from amends.ledger import limits
from amends.ledger.places import Partition, Topic
from amends.projections.blocks import joined
from amends.projections.database import Bounds, Database
from amends.projections.positions import Positions
from amends.streams.log import Batch, Stored
from amends.streams.projector import project
from benchmarks import workload
from benchmarks.peers import plain_table

Gathered = Mapping[int, list[Stored]]


class Plain:
    def __init__(self, folder: str) -> None:
        self._database = plain_table.create(folder)

    def store(self, gathered: Gathered) -> None:
        values = (record.value for records in gathered.values() for record in records)
        plain_table.validate_and_insert(self._database, values)

    def finish(self) -> Any:
        return self._database.query(workload.TALLY).first_row


class Same:
    def __init__(self, folder: str) -> None:
        (catalog := Path(folder, "amends.toml")).write_text(workload.CATALOG)
        self._catalog = Settings(catalog=catalog).load_catalog()
        self._run, self._stack = asyncio.new_event_loop().run_until_complete, AsyncExitStack()
        opening = Database.open(Path(folder, "chdb"), "amends", Bounds())
        self._database = self._run(self._stack.enter_async_context(opening))
        self._positions = Positions(self._database, "log")

    def store(self, gathered: Gathered) -> None:
        batches = [
            project(
                Batch(
                    Partition(Topic.ACTIONS, n), records[0].offset, records[-1].offset + 1, records
                ),
                self._catalog,
            )
            for n, records in gathered.items()
        ]
        blocks = joined(block for batch in batches for block in batch.blocks)
        self._run(self._positions.store("projector", {b.partition: b.end for b in batches}, blocks))

    def finish(self) -> Any:
        [tally] = self._run(self._database.rows(workload.TALLY))
        self._run(self._stack.aclose())
        return tally


class Sink(BaseSink):
    def __init__(self, work: Plain | Same) -> None:
        super().__init__()
        self._work, self._stored = work, 0
        self._gathered: dict[int, list[Stored]] = {}

    def add(
        self,
        value: bytes,
        key: Any,
        timestamp: int,
        headers: Any,
        topic: str,
        partition: int,
        offset: int,
    ) -> None:
        self._gathered.setdefault(partition, []).append(Stored(offset, timestamp, value))

    def flush(self) -> None:
        gathered, self._gathered = self._gathered, {}
        if gathered:
            self._work.store(gathered)
            self._stored += sum(map(len, gathered.values()))
            print(self._stored, flush=True)


def main(broker: str, topic: str, folder: str, count: int, kind: str) -> None:
    work = {"plain": Plain, "same": Same}[kind](folder)
    app = Application(
        broker,
        consumer_group=f"{topic}.{Path(folder).name}",
        auto_offset_reset="earliest",
        commit_every=limits.BATCH_EVENTS,
        state_dir=Path(folder, "state"),
        loglevel="WARNING",
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
    )
    app.dataframe(app.topic(topic, value_deserializer="bytes")).sink(Sink(work))
    app.run(count=count)
    print(*work.finish())


if __name__ == "__main__":
    gc.set_threshold(100_000)  # As amends has it.
    main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]), sys.argv[5])
