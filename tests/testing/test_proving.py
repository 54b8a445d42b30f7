import asyncio
import re
import subprocess
import sys
import threading
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from unittest import SkipTest, mock

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from standardwebhooks import Webhook

import amends
from amends.domain.errors import Misuse
from amends.testing import CASES, NotProven, prove, prove_async
from amends.testing.system_state import Snapshot

SECRET = "whsec_c2lnbnMtdGhlLXRlc3RzLWNhbGxz"


def test_the_manuals_example_passes_as_written(amends):
    page = (Path(__file__).parents[2] / "docs/guides/testing.md").read_text()
    for block in re.findall(r"^```(?:toml|python)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        amends.write(block.splitlines()[0].removeprefix("# "), block)

    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "test_billing.py"],
        cwd=amends.folder,
        env=amends.env,
        capture_output=True,
        text=True,
    )

    assert "8 passed" in done.stdout, done.stdout
    assert [case for case in CASES if f"| `{case}` |" not in page] == []


@pytest.mark.parametrize("case", CASES)
async def test_a_signed_http_compensator_on_the_tests_own_loop_passes(till, case):
    async def handle(request):
        call = Webhook(SECRET).verify(await request.read(), dict(request.headers))
        if request.path == "/inspect":
            return web.json_response(till.inspect(call["action"]))
        if till.mode == "down":
            return web.Response(status=503)
        till.refund(SimpleNamespace(**call))
        return web.Response()

    app = web.Application()
    app.router.add_post("/{name}", handle)
    async with Server(app, host="127.0.0.1") as server:
        entry = {name: f'"{server.make_url(f"/{name}")}"' for name in ("undo", "inspect")}
        await prove_async(till.subject(entry, webhook_secret=SECRET), case)


def test_async_functions_share_one_loop_and_sync_ones_run_on_the_tests_thread_outside_it(till):
    loops, threads = set(), set()

    async def act():
        loops.add(asyncio.get_running_loop())
        return till.charge()

    async def refund(undo):
        loops.add(asyncio.get_running_loop())
        till.pay_back("p1", 2500, undo.key)

    def state():
        threads.add(threading.current_thread())
        return asyncio.run(asyncio.sleep(0, till.charged.get("p1", 0)))

    till.refund = refund
    prove(till.subject(act=act, state=state), "round_trip")

    assert (len(loops), threads) == (1, {threading.current_thread()})


@pytest.mark.parametrize("inspect", ['"till:inspect"', None])
def test_after_a_kill_the_provider_is_called_again_with_the_same_key(till, inspect):
    prove(till.subject({"inspect": inspect}), "kill_in_the_middle")

    first, second = till.calls
    assert first == second


@pytest.mark.parametrize("case", ["kill_in_the_middle", "undo_twice"])
@pytest.mark.parametrize("idempotent", ["false", None])
def test_a_provider_that_takes_no_key_is_called_once(till, case, idempotent):
    till.refund = lambda undo: till.pay_back("p1", 2500, key=None)

    prove(till.subject({"idempotent": idempotent, "inspect": None}), case)

    assert till.calls == [None]


def test_a_patch_that_fail_returns_lasts_for_the_case_and_no_longer(till):
    prove(
        till.subject(fail=lambda event: mock.patch.object(till, "mode", "down")),
        "compensation_failure",
    )

    assert (till.mode, till.charged["p1"]) == ("working", 2500)


def test_a_call_that_hangs_does_not_block_the_test(till):
    async def hang(undo):
        await asyncio.Event().wait()

    till.refund = hang
    with pytest.raises(AssertionError, match=r"no answer in 0\.5 s"):
        prove(till.subject({"timeout": '"1h"', "inspect": None}, timeout=0.5), "round_trip")


