"""A projector on Quix Streams. Its sink stores raw events before each commit, so none is lost.

It has the same arguments and output as stock_faust.py. It calls amends' own functions, and fills
amends' own tables.
"""

import asyncio
import gc
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from quixstreams import Application
from quixstreams.sinks import BaseSink

from amends.app.settings import Settings
from amends.domain import bounds
from amends.domain.offsets import Partition, Topic
from amends.projections.clickhouse.blocks import merge_by_table
from amends.projections.clickhouse.database import Database, QueryQuota
from amends.projections.sinks.positions import Positions
from amends.streams.log.protocol import Batch, PlainRecord
from amends.streams.projector import project
from benchmarks import workload


class Sink(BaseSink):
    def __init__(self, folder: str) -> None:
        super().__init__()
        self._buffered: dict[int, list[PlainRecord]] = {}
        self._stored = 0
        (catalog := Path(folder, "amends.toml")).write_text(workload.CATALOG)
        self._catalog = Settings(catalog=catalog).load_catalog()
        self._run, self._stack = asyncio.new_event_loop().run_until_complete, AsyncExitStack()
        opening = Database.open(Path(folder, "chdb"), "amends", QueryQuota())
        self._database = self._run(self._stack.enter_async_context(opening))
        self._positions = Positions(self._database, "log")

    def flush(self) -> None:
        buffered, self._buffered = self._buffered, {}
        if not buffered:
            return
        batches = [
            project(
                Batch(
                    Partition(Topic.ACTIONS, n), records[0].offset, records[-1].offset + 1, records
                ),
                self._catalog,
            )
            for n, records in buffered.items()
        ]
        blocks = merge_by_table(block for batch in batches for block in batch.blocks)
        self._run(self._positions.store("projector", {b.partition: b.end for b in batches}, blocks))
        self._stored += sum(map(len, buffered.values()))
        print(self._stored, flush=True)

    def finish(self) -> Any:
        [tally] = self._run(self._database.rows(workload.TALLY))
        self._run(self._stack.aclose())
        return tally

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
        self._buffered.setdefault(partition, []).append(PlainRecord(offset, timestamp, value))


def main(broker: str, topic: str, folder: str, count: int) -> None:
    sink = Sink(folder)
    app = Application(
        broker,
        consumer_group=f"{topic}.{Path(folder).name}",
        auto_offset_reset="earliest",
        commit_every=bounds.BATCH_EVENTS,
        state_dir=Path(folder, "state"),
        loglevel="WARNING",
        consumer_extra_config={"fetch.queue.backoff.ms": 10},
    )
    app.dataframe(app.topic(topic, value_deserializer="bytes")).sink(sink)
    app.run(count=count)
    print(*sink.finish())


if __name__ == "__main__":
    gc.set_threshold(100_000)  # The same setting as in amends.
    main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]))
