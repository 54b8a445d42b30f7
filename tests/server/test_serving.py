"""`amends serve` as a process: starting, stopping, being killed, and losing its parts."""

import itertools
import json
import os
import re
import signal
import socket
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest
import urllib3

from amends import Ledger
from amends.app.ingest.receiver import EventReceiver, RequestBody
from amends.domain import bounds
from amends.domain.access import tokens
from amends.domain.errors import Unavailable
from support.certificates import Certificates
from support.clickhouse_front import Front
from support.processes import children, eventually, is_running, kill, listening
from support.samples import event, request
from support.servers import ADMIN, Server


def test_a_killed_server_has_lost_nothing_that_it_acknowledged_and_leaves_no_process(amends):
    server, acknowledged = Server(amends), []

    def send(sender):
        with suppress(urllib3.exceptions.HTTPError):
            for batch in itertools.count():
                names = [f"{sender}-{batch}-{n}" for n in range(20)]
                if server.ask("/v1/events", list(map(event, names))).status == 200:
                    acknowledged.extend(names)

    with ThreadPoolExecutor(4) as pool:
        senders = [pool.submit(send, n) for n in range(4)]
        eventually(lambda: len(acknowledged) > 1000)
        helpers = children(server.process)
        kill(server.process)

    eventually(lambda: helpers and not any(map(is_running, helpers)))
    assert [each.result() for each in senders] == [None] * 4
    assert set(acknowledged) <= set(amends.states())


def test_it_makes_a_token_and_finishes_the_request_in_flight_on_sigterm(amends):
    server = Server(amends, token=None)
    [token] = eventually(lambda: re.findall(r"amends_\S+", server.process.output()))
    body = b'{"action_id": "a", "tool": "sms"}'
    head = f"POST /v1/events HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\n"
    head += f"Content-Length: {len(body)}\r\nExpect: 100-continue\r\n\r\n"

    with socket.create_connection(("127.0.0.1", server.port)) as client:
        client.sendall(head.encode())
        assert client.recv(1000).startswith(b"HTTP/1.1 100")
        server.process.terminate()
        eventually(lambda: not listening(server.port))
        client.sendall(body)
        answer = client.makefile("rb").read()

    assert (answer.endswith(b'{"accepted":1,"rejected":[]}'), server.process.wait(60)) == (True, 0)


def test_with_no_workers_it_takes_events_and_runs_no_compensator(amends, provider):
    server = Server(amends, "--no-workers")

    assert server.ask("/v1/events", [event("a"), request("a")]).json()["accepted"] == 2
    eventually(lambda: server.actions()["a"]["undo_state"] != "none")
    time.sleep(1)  # A worker would have called by now.

    assert (server.actions()["a"]["undo_state"], provider.called) == ("requested", [])


def test_it_outlives_the_process_that_reads_its_bodies(server, tenant):
    one = event("a", tenant_id=tenant)
    assert server.ask("/v1/events", one).status == 200
    [reader] = (
        pid
        for pid in children(server.process)
        if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()
    )

    os.kill(reader, signal.SIGKILL)

    assert [server.ask("/v1/events", one).status for _ in range(2)] == [503, 200]


def test_a_port_in_use_and_a_weak_token_stop_it_with_the_reason(amends):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "already in use" in amends.run("serve", "--port", port, status=1).stderr
        amends.env["AMENDS_TOKEN"] = "secret"
        assert "16 characters" in amends.run("serve", "--port", port, status=2).stderr


def test_it_takes_events_without_its_database_and_none_without_its_log(amends, tmp_path):
    front = Front(tmp_path / "clickhouse")
    front.start()
    try:
        amends.env["AMENDS_CLICKHOUSE"] = front.url
        server = Server(amends)
        token = server.token("desk", "agent")
    finally:
        front.stop()

    assert server.ask("/v1/events", event("a"), token).status == 200
    assert [server.ask(path).status for path in ("/readyz", "/v1/actions")] == [200, 503]

    with closing(sqlite3.connect(tmp_path / ".amends/amends.sqlite")) as log:
        log.execute("ALTER TABLE actions RENAME TO gone")
        refused = server.ask("/v1/events", event("b"))
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        eventually(lambda: server.ask("/readyz").status == 503)
        assert server.ask("/healthz").status == 200
        log.execute("ALTER TABLE gone RENAME TO actions")
    assert server.ask("/v1/events", event("b"), token).status == 200


def test_on_kafka_and_over_tls_it_takes_an_agents_actions_and_undoes_them(
    on_kafka, provider, tmp_path, monkeypatch
):
    certificates = Certificates(tmp_path / "certificates")
    server = Server(on_kafka, "--tls-cert", certificates.server, ca_certs=certificates.ca)
    settings = server.settings | {"AMENDS_DATA": str(tmp_path / "agent")}

    with Ledger(settings=settings) as distrustful:
        distrustful.record(**event("a"))
        assert distrustful.flush() is False
        monkeypatch.setenv("SSL_CERT_FILE", str(certificates.ca))
        assert distrustful.flush() is True
    server.ask("/v1/events", request("a"), server.token("desk", "agent"))

    eventually(lambda: server.actions()["a"]["undo_state"] == "reversed")
    assert (provider.called, ADMIN in server.process.output()) == (["a"], False)
    server.hang_up()
    server.process.terminate()
    assert server.process.wait(60) == 0


async def test_a_reader_that_takes_too_long_is_replaced_and_nothing_is_stored(ledger, monkeypatch):
    def body(name):
        return RequestBody(json.dumps(event(name)).encode(), "application/json", {})

    with closing(EventReceiver(ledger.ledger)) as reception:
        with monkeypatch.context() as patched:
            patched.setattr(bounds, "READ_SECONDS", 0)
            with pytest.raises(Unavailable, match="in time"):
                await reception.receive(tokens.ADMIN, body("late"))
        await reception.receive(tokens.ADMIN, body("next"))

    assert list(await ledger.states()) == ["next"]
