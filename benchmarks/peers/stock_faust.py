"""A stock Faust agent that validates with pydantic and inserts in batches.

So that it loses no event, it reads raw bytes and acknowledges them only after the insert.
Usage: BROKER TOPIC FOLDER COUNT. It prints a running count of stored events, and then its tally.
"""

import asyncio
import gc
import sys
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import clickhouse_connect
import faust
import orjson
from clickhouse_connect.driver import Client
from mode import CrashingSupervisor
from pydantic import BaseModel

from amends.domain import bounds
from benchmarks.workload import TALLY

_TABLE = """
CREATE TABLE reports (
    action_id String, call_id String, tenant_id LowCardinality(String), ts DateTime64(6, 'UTC'),
    agent_id LowCardinality(String), model LowCardinality(String),
    prompt_version LowCardinality(String), tool LowCardinality(String),
    status LowCardinality(String), args String, result String
) ENGINE = MergeTree ORDER BY ts SETTINGS fsync_after_insert = 1, fsync_part_directory = 1
"""


class Action(BaseModel):
    action_id: str
    call_id: str
    tenant_id: str
    ts: datetime
    agent_id: str
    model: str
    prompt_version: str
    tool: str
    status: str
    args: Any
    result: Any


def create(folder: str) -> Client:
    settings = {"async_insert": 0, "date_time_input_format": "best_effort"}
    database = clickhouse_connect.get_client(interface="chdb", path=folder, settings=settings)
    database.command(_TABLE)
    return database


def validate_and_insert(database: Client, events: Iterable[bytes]) -> None:
    database.insert("reports", list(map(_row, events)), list(Action.model_fields))


def _row(raw: bytes) -> list[Any]:
    *fields, args, result = vars(Action.model_validate_json(raw)).values()
    return [*fields, orjson.dumps(args), orjson.dumps(result)]


async def main(broker: str, topic: str, folder: str, count: int) -> None:
    database, finished = create(folder), asyncio.Event()
    app = faust.App(
        f"{topic}.{folder.rpartition('/')[2]}",
        broker=f"kafka://{broker}",
        datadir=f"{folder}/faust",
        web_enabled=False,
        topic_disable_leader=True,
        agent_supervisor=CrashingSupervisor,
        stream_buffer_maxsize=2 * bounds.BATCH_EVENTS,
        broker_max_poll_records=bounds.BATCH_EVENTS,
        consumer_max_fetch_size=bounds.BATCH_BYTES,
        loop=asyncio.get_running_loop(),
    )

    @app.agent(app.topic(topic, value_serializer="raw"))
    async def project(stream: Any) -> None:
        stored = 0
        async for events in stream.noack_take(10_000, within=1):
            values = [event.value for event in events]
            await asyncio.to_thread(validate_and_insert, database, values)
            for event in events:
                await stream.ack(event)
            print(stored := stored + len(events), flush=True)
            if stored >= count:
                finished.set()

    await app.start()
    await finished.wait()
    print(*database.query(TALLY).first_row)
    await app.stop()


if __name__ == "__main__":
    gc.set_threshold(100_000)  # The same setting as in amends.
    asyncio.run(main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4])))
