import subprocess
import sys
import threading

import pytest

from amends import Blocked
from amends.domain import bounds
from amends.domain.errors import Unavailable
from amends.domain.offsets import Topic
from amends.sdk.delivery.log_destination import LogDestination
from support.processes import eventually

OWN = {"agent_id": "desk", "tool": "reserve", "prompt_version": "v2", "tenant_id": "default"}


@pytest.fixture
def quick(monkeypatch):
    """Make the SDK fetch the controls ten times as often, and its copy expire ten times as soon."""
    monkeypatch.setattr(bounds, "CONTROLS_POLL_SECONDS", bounds.CONTROLS_POLL_SECONDS / 10)
    monkeypatch.setattr(bounds, "CONTROLS_VALID_SECONDS", bounds.CONTROLS_VALID_SECONDS / 10)


@pytest.fixture
def controls_outage(monkeypatch, quick):
    """While the returned event is set, the SDK can write to the log but not read the controls."""
    is_down, fetch = threading.Event(), LogDestination.fetch_summary

    def fetch_unless_down(self):
        if is_down.is_set():
            raise Unavailable("The controls are out of reach.")
        return fetch(self)

    monkeypatch.setattr(LogDestination, "fetch_summary", fetch_unless_down)
    return is_down


@pytest.mark.parametrize("field", OWN)
def test_a_freeze_stops_the_writes_that_have_its_field_and_no_others(site, field):
    site.freeze(**{field: OWN[field]})
    stopped = site.agent()
    other = site.agent(agent_id="till", prompt_version="v3", tenant_id="acme")

    assert (stopped.tries("reserve"), stopped.ran) == ("frozen", [])
    assert other.tries("book") == "ran"


@pytest.mark.parametrize("field", OWN)
def test_a_combined_freeze_spares_a_write_that_differs_in_one_field(site, field):
    site.freeze(**OWN)
    differing = OWN | {field: "book"}
    tool = differing.pop("tool")

    assert site.agent(**differing).tries(tool) == "ran"
    assert site.agent().tries("reserve") == "frozen"


def test_a_freeze_goes_by_the_calls_tenant_and_version_and_reads_numbers_as_text(site):
    site.freeze(tenant_id="117", prompt_version="412")
    agent = site.agent()

    with agent.sdk.call("c1", tenant_id=117, prompt_version=412):
        assert agent.tries("reserve") == "frozen"
    assert agent.tries("reserve") == "ran"


def test_a_freeze_of_a_version_spares_an_agent_that_gives_none(site):
    site.freeze(prompt_version="v2")

    assert site.agent(prompt_version=None).tries("reserve") == "ran"


def test_a_frozen_write_is_told_who_froze_it_and_why(site):
    [listed] = site.freeze(tool="reserve", by="ben", note="books the wrong hour")

    message = str(site.agent().blocked("reserve"))

    assert (listed["by"], listed["note"]) == ("ben", "books the wrong hour")
    assert all(part in message for part in ("reserve", "ben", "books the wrong hour"))


def test_a_freeze_spares_reads_but_not_a_tool_that_the_catalog_lacks(site):
    site.freeze(agent_id="desk")
    agent = site.agent()

    assert [agent.tries("search"), agent.tries("mystery")] == ["ran", "frozen"]


def test_a_write_cannot_pass_a_freeze_by_calling_itself_a_read(site):
    site.freeze(agent_id="desk")

    with pytest.raises(Blocked), site.agent().sdk.action("reserve", {}, **{"class": 0}):
        pytest.fail("it ran")


def test_a_frozen_async_tool_does_not_run(site):
    site.freeze(tool="reserve")

    @site.agent().sdk.tool
    async def reserve():
        pytest.fail("it ran")

    with pytest.raises(Blocked) as caught:
        site.run(reserve())
    assert caught.value.reason == "frozen"


def test_a_frozen_write_leaves_nothing_in_the_log(site):
    site.freeze(agent_id="desk")
    agent = site.agent()

    assert [agent.tries("reserve"), agent.tries("sign")] == ["frozen", "frozen"]
    agent.sdk.flush()

    assert site.logged(Topic.ACTIONS) + site.logged(Topic.HOLDS) == []


def test_what_has_happened_already_is_recorded_in_spite_of_a_freeze(site):
    site.freeze(agent_id="desk")
    sdk = site.agent().sdk

    sdk.record(action_id="a1", tool="reserve")
    sdk.flush()

    assert len(site.logged(Topic.ACTIONS)) == 1


def test_a_freeze_of_the_executor_does_not_stop_an_agents_own_writes(site):
    site.freeze(executor=True)

    assert site.agent().tries("reserve") == "ran"


