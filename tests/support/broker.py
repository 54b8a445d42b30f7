"""A real Apache Kafka broker on loopback. `make broker` runs one until Ctrl-C."""

import base64
import fcntl
import hashlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

from support.processes import eventually, free_port, kill, listening

POM = Path(__file__).with_name("pom.xml")
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
SETTINGS = """
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}
log.dirs={folder}/data
log.cleaner.enable=false
log.index.size.max.bytes=262144
group.initial.rebalance.delay.ms=0
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
"""


def require(program):
    if not shutil.which(program):
        raise RuntimeError(
            f"The test broker needs `{program}`. Install Java 17 or later and Maven "
            "(apt install default-jre-headless maven, or brew install maven), "
            "or set AMENDS_TEST_KAFKA to a broker's host:port."
        )


def jars():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "amends"
    folder = cache / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            require("mvn")
            draft = folder.with_suffix(".draft")
            fetch = ["mvn", "-B", "-q", "-f", POM, COPY_JARS, f"-DoutputDirectory={draft}"]
            subprocess.run(fetch, check=True)
            draft.rename(folder)
    return folder


class Broker:
    def __init__(self, folder, port=None):
        require("java")
        self.folder, self.port = Path(folder), port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._java = ["java", "-Xmx768m", "-XX:+UseSerialGC", "-cp", f"{jars()}/*"]
        self._settings = self.folder / "server.properties"
        self._settings.write_text(
            SETTINGS.format(port=self.port, controller=free_port(), folder=self.folder)
        )
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        prepare = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster}"]
        subprocess.run(
            [*self._java, *prepare, "-c", self._settings], check=True, capture_output=True
        )

    def start(self):
        log = self.folder / "broker.log"
        with log.open("w") as output:
            command = [*self._java, "kafka.Kafka", self._settings]
            self._process = subprocess.Popen(command, stdout=output, stderr=output)

        def ready():
            assert self._process.poll() is None, log.read_text()[-3000:]
            return "Kafka Server started" in log.read_text() and listening(self.port)

        eventually(ready, 180)

    def stop(self):
        kill(self._process)


@contextmanager
def own_broker(port=None):
    with tempfile.TemporaryDirectory(prefix="amends-kafka-") as folder:
        broker = Broker(folder, port)
        try:
            broker.start()
            yield broker
        finally:
            broker.stop()


@contextmanager
def any_broker():
    """The address of the broker in AMENDS_TEST_KAFKA, or else of a new one."""
    if address := os.environ.get("AMENDS_TEST_KAFKA"):
        yield address
    else:
        with own_broker() as broker:
            yield broker.address


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), own_broker(int(sys.argv[1])) as running:
        print(
            f"export AMENDS_KAFKA={running.address}   # Ctrl-C stops it and drops its data",
            flush=True,
        )
        signal.pause()
