"""The least work for an undo on Kafka: read the request, append a lease, read it back, and call.

Usage: BROKER PREFIX. It writes its calls to a file, as the compensator in topics.py does.
"""

import asyncio
import json
import os
import sys
import time
from pathlib import Path
from typing import TextIO

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer


async def relay(broker: str, prefix: str, calls: TextIO) -> None:
    requests, leases = f"{prefix}.undos", f"{prefix}.decisions"
    consumer = AIOKafkaConsumer(
        requests, leases, bootstrap_servers=broker, auto_offset_reset="earliest"
    )
    async with consumer, AIOKafkaProducer(bootstrap_servers=broker, acks="all") as producer:
        async for message in consumer:
            if message.topic == requests:
                await producer.send_and_wait(leases, message.value)
            else:
                calls.write(
                    f"{json.loads(message.value)['action_id']} {time.time()} {os.getpid()}\n"
                )


if __name__ == "__main__":
    with Path("calls.txt").open("a", buffering=1) as file:
        asyncio.run(relay(sys.argv[1], sys.argv[2], file))
