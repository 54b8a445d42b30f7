"""A real Apache Kafka broker on loopback. `make broker` runs one until Ctrl-C."""

import base64
import hashlib
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from support.certificates import Certificates
from support.processes import eventually, free_port, listening

POM = Path(__file__).with_name("pom.xml")
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
USER, PASSWORD = "amends", "broker-door-password"
# USER may do anything. These log in with PLAIN and the same password, and start with no right.
LIMITED_USERS = ("ledger", "agent", "sdk")
# The optimising compiler and the bytecode verifier cost more than they give in a test run.
SHORT_LIVED = (
    "-XX:TieredStopAtLevel=1",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
    "-XX:-UsePerfData",
)
SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")
# SSL demands a client certificate. SASL_PLAINTEXT lacks SCRAM-SHA-256, so that one can be refused.
SETTINGS = """
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller}
controller.listener.names=CONTROLLER
listeners={listeners},CONTROLLER://127.0.0.1:{controller}
listener.security.protocol.map=CONTROLLER:PLAINTEXT,{protocols}
ssl.keystore.type=PEM
ssl.keystore.location={certificates.server}
ssl.truststore.type=PEM
ssl.truststore.location={certificates.ca}
listener.name.ssl.ssl.client.auth=required
listener.name.sasl_ssl.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.sasl_ssl.plain.sasl.jaas.config={plain}
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config={scram}
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={scram}
listener.name.sasl_plaintext.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
listener.name.sasl_plaintext.plain.sasl.jaas.config={plain}
listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config={scram}
ssl.principal.mapping.rules=RULE:^.*$/{user}/
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:{user}
log.dirs={folder}/data
log.cleaner.backoff.ms=500
log.cleaner.dedupe.buffer.size=2097152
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
    with FileLock(cache / "lock"):
        if not folder.exists():
            require("mvn")
            draft = folder.with_suffix(".draft")
            fetch = ["mvn", "-B", "-q", "-f", POM, COPY_JARS, f"-DoutputDirectory={draft}"]
            subprocess.run(fetch, check=True)
            draft.rename(folder)
    return folder


class Broker:
    def __init__(self, folder, port, java_options):
        require("java")
        self.folder, self.port = Path(folder), port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.addresses = {"PLAINTEXT": self.address} | {
            protocol: f"127.0.0.1:{free_port()}"
            for protocol in ("SSL", "SASL_PLAINTEXT", "SASL_SSL")
        }
        self.log = self.folder / "broker.log"
        self.certificates = Certificates(self.folder / "certificates")
        self._java = ["java", "-Xmx768m", "-XX:+UseSerialGC", *java_options, "-cp", f"{jars()}/*"]
        self._settings = self.folder / "server.properties"
        modules = "org.apache.kafka.common.security"
        logins = " ".join(f'user_{name}="{PASSWORD}"' for name in (USER, *LIMITED_USERS))
        self._settings.write_text(
            SETTINGS.format(
                listeners=",".join(f"{name}://{at}" for name, at in self.addresses.items()),
                protocols=",".join(f"{name}:{name}" for name in self.addresses),
                controller=free_port(),
                folder=self.folder,
                certificates=self.certificates,
                user=USER,
                plain=f"{modules}.plain.PlainLoginModule required {logins};",
                scram=f"{modules}.scram.ScramLoginModule required;",
            )
        )
        cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        prepare = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster}"]
        prepare += [f"--add-scram={each}=[name={USER},password={PASSWORD}]" for each in SCRAM]
        subprocess.run(
            [*self._java, *prepare, "-c", self._settings], check=True, capture_output=True
        )

    def environment(self, protocol, user=USER):
        """The settings that get a client in by this protocol."""
        settings = {
            "AMENDS_KAFKA": self.addresses[protocol],
            "AMENDS_KAFKA_SECURITY_PROTOCOL": protocol,
        }
        if "SASL" in protocol:
            settings |= {"AMENDS_KAFKA_USER": user, "AMENDS_KAFKA_PASSWORD": PASSWORD}
        if "SSL" in protocol:
            settings["AMENDS_KAFKA_CA_FILE"] = str(self.certificates.ca)
        if protocol == "SSL":
            settings["AMENDS_KAFKA_CERT_FILE"] = str(self.certificates.client)
            settings["AMENDS_KAFKA_KEY_FILE"] = str(self.certificates.client_key)
        return settings

    def start(self):
        with self.log.open("w") as output:
            command = [*self._java, "kafka.Kafka", self._settings]
            process = subprocess.Popen(command, stdout=output, stderr=output)
        (self.folder / "pid").write_text(str(process.pid))

        def ready():
            assert process.poll() is None, self.log.read_text()[-3000:]
            return "Kafka Server started" in self.log.read_text() and listening(self.port)

        eventually(ready, 180)

    def stop(self):
        _kill_broker_in(self.folder)
        eventually(lambda: not listening(self.port))


def _kill_broker_in(folder):
    """By its saved process id, since another pytest worker may have started it."""
    with suppress(FileNotFoundError, ProcessLookupError):
        os.kill(int((folder / "pid").read_text()), signal.SIGKILL)
        (folder / "pid").unlink()


@contextmanager
def own_broker(port=None, java_options=SHORT_LIVED):
    folder = broker_folder()
    try:
        broker = Broker(folder, port, java_options)
        broker.start()
        yield broker
    finally:
        stop_broker(folder)


def broker_folder():
    return Path(tempfile.mkdtemp(prefix="amends-kafka-"))


def shared_broker(folder):
    """The one broker of a test run. Whichever pytest worker needs it first starts it."""
    saved = folder / "broker.pickle"
    with FileLock(folder / "lock"):
        if not saved.exists():
            _kill_broker_in(folder)  # One whose start timed out.
            broker = Broker(folder, None, SHORT_LIVED)
            broker.start()
            saved.write_bytes(pickle.dumps(broker))
    return pickle.loads(saved.read_bytes())


def stop_broker(folder):
    """Kill the broker that was started in this folder, if any, and delete the folder."""
    _kill_broker_in(folder)
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def any_broker():
    """The address of the broker in AMENDS_TEST_KAFKA, or else of a new one."""
    if address := os.environ.get("AMENDS_TEST_KAFKA"):
        yield address
    else:
        with own_broker(java_options=()) as broker:
            yield broker.address


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), own_broker(int(sys.argv[1]), ()) as running:
        print(
            f"export AMENDS_KAFKA={running.address}   # Ctrl-C stops it and drops its data",
            flush=True,
        )
        signal.pause()