def test_one_unfreeze_lifts_a_freeze_that_was_set_twice_and_leaves_the_others(site):
    for fields in ({"tool": "reserve"}, {"tool": "reserve"}, {"tool": "book"}):
        site.freeze(**fields)

    left = site.unfreeze(tool="reserve")

    agent = site.agent()
    assert [each["tool"] for each in left] == ["book"]
    assert [agent.tries("reserve"), agent.tries("book")] == ["ran", "frozen"]


def test_a_control_that_cannot_be_read_hides_no_later_freeze(site):
    site.run(site.gate.log.append(Topic.CONTROLS, [b"\xff", b"", b'{"type": "freeze.set"}']))
    site.freeze(tool="reserve")
    agent = site.agent()

    assert [agent.tries("reserve"), agent.tries("book")] == ["frozen", "ran"]


def test_a_running_agent_obeys_a_freeze_and_then_its_lifting(site, quick):
    agent = site.agent()
    agent.do("reserve")

    site.freeze(agent_id="desk")
    eventually(lambda: agent.tries("reserve") == "frozen")
    site.unfreeze(agent_id="desk")
    eventually(lambda: agent.tries("reserve") == "ran")


def test_an_agent_whose_controls_are_too_old_fetches_them_again_before_it_writes(site, monkeypatch):
    monkeypatch.setattr(bounds, "CONTROLS_POLL_SECONDS", 3600)
    monkeypatch.setattr(bounds, "CONTROLS_VALID_SECONDS", 0)
    agent = site.agent()
    agent.do("reserve")

    site.freeze(agent_id="desk")

    assert agent.tries("reserve") == "frozen"


def test_writes_that_no_limit_matches_make_no_call_to_the_gate(site, monkeypatch):
    monkeypatch.setattr(bounds, "CONTROLS_POLL_SECONDS", 3600)
    monkeypatch.setattr(bounds, "CONTROLS_VALID_SECONDS", 3600)
    calls, fetch = [], LogDestination.fetch_summary
    monkeypatch.setattr(
        LogDestination, "fetch_summary", lambda self: calls.append("hear") or fetch(self)
    )
    monkeypatch.setattr(LogDestination, "request_holds", lambda self, actions: calls.append("ask"))
    site.freeze(tool="sms")
    site.limit(count=1, tool="pay")
    agent = site.agent()

    for _ in range(20):
        agent.do("reserve")

    assert set(calls) == {"hear"}
    assert len(calls) <= 2


def test_in_a_controls_outage_an_agent_that_may_spool_obeys_the_last_that_it_fetched(
    site, controls_outage, caplog
):
    site.freeze(tool="book")
    agent = site.agent()
    agent.do("reserve")

    controls_outage.set()
    eventually(lambda: "cannot read the current freezes" in caplog.text)
    site.freeze(tool="reserve")

    assert [agent.tries("reserve"), agent.tries("book")] == ["ran", "frozen"]
    controls_outage.clear()
    eventually(lambda: agent.tries("reserve") == "frozen")


def test_until_a_controls_outage_ends_an_agent_that_must_block_only_reads(site, controls_outage):
    agent = site.agent(on_unavailable="block")
    agent.do("reserve")

    controls_outage.set()
    eventually(lambda: agent.tries("reserve") == "unavailable")

    assert "out of reach" in str(agent.blocked("reserve"))
    assert agent.tries("search") == "ran"
    controls_outage.clear()
    eventually(lambda: agent.tries("reserve") == "ran")


def test_in_a_controls_outage_an_agent_that_may_spool_still_obeys_a_known_limit(
    site, controls_outage, caplog
):
    site.limit(count=1)
    agent = site.agent()
    agent.do("reserve")

    controls_outage.set()
    eventually(lambda: "cannot read the current freezes" in caplog.text)

    assert agent.tries("reserve") == "over_limit"


@pytest.mark.parametrize("tool", ["sign", "wire", "issue"])
def test_a_write_that_has_to_ask_is_never_spooled(site, dead_url, tool):
    agent = site.agent({"AMENDS_URL": dead_url, "AMENDS_TOKEN": "any"})

    assert [agent.tries(tool), agent.tries("reserve")] == ["unavailable", "ran"]


FORKING = """
import os, signal, sys, time, amends

ledger = amends.Ledger(agent_id="desk")
reserve = ledger.tool(lambda: None, name="reserve")
reserve()
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(90)  # Ends it if it hangs, or never sees the freeze.
reserve()
print("forked", flush=True)
while True:
    try:
        reserve()
    except amends.Blocked as blocked:
        print(blocked.reason)
        break
    time.sleep(0.05)
"""


def test_a_forked_child_obeys_a_freeze_that_is_set_after_the_fork(site, amends):
    command = [sys.executable, "-c", FORKING]
    with subprocess.Popen(command, env=amends.env | site.env, stdout=subprocess.PIPE) as agent:
        assert agent.stdout.readline() == b"forked\n"

        site.freeze(agent_id="desk")

        assert (agent.stdout.read(), agent.wait()) == (b"frozen\n", 0)
