"""A destination that is down, slow, or not what it should be."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from amends import Blocked, current
from amends.ledger import limits
from support.processes import eventually, free_port


class Gateway(ThreadingHTTPServer):
    """Stands in for a server behind a proxy. It keeps what it acknowledges."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.most_bytes, self.events = None, limits.BODY_BYTES, []
        self.settings = {"AMENDS_URL": f"http://127.0.0.1:{self.server_port}"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"freezes": []}')

    def do_POST(self):
        body, gateway = self.rfile.read(int(self.headers["Content-Length"])), self.server
        answer = (413, b"") if len(body) > gateway.most_bytes else gateway.answer
        if not answer:
            gateway.events += map(json.loads, body.splitlines())
        status, data = answer or (200, b'{"rejected": []}')
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass


@pytest.fixture
def gateway():
    with Gateway() as gateway:
        threading.Thread(target=gateway.serve_forever, args=(0.02,), daemon=True).start()
        yield gateway
        gateway.shutdown()


@pytest.fixture
def spooled(tmp_path):
    def read():
        files = sorted((tmp_path / "data/spool").glob("*.jsonl"))
        return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]

    return read


@pytest.mark.parametrize(
    "answer",
    [
        (503, b""),
        (429, b""),
        (401, b'{"error": "who?"}'),
        (302, b""),
        (200, b"<html>Sign in</html>"),
        (200, b"[]"),
    ],
)
def test_what_was_not_acknowledged_waits_on_disk_and_follows_unasked(
    open_sdk, gateway, spooled, answer, caplog
):
    gateway.answer = answer
    reserve = open_sdk(gateway.settings).tool(lambda: spooled()[-1]["status"], name="reserve")

    assert [reserve(), reserve()] == ["started", "started"]
    assert caplog.text.count(f"answered {answer[0]}") == 1
    gateway.answer = None

    eventually(lambda: len(gateway.events) == 4)
    assert [event["status"] for event in gateway.events] == ["started", "committed"] * 2


def test_a_later_process_sends_what_a_killed_one_left(agent, open_sdk, nowhere, latest, spooled):
    code = """
        with ledger.call("c1") as call:
            reserve(1), call.undo()
        os.kill(os.getpid(), signal.SIGKILL)
    """
    agent(code, status=-9, **nowhere)
    assert (len(spooled()), latest()) == (3, [])

    assert open_sdk().flush() is True

    assert (spooled(), [event["status"] for event in latest()]) == ([], ["committed"])


def test_flush_says_when_events_have_only_reached_the_spool(open_sdk, gateway, spooled, tmp_path):
    gateway.answer = (503, b"")
    sdk = open_sdk(gateway.settings)
    sdk.record(tool="search")

    assert (sdk.flush(), len(spooled())) == (False, 1)
    assert {path.stat().st_mode & 0o077 for path in (tmp_path / "data").rglob("*")} == {0}
    gateway.answer = None
    assert (sdk.flush(), len(gateway.events)) == (True, 1)


def test_block_stops_writes_but_no_read_and_leaves_no_trace_of_them(open_sdk, gateway):
    sdk, ran = open_sdk(gateway.settings, on_unavailable="block"), []
    reserve = sdk.tool(lambda: ran.append(current().action_id), name="reserve")

    with sdk.call("c1") as call:
        gateway.answer = (429, b"")
        with pytest.raises(Blocked, match="reserve was not run") as blocked:
            reserve()
        assert (blocked.value.reason, ran, call.undo(last=1)) == ("unavailable", [], [])
        assert sdk.tool(lambda: "found", name="search")() == "found"
        gateway.answer = None
        reserve()
    sdk.flush()

    assert sorted((e["tool"], e["status"]) for e in gateway.events) == [
        ("reserve", "committed"),
        ("reserve", "started"),
        ("search", "committed"),
    ]
    sdk.call("c1").run(reserve)
    assert ran[0] == ran[1]  # A replay that nothing blocks has the same id.


def test_a_blocked_write_that_may_have_been_heard_of_is_reported_as_failed(open_sdk, gateway):
    gateway.answer = (503, b"")
    sdk = open_sdk(gateway.settings, on_unavailable="block")
    with pytest.raises(Blocked):
        sdk.tool(lambda: None, name="reserve")()
    gateway.answer = None

    assert (sdk.flush(), [event["status"] for event in gateway.events]) == (True, ["failed"])


def test_block_stops_a_write_whose_report_the_server_rejects(open_sdk, gateway):
    gateway.answer = (200, b'{"rejected": [{"index": 0, "reason": "tenant_id: not yours"}]}')

    with pytest.raises(Blocked, match="tenant_id: not yours"):
        open_sdk(gateway.settings, on_unavailable="block").tool(lambda: None, name="reserve")()


def test_a_file_of_the_spool_that_cannot_be_read_holds_up_no_other(
    open_sdk, gateway, tmp_path, caplog
):
    (tmp_path / "data/spool/0.jsonl").mkdir(parents=True)
    (tmp_path / "data/spool/1.jsonl").write_text('{"action_id": "left"}\n')

    assert (open_sdk(gateway.settings).flush(), gateway.events) == (True, [{"action_id": "left"}])
    assert "0.jsonl is passed over" in caplog.text


def test_block_does_not_cost_a_write_that_has_run_its_result(open_sdk, gateway, spooled):
    def reserve():
        gateway.answer = (503, b"")
        return "done"

    assert open_sdk(gateway.settings, on_unavailable="block").tool(reserve)() == "done"
    assert [event["result"] for event in spooled()] == ["done"]


@pytest.mark.parametrize("setting", ["AMENDS_URL", "AMENDS_KAFKA"])
@pytest.mark.parametrize("hangs", [False, True])
def test_a_destination_that_refuses_or_never_answers_lets_the_tool_run(
    open_sdk, spooled, monkeypatch, setting, hangs
):
    monkeypatch.setattr(limits, "SDK_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1] if hangs else free_port()}"
        sdk = open_sdk({setting: f"http://{address}" if setting == "AMENDS_URL" else address})

        assert sdk.tool(lambda: len(spooled()), name="reserve")() == 1


def test_a_proxy_that_takes_small_bodies_gets_smaller_ones(open_sdk, gateway):
    gateway.most_bytes = 2000
    sdk = open_sdk(gateway.settings)
    for n in range(100):
        sdk.record(action_id=n, tool="search")

    assert sdk.flush() is True
    assert [event["action_id"] for event in gateway.events] == [str(n) for n in range(100)]


@pytest.mark.parametrize("trouble", ["no folder", "full"])
def test_without_a_spool_the_tool_runs_and_its_events_wait_in_memory(
    open_sdk, gateway, catalog_file, monkeypatch, caplog, trouble
):
    more = {"AMENDS_SPOOL": str(catalog_file / "spool")} if trouble == "no folder" else {}
    monkeypatch.setattr(limits, "SPOOL_BYTES", 0)
    gateway.answer = (503, b"")
    sdk = open_sdk(gateway.settings | more)

    assert sdk.tool(lambda: "done", name="reserve")() == "done"
    assert "wait in memory" in caplog.text
    gateway.answer = None
    assert (sdk.flush(), len(gateway.events)) == (True, 2)
