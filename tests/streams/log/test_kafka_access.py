"""TLS and SASL, against a real broker."""

import asyncio
import logging

import pytest

from amends.app.settings import Settings
from amends.domain.errors import Unavailable
from amends.domain.offsets import Partition, Span, Topic
from amends.streams.faust.role import FaustRole
from amends.streams.log.kafka.kafka_log import KafkaLog
from amends.streams.log.kafka.topics import Topics
from support import clickhouse_front
from support.broker import PASSWORD
from support.certificates import Certificates
from support.processes import eventually, free_port
from support.samples import event


@pytest.fixture
def connect(broker, prefix):
    """Open the log by a protocol, with some of its AMENDS_KAFKA_* settings changed."""

    def open_(protocol, servers=None, **changes):
        environment = broker.environment(protocol)
        environment["AMENDS_KAFKA"] = servers or environment["AMENDS_KAFKA"]
        environment |= {f"AMENDS_KAFKA_{k.upper()}": str(v) for k, v in changes.items()}
        return KafkaLog.open(Settings.from_environment(environment).kafka_access(), Topics(prefix))

    return open_


async def refusal(opening):
    with pytest.raises(Unavailable) as raised:
        async with opening:
            pass
    [line] = str(raised.value).splitlines()
    assert PASSWORD not in line
    return line


@pytest.mark.parametrize(
    ("protocol", "mechanism"),
    [
        ("SSL", ""),
        ("SASL_SSL", "PLAIN"),
        ("SASL_SSL", "SCRAM-SHA-256"),
        ("SASL_SSL", "SCRAM-SHA-512"),
        ("SASL_PLAINTEXT", "PLAIN"),
        ("SASL_PLAINTEXT", "SCRAM-SHA-512"),
    ],
)
async def test_what_is_appended_is_read_back_and_no_log_line_has_the_password(
    connect, caplog, protocol, mechanism
):
    caplog.set_level(logging.DEBUG)

    async with connect(protocol, sasl_mechanism=mechanism) as log:
        await log.append(Topic.ACTIONS, [b"one"])
        [batch] = [batch async for batch in log.read(Span(Partition(Topic.ACTIONS), 0, 1))]

    assert [record.value for record in batch.records] == [b"one"]
    assert "MetadataRequest" in caplog.text
    assert PASSWORD not in caplog.text + repr(log.access)


async def test_without_a_ca_file_the_systems_authorities_decide(connect, broker, monkeypatch):
    line = await refusal(connect("SASL_SSL", ca_file=""))
    assert ("not trusted" in line, "AMENDS_KAFKA_CA_FILE" in line) == (True, True)

    monkeypatch.setenv("SSL_CERT_FILE", str(broker.certificates.ca))

    async with connect("SASL_SSL", ca_file="") as log:
        assert await log.ends()


async def test_a_certificate_for_another_host_name_is_refused(connect, broker):
    by_name = broker.addresses["SASL_SSL"].replace("127.0.0.1", "localhost")

    assert "not valid for 'localhost'" in await refusal(connect("SASL_SSL", by_name))


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
async def test_a_wrong_password_is_named_even_while_another_server_is_down(
    connect, broker, mechanism
):
    servers = f"127.0.0.1:{free_port()},{broker.addresses['SASL_SSL']}"

    line = await refusal(
        connect("SASL_SSL", servers, sasl_mechanism=mechanism, password=f"{PASSWORD}!")
    )

    assert ("refused the login" in line, "AMENDS_KAFKA_PASSWORD" in line) == (True, True)


async def test_a_mechanism_that_the_broker_lacks_is_named(connect):
    line = await refusal(connect("SASL_PLAINTEXT", sasl_mechanism="SCRAM-SHA-256"))

    assert line.endswith("does not offer this SASL mechanism. Check AMENDS_KAFKA_SASL_MECHANISM.")


async def test_a_client_certificate_that_is_missing_or_a_strangers_is_named(connect, tmp_path):
    stranger = Certificates(tmp_path / "stranger")

    for certificate, key in [("", ""), (stranger.client, stranger.client_key)]:
        line = await refusal(connect("SSL", cert_file=certificate, key_file=key))
        assert "AMENDS_KAFKA_CERT_FILE" in line


@pytest.mark.parametrize(
    ("protocol", "port", "cause"),
    [
        ("PLAINTEXT", "SASL_SSL", "may need TLS or a SASL login"),
        ("PLAINTEXT", "SASL_PLAINTEXT", "may need TLS or a SASL login"),
        ("SASL_PLAINTEXT", "SASL_SSL", "may need TLS."),
        ("SASL_PLAINTEXT", "PLAINTEXT", "takes no SASL login"),
        ("SSL", "SASL_SSL", "or a SASL login"),
        ("SASL_SSL", "SASL_PLAINTEXT", "may be plaintext"),
    ],
)
async def test_the_wrong_protocol_for_a_port_is_named(connect, broker, protocol, port, cause):
    line = await refusal(connect(protocol, broker.addresses[port]))

    assert cause in line
    assert "AMENDS_KAFKA_SECURITY_PROTOCOL" in line


async def test_faust_shows_its_certificate_and_ignores_another_programs_broker_url(
    connect, monkeypatch
):
    monkeypatch.setenv("BROKER_URL", f"kafka://127.0.0.1:{free_port()}")

    async def hand_over(batch):
        raise LookupError(batch.records[0].value.decode())

    async def from_the_start():
        return {}

    async with connect("SSL") as log:
        await log.send(Topic.ACTIONS, [b"arrived"])
        role = FaustRole("reader", log, [Topic.ACTIONS], hand_over, from_the_start)

        with pytest.raises(LookupError, match="arrived"):
            await asyncio.wait_for(role.run(), 90)


def test_workers_undo_over_sasl_ssl_and_https_and_print_no_password(
    amends, broker, front, prefix, provider
):
    amends.env |= broker.environment("SASL_SSL") | {
        "AMENDS_KAFKA_SASL_MECHANISM": "SCRAM-SHA-512",
        "AMENDS_CLICKHOUSE": f"https://127.0.0.1:{front.tls_port}",
        "AMENDS_CLICKHOUSE_USER": clickhouse_front.USER,
        "AMENDS_CLICKHOUSE_PASSWORD": clickhouse_front.PASSWORD,
        "AMENDS_CLICKHOUSE_CA_FILE": str(front.certificates.ca),
        "AMENDS_PREFIX": prefix,
        "AMENDS_LOG_LEVEL": "debug",
    }
    worker = amends.start("worker")
    eventually(lambda: "worker started" in worker.output())
    amends.load(event("a"))
    eventually(lambda: amends.states())

    undone = amends.run("undo", "a", "--expect", 1)
    status = amends.run("status")

    assert provider.undone == {"a": 1}
    printed = worker.output() + undone.stderr + status.stdout + status.stderr
    assert broker.addresses["SASL_SSL"] in status.stdout
    assert "door-password" not in printed
