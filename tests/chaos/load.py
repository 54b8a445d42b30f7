"""The steady load: events through the server, events straight to Kafka, and bulk undos."""

import asyncio
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from chaos.agents import Events
from chaos.fleet import PREFIX

_ACTIONS, _UNDOS = f"{PREFIX}.actions", f"{PREFIX}.undos"
_BATCH_SECONDS = 2
_BULK_SIZE, _BULK_PAUSE_SECONDS = 20, 60


class Load:
    """Each sender repeats a batch until it is acknowledged, and then catches up with its rate."""

    def __init__(self, fleet, rate):
        self._fleet, self._agents = fleet, fleet.agents
        self._size = max(1, round(rate * _BATCH_SECONDS / 2))
        self._over, self._threads = threading.Event(), ThreadPoolExecutor()
        self.bulk_undos = self.bulk_undos_refused = 0

    def __enter__(self):
        jobs = self._through_the_server, lambda: asyncio.run(self._to_kafka()), self._in_bulk
        self._running = [self._threads.submit(job) for job in jobs]
        return self

    def __exit__(self, failure, *_):
        self._over.set()
        self._threads.shutdown(wait=not failure)
        if not failure:
            self.check()

    def check(self):
        """Raise the error of any sender that has failed."""
        for job in self._running:
            if job.done():
                job.result()

    def _batches(self):
        due = time.monotonic()
        while not self._over.wait(max(0, due - time.monotonic())):
            yield self._agents.everyday(self._size)
            due += _BATCH_SECONDS

    def _through_the_server(self):
        for batch in self._batches():
            self._fleet.deliver(batch)

    async def _to_kafka(self):
        """Send each batch to a random partition, as Kafka's own client does with no key."""
        batches = self._batches()
        batch = next(batches, None)
        while batch is not None and not self._fleet.is_closed:
            producer = AIOKafkaProducer(
                bootstrap_servers=self._fleet.cluster.address,
                acks="all",
                request_timeout_ms=10_000,
                metadata_max_age_ms=2000,
            )
            with suppress(KafkaError, TimeoutError):
                await producer.start()
                while batch is not None:
                    await asyncio.wait_for(self._produce(producer, batch), 30)
                    self._agents.acknowledge(batch)
                    batch = await asyncio.to_thread(next, batches, None)
            with suppress(KafkaError, TimeoutError):
                await asyncio.wait_for(producer.stop(), 1)
            await producer.client.close()

    async def _produce(self, producer, batch):
        receipts, number = [], random.choice(list(await producer.partitions_for(_ACTIONS)))
        for line in batch.lines:
            topic, partition = (_UNDOS, 0) if b"undo.requested" in line else (_ACTIONS, number)
            receipts.append(await producer.send(topic, line, partition=partition))
        await asyncio.gather(*receipts)

    def _in_bulk(self):
        while not self._over.is_set():
            version, members, batch = self._agents.bad_version(_BULK_SIZE)
            self._fleet.deliver(batch)
            undo = ["undo", "--prompt-version", version, "--expect", _BULK_SIZE, "--no-wait"]
            command = self._fleet.command.start(*undo, "--max-failures", _BULK_SIZE)
            if command.wait() in (0, 3):
                self._agents.acknowledge(Events(requests=set(members)))
                self.bulk_undos += 1
                self._over.wait(_BULK_PAUSE_SECONDS)
            else:
                assert "Traceback" not in command.output(), command.output()
                self.bulk_undos_refused += 1
                self._over.wait(_BULK_PAUSE_SECONDS / 4)
