"""The least that an undo takes on Kafka: read the request, append a claim, read it back, call.

Its arguments are the broker and the topics' prefix. It notes calls as the compensator does.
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
