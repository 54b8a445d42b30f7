"""A stock Faust agent that validates with pydantic and inserts in batches.

It is set up not to lose events: raw bytes, and acknowledgement after the insert.
Usage: BROKER TOPIC FOLDER COUNT. It prints how many it has stored, and in the end its tally.
"""

import asyncio
import gc
import sys
from typing import Any

import faust
from mode import CrashingSupervisor

from amends.ledger import limits
from benchmarks.peers import plain_table
from benchmarks.workload import TALLY


async def main(broker: str, topic: str, folder: str, count: int) -> None:
    database, finished = plain_table.create(folder), asyncio.Event()
    app = faust.App(
        f"{topic}.{folder.rpartition('/')[2]}",
        broker=f"kafka://{broker}",
        datadir=f"{folder}/faust",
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
        stored = 0
        async for events in stream.noack_take(10_000, within=1):
            values = [event.value for event in events]
            await asyncio.to_thread(plain_table.validate_and_insert, database, values)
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
    gc.set_threshold(100_000)  # As amends has it.
    asyncio.run(main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4])))
