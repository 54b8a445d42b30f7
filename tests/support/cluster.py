"""Three real Apache Kafka nodes on loopback, each a broker and a KRaft controller."""

import asyncio
import subprocess
import uuid
from contextlib import contextmanager

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError

from support.broker import SHORT_LIVED, jars, require
from support.processes import eventually, free_port, kill

JAVA = ["java", "-Xmx384m", "-XX:+UseSerialGC", *SHORT_LIVED]
SETTINGS = """
process.roles=broker,controller
node.id={node.id}
controller.quorum.voters={voters}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://{node.address},CONTROLLER://{node.controller}
log.dirs={node.folder}/data
log.cleaner.enable=false
log.index.size.max.bytes=1048576
broker.heartbeat.interval.ms=1000
broker.session.timeout.ms=6000
initial.broker.registration.timeout.ms=300000
group.initial.rebalance.delay.ms=0
offsets.topic.num.partitions=3
num.network.threads=2
num.io.threads=4
"""


class Node:
    def __init__(self, number, folder):
        self.id, self.folder = number, folder / f"broker-{number}"
        self.address, self.controller = (f"127.0.0.1:{free_port()}" for _ in range(2))
        self.process = None

    def prepare(self, cluster_id, voters):
        (self.folder / "data").mkdir(parents=True)
        (self.folder / "server.properties").write_text(SETTINGS.format(node=self, voters=voters))
        return self._java(
            "kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}", "--config"
        )

    def start(self):
        self.process = self._java("kafka.Kafka")

    def has_started(self):
        output = (self.folder / "broker.log").read_text()
        assert self.process.poll() is None, output[-3000:]
        return "Kafka Server started" in output

    def kill(self):
        if self.process:
            kill(self.process)

    def _java(self, *arguments):
        command = [*JAVA, "-cp", f"{jars()}/*", *arguments, self.folder / "server.properties"]
        with (self.folder / "broker.log").open("w") as log:
            return subprocess.Popen(command, stdout=log, stderr=log)


class Cluster:
    def __init__(self, folder):
        require("java")
        self.nodes = [Node(number, folder) for number in (1, 2, 3)]
        self.address = ",".join(node.address for node in self.nodes)

    def start(self):
        cluster_id = uuid.uuid4().hex[:21] + "A"  # Sixteen bytes in base64.
        voters = ",".join(f"{node.id}@{node.controller}" for node in self.nodes)
        for formatting in [node.prepare(cluster_id, voters) for node in self.nodes]:
            assert formatting.wait() == 0
        for node in self.nodes:
            node.start()
        self.wait_until_whole()

    def wait_until_whole(self):
        """Wait until every node runs and all replicas are in sync, so any one can be killed."""
        eventually(lambda: all(node.has_started() for node in self.nodes), 300)
        eventually(lambda: all(len(p["isr"]) == len(p["replicas"]) for p in self.partitions()), 300)

    def leader(self, topic):
        number = self.partitions(topic)[0]["leader"]
        return next(node for node in self.nodes if node.id == number)

    def partitions(self, topic=None):
        topics = self.administer(lambda admin: admin.describe_topics())
        return [p for each in topics if topic in (None, each["topic"]) for p in each["partitions"]]

    def administer(self, job):
        """Return the result of `job(admin)`. After a Kafka error, try again with a new client."""

        async def attempt():
            admin = AIOKafkaAdminClient(bootstrap_servers=self.address, request_timeout_ms=5000)
            try:
                await admin.start()
                return [await job(admin)]
            except (KafkaError, TimeoutError):
                await asyncio.sleep(0.5)
            finally:
                await admin.close()

        return eventually(lambda: asyncio.run(attempt()), 300)[0]


@contextmanager
def own_cluster(folder):
    cluster = Cluster(folder)
    try:
        cluster.start()
        yield cluster
    finally:
        for node in cluster.nodes:
            node.kill()
