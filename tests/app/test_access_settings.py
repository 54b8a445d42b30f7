"""Settings for TLS and logins that cannot work are refused before anything connects."""

import subprocess
import sys

import pytest
from pydantic import ValidationError

from amends.app.settings import Settings
from amends.domain.errors import Misuse
from support.certificates import Certificates, pkcs8

KAFKA = "KAFKA=127.0.0.1:1"
SSL = f"{KAFKA} KAFKA_SECURITY_PROTOCOL=SSL"
SASL = f"{KAFKA} KAFKA_SECURITY_PROTOCOL=SASL_PLAINTEXT"
LOGIN = "KAFKA_USER=ana KAFKA_PASSWORD=hunter2"


@pytest.fixture
def files(tmp_path, monkeypatch):
    made = Certificates(tmp_path / "files")
    monkeypatch.chdir(made.ca.parent)
    made.ca.with_name("locked.key").write_bytes(pkcs8(made.client_key.read_bytes(), b"open"))


def environment(text):
    return dict(f"AMENDS_{pair}".split("=", 1) for pair in text.split())


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("given", "named"),
    [
        ("KAFKA_SECURITY_PROTOCOL=SSL", "KAFKA_SECURITY_PROTOCOL"),
        (f"{KAFKA} KAFKA_SECURITY_PROTOCOL=TLS", "KAFKA_SECURITY_PROTOCOL"),
        (f"{KAFKA} {LOGIN}", "KAFKA_USER"),
        (f"{SSL} KAFKA_SASL_MECHANISM=PLAIN", "KAFKA_SASL_MECHANISM"),
        (f"{SASL} {LOGIN} KAFKA_SASL_MECHANISM=GSSAPI", "KAFKA_SASL_MECHANISM"),
        (f"{SASL} KAFKA_USER=ana", "KAFKA_PASSWORD"),
        (f"{SASL} KAFKA_PASSWORD=hunter2", "KAFKA_USER"),
        (f"{KAFKA} KAFKA_CA_FILE=ca.pem", "KAFKA_CA_FILE"),
        (f"{SASL} {LOGIN} KAFKA_CERT_FILE=client.pem", "KAFKA_CERT_FILE"),
        (f"{SSL} KAFKA_CA_FILE=missing.pem", "KAFKA_CA_FILE"),
        (f"{SSL} KAFKA_CA_FILE=.", "KAFKA_CA_FILE"),
        (f"{SSL} KAFKA_CA_FILE=client.key", "KAFKA_CA_FILE"),
        (f"{SSL} KAFKA_KEY_FILE=client.key", "KAFKA_KEY_FILE"),
        (f"{SSL} KAFKA_CERT_FILE=client.pem", "KAFKA_KEY_FILE"),
        (f"{SSL} KAFKA_CERT_FILE=client.pem KAFKA_KEY_FILE=hunter2", "KAFKA_KEY_FILE"),
        (f"{SSL} KAFKA_CERT_FILE=client.pem KAFKA_KEY_FILE=server.pem", "KAFKA_KEY_FILE"),
        (f"{SSL} KAFKA_CERT_FILE=client.pem KAFKA_KEY_FILE=locked.key", "KAFKA_KEY_FILE"),
        ("CLICKHOUSE_PASSWORD=hunter2", "CLICKHOUSE_PASSWORD"),
        ("CLICKHOUSE=http://host CLICKHOUSE_CA_FILE=ca.pem", "CLICKHOUSE_CA_FILE"),
        ("CLICKHOUSE=https://host CLICKHOUSE_CA_FILE=missing.pem", "CLICKHOUSE_CA_FILE"),
        ("CLICKHOUSE=https://ana@host CLICKHOUSE_USER=ben", "CLICKHOUSE_USER"),
        ("CLICKHOUSE=https://ana:hunter2@host CLICKHOUSE_PASSWORD=x", "CLICKHOUSE_PASSWORD"),
        ("CLICKHOUSE=https://host?verify=false", "CLICKHOUSE"),
        ("CLICKHOUSE=https://ana:12/hunter2@host", "CLICKHOUSE"),
        ("CLICKHOUSE=https://ana:12#hunter2@host", "CLICKHOUSE"),
    ],
)
def test_a_setting_that_cannot_work_is_named_and_no_password_is(given, named):
    with pytest.raises(Misuse, match=f"^A setting is wrong: AMENDS_{named}: ") as raised:
        Settings.from_environment(environment(given)).kafka_access()

    assert "hunter2" not in str(raised.value)


def test_neither_a_repr_nor_pydantics_own_message_has_a_password():
    given = environment(f"{SASL} {LOGIN} CLICKHOUSE=https://host CLICKHOUSE_PASSWORD=hunter2")

    with pytest.raises(ValidationError) as raised:
        Settings(kafka_password="hunter2")

    assert "hunter2" not in f"{Settings.from_environment(given)!r} {raised.value}"


def test_a_password_in_a_url_is_a_secret_in_both_its_spellings():
    settings = Settings.from_environment(environment("CLICKHOUSE=https://ana:hunter2%40home@host"))

    assert settings.secrets == {"hunter2%40home", "hunter2@home"}


def test_settings_load_no_client_library():
    script = "import sys, amends.app.settings; print(*sys.modules)"

    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert {"aiokafka", "chdb", "clickhouse_connect", "faust"} & set(loaded) == set()
