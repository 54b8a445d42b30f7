"""A destination that is down, slow, or not what it should be."""

import json
import os
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from amends import AmendsError, Blocked, current
from amends.domain import bounds
from amends.sdk.gate.saved_summaries import SummaryFile
from support.processes import eventually, free_port


class Gateway(ThreadingHTTPServer):
    """A stand-in for a server behind a proxy. It keeps the events that it acknowledges."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.summary_reply = (200, {"freezes": []})
        self.answer, self.most_bytes, self.events = None, bounds.BODY_BYTES, []
        self.settings = {"AMENDS_URL": f"http://127.0.0.1:{self.server_port}"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, summary_reply = self.server.summary_reply
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(summary_reply).encode())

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


def test_a_later_process_sends_what_a_killed_one_left(agent, open_sdk, nowhere, gateway, spooled):
    code = """
        with ledger.call("c1") as call:
            reserve(1), call.undo()
        os.kill(os.getpid(), signal.SIGKILL)
    """
    agent(code, status=-9, **nowhere)
    assert len(spooled()) == 4

    assert open_sdk(nowhere | gateway.settings).flush() is True  # The server has moved.

    assert (spooled(), len(gateway.events)) == ([], 4)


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

    with sdk.call("c1", step=1) as call:
        gateway.answer = (429, b"")
        with pytest.raises(Blocked, match="reserve was not run") as blocked:
            reserve()
        assert (blocked.value.reason, ran) == ("unavailable", [])
        with pytest.raises(AmendsError, match="cannot be looked up"):  # It has no write of its own.
            call.undo(last=1)
        assert sdk.tool(lambda: "found", name="search")() == "found"
        gateway.answer = None
        reserve()
    sdk.flush()

    assert sorted((e["tool"], e["status"]) for e in gateway.events) == [
        ("reserve", "committed"),
        ("reserve", "started"),
        ("search", "committed"),
    ]
    sdk.call("c1", step=1).run(reserve)
    assert ran[0] == ran[1]  # A replay that nothing blocks has the same id.


def test_a_blocked_write_that_may_have_been_stored_is_reported_as_failed(open_sdk, gateway):
    gateway.answer = (503, b"")
    sdk = open_sdk(gateway.settings, on_unavailable="block")
    with pytest.raises(Blocked):
        sdk.tool(lambda: None, name="reserve")()
    gateway.answer = None

    assert (sdk.flush(), [event["status"] for event in gateway.events]) == (True, ["failed"])


@pytest.mark.parametrize("choice", [None, "spool", "block"])
def test_a_write_whose_report_the_server_rejects_does_not_run(open_sdk, gateway, choice):
    gateway.answer = (200, b'{"rejected": [{"index": 0, "reason": "tenant_id: not yours"}]}')

    with pytest.raises(Blocked, match="tenant_id: not yours"):
        open_sdk(gateway.settings, on_unavailable=choice).tool(pytest.fail, name="reserve")()


def test_a_file_of_the_spool_that_cannot_be_read_delays_no_other(
    open_sdk, gateway, tmp_path, caplog
):
    (tmp_path / "data/spool/0.jsonl").mkdir(parents=True)
    (tmp_path / "data/spool/1.jsonl").write_text('{"action_id": "left"}\n')

    assert (open_sdk(gateway.settings).flush(), gateway.events) == (True, [{"action_id": "left"}])
    assert "0.jsonl cannot be read, and is skipped" in caplog.text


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
    monkeypatch.setattr(bounds, "SDK_SECONDS", 0.3)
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
def test_without_a_spool_no_write_runs_and_what_has_happened_waits_in_memory(
    open_sdk, gateway, catalog_file, monkeypatch, caplog, trouble
):
    more = {"AMENDS_SPOOL": str(catalog_file / "spool")} if trouble == "no folder" else {}
    monkeypatch.setattr(bounds, "SPOOL_BYTES", 0)
    gateway.answer = (503, b"")
    sdk = open_sdk(gateway.settings | more)

    with pytest.raises(Blocked, match="spool cannot be written"):
        sdk.tool(pytest.fail, name="reserve")()
    sdk.record(tool="reserve")
    assert "wait in memory" in caplog.text
    gateway.answer = None
    assert sdk.flush() is True
    assert [event["status"] for event in gateway.events] == ["failed", "committed"]


def outcome(sdk, tool, **fields):
    try:
        with sdk.action(tool, **fields):
            return "ran"
    except Blocked as blocked:
        return blocked.reason


def age_saved_controls(folder, seconds):
    [summary_reply] = folder.glob("data/spool/*.notice")
    os.utime(summary_reply, (time.time() - seconds,) * 2)


@pytest.mark.parametrize(
    ("age", "choice", "high_risk"),
    [
        (None, None, "unavailable"),
        (5, None, "ran"),
        (61, None, "unavailable"),
        (-3600, None, "unavailable"),
        (None, "spool", "ran"),
        (61, "spool", "ran"),
    ],
)
def test_in_an_outage_high_risk_writes_run_only_with_recent_controls(
    open_sdk, gateway, tmp_path, age, choice, high_risk
):
    if age:
        with open_sdk(gateway.settings) as earlier:
            outcome(earlier, "reserve")
        age_saved_controls(tmp_path, age)
    gateway.summary_reply, gateway.answer = (503, {}), (503, b"")

    sdk = open_sdk(gateway.settings, on_unavailable=choice)

    assert [outcome(sdk, "reserve"), outcome(sdk, "search")] == ["ran", "ran"]
    assert {outcome(sdk, "unlisted"), outcome(sdk, "reserve", class_=3)} == {high_risk}


def test_an_agent_that_starts_in_an_outage_obeys_what_an_earlier_one_saved(
    open_sdk, gateway, tmp_path
):
    freeze = {"what": "writes", "match": {"tool": "a"}, "at": "2026-11-05T14:00:00Z", "by": "ops"}
    gateway.summary_reply = (200, {"freezes": [freeze], "limited": [{"tool": "b"}]})
    with open_sdk(gateway.settings) as earlier:
        outcome(earlier, "c")
    age_saved_controls(tmp_path, 86_400)
    gateway.summary_reply, gateway.answer = (503, {}), (503, b"")

    sdk = open_sdk(gateway.settings, on_unavailable="spool")

    assert [outcome(sdk, tool) for tool in "abc"] == ["frozen", "unavailable", "ran"]


@pytest.mark.parametrize("choice", [None, "spool"])
def test_a_refused_token_stops_every_write_and_an_outage_does_not_lift_that(
    open_sdk, gateway, choice
):
    for status in (401, 503):
        gateway.summary_reply, gateway.answer = (status, {}), (status, b"")
        with open_sdk(gateway.settings, on_unavailable=choice) as sdk:
            assert [outcome(sdk, "reserve"), outcome(sdk, "search")] == ["unavailable", "ran"]

    gateway.summary_reply, gateway.answer = (200, {"freezes": []}), None
    assert outcome(open_sdk(gateway.settings), "reserve") == "ran"


def test_a_token_that_may_read_and_not_send_stops_writes_though_reads_are_spooled(
    open_sdk, gateway, spooled
):
    gateway.answer = (403, b"")
    sdk = open_sdk(gateway.settings)
    outcome(sdk, "search"), sdk.flush()

    assert outcome(sdk, "reserve") == "unavailable"
    assert [event["tool"] for event in spooled()] == ["search"]


def test_a_write_whose_record_cannot_be_read_does_not_run(sdk, monkeypatch):
    action = sdk.action("reserve", prior_state="x" * 2000)
    monkeypatch.setattr(bounds, "EVENT_BYTES", 1000)

    with pytest.raises(Blocked, match="cannot be read as an event"), action:
        pytest.fail("it ran")


def test_a_spool_waits_for_the_ledger_that_it_was_written_for(open_sdk, gateway, logged, caplog):
    gateway.summary_reply, gateway.answer = (200, {"freezes": [], "ledger_id": "one"}), (503, b"")
    with open_sdk(gateway.settings) as sdk:
        outcome(sdk, "reserve")
    gateway.summary_reply, gateway.answer = (200, {"freezes": [], "ledger_id": "other"}), None

    open_sdk().close(), open_sdk(gateway.settings).close()

    assert (logged(), gateway.events) == ([], [])
    assert "written for another ledger" in caplog.text
    gateway.summary_reply = (200, {"freezes": [], "ledger_id": "one"})
    assert (open_sdk(gateway.settings).close(), len(gateway.events)) == (True, 2)


def test_a_spool_for_a_server_that_never_answered_goes_to_no_other(
    open_sdk, nowhere, gateway, logged, spooled
):
    with open_sdk(nowhere) as sdk:
        outcome(sdk, "reserve")

    open_sdk().close(), open_sdk(gateway.settings | {"AMENDS_TOKEN": "another"}).close()

    assert (logged(), gateway.events, len(spooled())) == ([], [], 2)


@pytest.mark.parametrize(
    "answer", [(200, b'{"rejected": [{"index": 0, "reason": "not yours"}]}'), (413, b"")]
)
def test_a_spool_keeps_what_is_rejected(open_sdk, gateway, tmp_path, spooled, answer):
    gateway.answer = (503, b"")
    sdk = open_sdk(gateway.settings)
    sdk.record(action_id="a", tool="reserve")

    gateway.answer = answer
    sdk.flush()

    [kept] = tmp_path.glob("data/spool/rejected/*.jsonl")
    assert (json.loads(kept.read_bytes())["action_id"], spooled()) == ("a", [])


def test_a_token_that_supplies_a_tenant_sends_nothing_that_another_token_left(open_sdk, gateway):
    gateway.summary_reply, gateway.answer = (503, {}), (503, b"")
    with open_sdk(gateway.settings | {"AMENDS_TOKEN": "first"}) as sdk:
        outcome(sdk, "reserve")
    gateway.summary_reply, gateway.answer = (200, {"freezes": [], "default_tenant": "shop"}), None

    open_sdk(gateway.settings | {"AMENDS_TOKEN": "second"}).close()
    assert gateway.events == []
    open_sdk(gateway.settings | {"AMENDS_TOKEN": "first"}).close()
    assert len(gateway.events) == 2


def test_a_closed_sdk_saves_no_more_controls(open_sdk, gateway, monkeypatch):
    is_saving, saved = threading.Event(), []

    def save_slowly(self, summary):
        is_saving.set()
        time.sleep(0.2)
        saved.append(summary)

    sdk = open_sdk(gateway.settings)
    outcome(sdk, "reserve")
    monkeypatch.setattr(SummaryFile, "save", save_slowly)
    assert is_saving.wait(30)

    sdk.close()

    assert len(saved) == 1
