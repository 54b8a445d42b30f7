"""Writes that need a person's approval."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import chain
from threading import Barrier
from types import SimpleNamespace

import pytest

from amends import Blocked, Failed
from amends.domain.offsets import Topic

WIRE = {"amount": 60, "iban": "DE-first"}


@pytest.fixture(scope="module")
def permissions(module_site):
    """Tenants in which `sign(deed=1)` and a `WIRE`, both asked for in call c1, are approved.

    A verdict takes about as long for many actions as for one, so the tenants are made in batches.
    """

    def ask(agent, tenant):
        with agent.sdk.call("c1", tenant_id=tenant, step=1):
            return agent.blocked("sign", deed=1).action_id, agent.blocked("wire", **WIRE).action_id

    def make():
        while True:
            agent = module_site.agent()
            asked = {(tenant := uuid.uuid4().hex): ask(agent, tenant) for _ in range(16)}
            module_site.judge("approve", *chain(*asked.values()))
            yield from asked.items()

    return make()


@pytest.fixture
def approved(shared, permissions):
    """Move the test into a tenant from `permissions`, and return the approved ids."""
    shared.tenant, (sign, wire) = next(permissions)
    return SimpleNamespace(sign=sign, wire=wire)


@pytest.fixture
def agent(shared, approved):
    return shared.agent()


@pytest.mark.parametrize("tool", ["sign", "wire"])
def test_class_five_and_a_tool_marked_for_approval_do_not_run(site, tool):
    agent = site.agent()

    assert (agent.tries(tool, amount=1), agent.ran) == ("needs_approval", [])


@pytest.mark.parametrize(("tool", "class_"), [("reserve", 5), ("mystery", "5"), ("sign", 1)])
def test_the_higher_of_the_catalogs_class_and_the_actions_own_counts(site, tool, class_):
    sdk = site.agent().sdk

    with pytest.raises(Blocked) as caught, sdk.action(tool, {}, **{"class": class_}):
        pytest.fail("it ran")
    assert caught.value.reason == "needs_approval"


@pytest.mark.parametrize("required", [True, False])
def test_require_undo_stops_the_writes_that_have_no_compensator(site, required):
    site.catalog.write_text(
        f"{site.catalog.read_text()}\n[gate]\nrequire_undo = {str(required).lower()}"
    )
    agent = site.agent()

    without = {agent.tries(tool) for tool in ("print_ticket", "sms", "mystery")}

    assert without == {"needs_approval" if required else "ran"}
    assert [agent.tries("reserve"), agent.tries("search")] == ["ran", "ran"]


def test_a_blocked_write_waits_in_the_queue_once_and_never_runs_if_it_is_rejected(shared):
    agent = shared.agent()

    def try_in(call):
        with agent.sdk.call(call) if call else nullcontext():
            return agent.blocked("sign", deed=1)

    [asked] = {try_in(call).action_id for call in ("c1", "c1", "c2", None)}
    assert {n: item["reason"] for n, item in shared.queue().items()} == {asked: "approve_to_run"}
    assert (try_in("c3").action_id, list(shared.actions())) == (asked, [asked])

    assert shared.judge("reject", asked)["states"] == {"cancelled": 1}

    assert {try_in(call).reason for call in ("c1", "c2", None)} == {"needs_approval"}


@pytest.mark.parametrize("call", ["c1", "c2", None])
def test_an_approved_write_runs_once_under_the_approved_id(shared, agent, approved, call):
    with agent.sdk.call(call) if call else nullcontext():
        assert agent.do("sign", deed=1) == approved.sign
        rows = shared.actions()
        assert agent.tries("sign", deed=1) == "needs_approval"

    assert set(rows) == {approved.sign, approved.wire}
    assert (rows[approved.sign]["status"], rows[approved.sign]["undo_state"]) == (
        "committed",
        "none",
    )


@pytest.mark.parametrize("call", ["c1", "c2"])
def test_a_replay_neither_runs_an_approved_write_again_nor_puts_it_to_a_person_again(
    shared, agent, call
):
    for answer in ("ran", "needs_approval"):
        with agent.sdk.call(call, step=1):
            assert agent.tries("sign", deed=1) == answer

    assert shared.queue() == {}


def test_an_approval_is_for_those_arguments_that_tool_that_agent_and_that_tenant(
    shared, agent, approved
):
    others = [
        agent.tries("sign", deed=2),
        agent.tries("sign", deed="1"),
        agent.tries("sign", deed=1, witness=None),
        agent.tries("wire", deed=1),
        shared.agent(agent_id="till").tries("sign", deed=1),
        shared.agent(tenant_id=f"not-{shared.tenant}").tries("sign", deed=1),
    ]

    assert set(others) == {"needs_approval"}
    assert agent.do("sign", deed=1) == approved.sign


def test_an_approval_is_for_the_redacted_arguments_too_which_stay_out_of_the_log(
    shared, agent, approved
):
    assert agent.tries("wire", amount=60, iban="DE-second") == "needs_approval"
    assert agent.do("wire", **WIRE) == approved.wire
    assert b"DE-" not in b"".join(shared.logged(Topic.HOLDS) + shared.logged(Topic.ACTIONS))


def test_the_order_of_the_arguments_does_not_matter_to_an_approval(agent, approved):
    assert agent.do("wire", **dict(reversed(WIRE.items()))) == approved.wire


def test_of_callers_that_race_for_one_permission_one_runs(shared, approved):
    agents, start = [shared.agent() for _ in range(4)], Barrier(4)

    def race(agent):
        agent.do("reserve")  # Connect before the race starts.
        start.wait()
        return agent.tries("sign", deed=1)

    with ThreadPoolExecutor(4) as pool:
        answers = sorted(pool.map(race, agents))

    assert answers == ["needs_approval"] * 3 + ["ran"]


def test_an_undo_takes_an_approval_back_and_calls_no_compensator(shared, agent, approved):
    assert shared.undo(approved.wire)["states"] == {"cancelled": 1}

    assert agent.tries("wire", **WIRE) == "needs_approval"
    assert approved.wire not in shared.provider.called


def test_a_call_can_withdraw_what_it_has_asked_for(shared):
    agent = shared.agent()

    with agent.sdk.call("c1") as call:
        asked = agent.blocked("sign", deed=1).action_id
        call.undo(last=1)
    shared.run(shared.driver.work())

    assert shared.actions()[asked]["undo_state"] == "cancelled"


def test_an_approved_write_that_raised_or_is_running_is_never_called_cancelled(
    shared, agent, approved
):
    with pytest.raises(TimeoutError):
        agent.do("sign", deed=1, raises=TimeoutError())

    with agent.sdk.action("wire", WIRE):
        states = shared.undo(approved.sign, approved.wire)["states"]

    assert sum(states.get(state, 0) for state in ("requested", "review", "unknown")) == 2
    assert agent.tries("sign", deed=1) == "needs_approval"


def test_an_approved_write_that_failed_has_used_its_approval(shared, agent, approved):
    with pytest.raises(Failed):
        agent.do("sign", deed=1, raises=Failed("the notary is out"))

    assert shared.actions()[approved.sign]["status"] == "failed"
    assert agent.tries("sign", deed=1) == "needs_approval"


def test_a_freeze_stops_an_approved_write_and_leaves_it_its_approval(shared, approved):
    shared.freeze(tool="sign")
    assert shared.agent().tries("sign", deed=1) == "frozen"

    shared.unfreeze(tool="sign")
    assert shared.agent().do("sign", deed=1) == approved.sign


def test_an_approved_write_uses_budget_when_it_runs_and_waits_if_there_is_none(shared, approved):
    shared.limit(amount="100")
    agent = shared.agent()

    assert [agent.pays(50), agent.tries("wire", **WIRE)] == ["ran", "over_limit"]
    shared.limit(amount="110")
    assert (agent.do("wire", **WIRE), shared.used()) == (approved.wire, 110)
