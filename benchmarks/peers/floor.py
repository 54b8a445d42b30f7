"""The floor: fetch, and let ClickHouse parse the bytes into one table. Nothing is validated.

It is used as stock_faust.py is.
"""

import asyncio
import gc
import sys

from aiokafka import AIOKafkaConsumer

from amends.ledger import limits
from benchmarks.peers import plain_table
from benchmarks.workload import TALLY


async def main(broker: str, topic: str, folder: str, count: int) -> None:
    database, stored = plain_table.create(folder), 0
    async with AIOKafkaConsumer(
        topic,
        bootstrap_servers=broker,
        auto_offset_reset="earliest",
        max_partition_fetch_bytes=limits.BATCH_BYTES,
    ) as consumer:
        while stored < count:
            fetched = await consumer.getmany(timeout_ms=1000, max_records=limits.BATCH_EVENTS)
            if values := [record.value for records in fetched.values() for record in records]:
                database.raw_insert("reports", None, b"\n".join(values), fmt="JSONEachRow")
                print(stored := stored + len(values), flush=True)
    print(*database.query(TALLY).first_row)


if __name__ == "__main__":
    gc.set_threshold(100_000)  # As amends has it.
    asyncio.run(main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4])))
