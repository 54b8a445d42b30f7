"""TLS and passwords for the connection to a ClickHouse server."""

import logging
from urllib.parse import quote

import pytest

from amends.domain.errors import Unavailable
from support.clickhouse_front import PASSWORD, USER

ENCODED = quote(PASSWORD, safe="")


@pytest.mark.parametrize(
    ("login", "settings"),
    [
        (f"{USER}:{ENCODED}@", {}),
        (f"{USER}@", {"clickhouse_password": PASSWORD}),
        ("", {"clickhouse_user": USER, "clickhouse_password": PASSWORD}),
    ],
    ids=["in the URL", "in both", "in settings"],
)
async def test_the_read_only_connection_logs_in_over_tls_and_no_log_line_has_the_password(
    open_driver, front, caplog, login, settings
):
    caplog.set_level(logging.DEBUG)
    url = f"https://{login}127.0.0.1:{front.tls_port}"
    driver = await open_driver(clickhouse=url, clickhouse_ca_file=front.certificates.ca, **settings)
    database = driver.ledger.database

    answer = await database.read_only(
        "SELECT getSetting('readonly')", lambda read: read.result_rows
    )

    assert answer == [(1,)]
    assert str(database) == f"ClickHouse at https://127.0.0.1:{front.tls_port}"
    assert "door-password" not in caplog.text + repr(driver.ledger)


async def test_without_a_ca_file_the_systems_authorities_decide(open_driver, front, monkeypatch):
    url = f"https://{USER}:{ENCODED}@127.0.0.1:{front.tls_port}"
    with pytest.raises(Unavailable, match=r"not trusted .* AMENDS_CLICKHOUSE_CA_FILE"):
        await open_driver(clickhouse=url)

    monkeypatch.setenv("SSL_CERT_FILE", str(front.certificates.ca))

    assert await (await open_driver(clickhouse=url)).states() == {}


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("https://{login}x@127.0.0.1:{tls}", "refused the login.*AMENDS_CLICKHOUSE_PASSWORD"),
        ("https://{login}@localhost:{tls}", "not valid for 'localhost'.*AMENDS_CLICKHOUSE"),
        ("https://{login}@127.0.0.1:{plain}", "may need http://.*AMENDS_CLICKHOUSE"),
        ("http://{login}@127.0.0.1:{tls}", "as a TLS port does.*AMENDS_CLICKHOUSE"),
    ],
)
async def test_a_refused_connection_names_its_cause_and_its_setting(open_driver, front, url, cause):
    url = url.format(login=f"{USER}:{ENCODED}", tls=front.tls_port, plain=front.port)
    ca_file = front.certificates.ca if url.startswith("https") else None

    with pytest.raises(Unavailable, match=cause) as raised:
        await open_driver(clickhouse=url, clickhouse_ca_file=ca_file)

    assert "door-password" not in str(raised.value)
