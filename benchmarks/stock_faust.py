"""The peer: a stock Faust agent that validates with pydantic and inserts in batches.

It is set up not to lose events: raw bytes, and acknowledgement after the insert.
Usage: stock_faust.py BROKER TOPIC FOLDER COUNT. It prints when it had inserted how many.
"""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any

import clickhouse_connect
import faust
import orjson
from mode import CrashingSupervisor
from pydantic import BaseModel

from amends.ledger import limits

TABLE = """
CREATE TABLE actions (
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


def row(raw: bytes) -> list[Any]:
    *fields, args, result = vars(Action.model_validate_json(raw)).values()
    return [*fields, orjson.dumps(args), orjson.dumps(result)]


async def main(broker: str, topic: str, folder: str, count: int) -> None:
    database = clickhouse_connect.get_client(
        interface="chdb", path=folder, settings={"async_insert": 0}
    )
    database.command(TABLE)
    finished = asyncio.Event()
    app = faust.App(
        f"{topic}.stock",
        broker=f"kafka://{broker}",
        web_enabled=False,
        topic_disable_leader=True,
        agent_supervisor=CrashingSupervisor,
        stream_buffer_maxsize=2 * limits.BATCH_EVENTS,
        broker_max_poll_records=limits.BATCH_EVENTS,
        consumer_max_fetch_size=limits.BATCH_BYTES,
        loop=asyncio.get_running_loop(),
    )

    @app.agent(app.topic(topic, value_serializer="raw"))
    async def project(stream: Any) -> None:
        batches: AsyncIterator[list[Any]] = stream.noack_take(10_000, within=1)
        stored = 0
        async for events in batches:
            rows = [row(event.value) for event in events]
            await asyncio.to_thread(database.insert, "actions", rows, list(Action.model_fields))
            for event in events:
                await stream.ack(event)
            stored += len(rows)
            print(time.time(), stored, flush=True)
            if stored >= count:
                finished.set()

    await app.start()
    await finished.wait()
    assert database.command("SELECT uniqExact(action_id) FROM actions") == count
    await app.stop()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4])))