def test_the_environments_ledger_is_never_touched(till, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("DATA", "CATALOG", "KAFKA", "CLICKHOUSE"):
        monkeypatch.setenv(f"AMENDS_{name}", str(tmp_path / "real"))

    prove(till.subject(), "round_trip")

    assert [path.name for path in tmp_path.iterdir()] == ["amends.toml"]


@pytest.mark.parametrize(
    ("case", "entry", "changes", "seen"),
    [
        ("undo_after_edit", {}, {"edit": None}, "has no `edit`"),
        ("compensation_failure", {}, {"fail": None}, "has no `fail`"),
        ("success_without_effect", {}, {"swallow": None}, "has no `swallow`"),
        ("window_expiry", {"window": None}, {}, "has no `window`"),
        ("undo_after_edit", {}, {"edit": id}, "as the action left it"),
        ("compensation_failure", {}, {"fail": id}, "in spite of `fail`"),
        ("success_without_effect", {}, {"swallow": id}, "in spite of `swallow`"),
        ("observation", {}, {"state": dict}, "the same after `act`"),
        ("round_trip", {}, {"state": object}, "cannot be compared"),
        ("round_trip", {}, {"act": list}, "`act` returned a list"),
        ("round_trip", {}, {"act": lambda: {"tool": "other"}}, "an action of 'other'"),
        ("observation", {}, {"observe": lambda event: {"type": "seen"}}, "rejected an event"),
        ("round_trip", {"class": "4"}, {}, "needs_approval"),
        ("round_trip", {"undo": None}, {}, "no_compensator"),
    ],
)
def test_a_case_that_cannot_be_set_up_is_not_proven(till, case, entry, changes, seen):
    with pytest.raises(NotProven, match=f"^{case} of charge is not proven.\nSeen: .*{seen}"):
        prove(till.subject(entry, **changes), case)


def test_an_undo_that_is_only_accepted_is_not_proven(till):
    till.refund = lambda undo: amends.Accepted()

    with pytest.raises(NotProven, match="has not finished it"):
        prove(till.subject(), "success_without_effect")


def test_a_failure_that_stops_inspect_proves_nothing_about_the_compensator(till):
    subject = till.subject(fail=lambda event: till.charged.pop("p1"))

    with pytest.raises(NotProven, match="the compensator was never called"):
        prove(subject, "compensation_failure")


async def test_another_open_ledger_is_named_as_the_obstacle(ledger, till):
    with pytest.raises(NotProven, match="one chDB open at a time"):
        await prove_async(till.subject(), "round_trip")


def test_a_waived_case_is_skipped_with_its_reason_and_nothing_is_performed(till):
    with pytest.raises(SkipTest, match="window_expiry of charge is not proven: it never ends"):
        prove(till.subject(waive={"window_expiry": "it never ends"}), "window_expiry")

    assert "p1" not in till.charged


def test_a_wrong_name_is_refused(till):
    with pytest.raises(ValueError, match="'expiry' is not one of the cases"):
        prove(till.subject(waive={"expiry": "it never ends"}), "round_trip")
    with pytest.raises(Misuse, match="has no tool 'refund'"):
        prove(till.subject(tool="refund"), "round_trip")


async def test_an_async_test_is_pointed_to_prove_async(till):
    with pytest.raises(RuntimeError, match="prove_async"):
        prove(till.subject(), "round_trip")


def test_a_digest_compares_by_meaning_and_outlives_changes_to_its_state():
    @dataclass
    class Card:
        limit: object

    state = {"cards": [Card(1.5)], "tags": {"a", "b"}, "notes": []}
    digest = Snapshot.of(state)
    assert digest == Snapshot.of(
        {"notes": (), "tags": {"b", "a"}, "cards": (Card(Decimal("1.50")),)}
    )

    state["cards"][0].limit = 2
    del state["notes"]
    assert Snapshot.of(state).describe_differences(digest) == (
        "state['cards'][0].limit is 2, not 1.5; state['notes'] is absent, not []"
    )
    assert Snapshot.of([1]) != Snapshot.of([True])


def test_amends_does_not_import_the_helpers_and_they_do_not_import_pytest():
    check = (
        "import sys, amends; assert 'amends.testing' not in sys.modules;"
        "import amends.testing; assert 'pytest' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
