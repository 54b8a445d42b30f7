"""How the gate treats a replayed step, a token's tenant and a missing catalog."""

import uuid
from contextlib import suppress

import pytest

from amends import Blocked, Failed
from amends.domain.errors import NotStored
from amends.sdk.delivery.server_destination import ServerDestination
from support.processes import eventually


def pay(site, takes_key=False, raises=None, **agent):
    """Run the same step in a new agent, and return "ran", "raised" or the reason for a block."""
    args = {"amount": 20, "currency": "USD"}
    try:
        with site.agent(**agent).sdk.action("pay", args, step=1, call_id="c1") as action:
            if takes_key:
                assert action.idempotency_key
            if raises:
                raise raises
    except Blocked as blocked:
        return blocked.reason
    except (Failed, TimeoutError):
        return "raised"
    return "ran"


@pytest.fixture(params=["site", "served"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("first", [None, TimeoutError()])
def test_each_run_of_a_tool_that_takes_no_key_uses_budget(either, first):
    either.limit(amount="50")
    pay(either, raises=first)

    assert [pay(either), pay(either)] == ["ran", "over_limit"]
    assert either.used() == 40


@pytest.mark.parametrize("first", [None, TimeoutError()])
def test_runs_of_a_tool_that_takes_its_key_share_their_budget(either, first):
    either.limit(amount="30")
    pay(either, takes_key=True, raises=first)
    if server := getattr(either, "server", None):  # A busy server would not wait for its ledger.
        server.actions(f"tenant_id={either.tenant}")

    assert [pay(either, takes_key=True) for _ in range(2)] == ["ran", "ran"]
    assert either.used() == 20


def test_a_key_that_one_version_of_a_tool_took_gives_another_no_budget(either):
    either.limit(amount="30")
    pay(either, takes_key=True, tool_version="1")

    assert [pay(either, tool_version="2") for _ in range(3)] == ["over_limit"] * 3


def test_a_count_is_of_runs_and_a_run_that_fails_gives_its_budget_back(site):
    site.limit(count=2)

    assert [pay(site), pay(site, raises=Failed())] == ["ran", "raised"]
    assert [pay(site), pay(site)] == ["ran", "over_limit"]


def test_the_ledger_gives_back_the_budget_of_runs_that_had_one_ref(shared):
    shared.limit(amount="100")
    for _ in range(3):
        args = {"amount": 20, "currency": "USD"}
        with shared.agent().sdk.action("pay", args, step=1, call_id="c1", external_ref="p-1"):
            pass

    assert shared.used() == 60
    assert shared.listed()["used"] == "20.00"


def test_a_key_that_the_provider_may_have_forgotten_shares_no_budget(site):
    catalog = site.catalog.read_text()
    site.catalog.write_text(catalog.replace("[tools.pay]", '[tools.pay]\nkey_lifetime = "0.001s"'))
    site.limit(amount="30")

    assert [pay(site, takes_key=True), pay(site, takes_key=True)] == ["ran", "over_limit"]


class Order:
    pass


@pytest.mark.parametrize("order", [Order(), [{"of": Order()}], "x" * 2**20], ids=["a", "b", "c"])
def test_nobody_is_asked_to_approve_arguments_that_cannot_be_seen(either, order):
    blocked = either.agent().blocked("sign", order=order)

    assert (blocked.reason, blocked.action_id) == ("needs_approval", None)
    assert "nobody can approve it" in str(blocked)


def test_text_that_looks_like_a_placeholder_can_be_approved(site):
    assert site.agent().blocked("sign", tag="<Order>").action_id


def test_an_approval_covers_one_value_of_a_field_with_a_secret_name(shared):
    shared.judge("approve", shared.agent().blocked("sign", card_number="4242").action_id)

    assert shared.agent().tries("sign", card_number="5555") == "needs_approval"
    assert shared.agent().tries("sign", card_number="4242") == "ran"


def test_a_token_for_one_tenant_supplies_it_to_events_holds_and_freezes(served):
    served.limit(count=5, tool="pay")
    served.freeze(tool="book")
    agent = served.agent(tenant_id="default")

    assert [agent.tries("reserve"), agent.pays(1), agent.tries("book")] == ["ran", "ran", "frozen"]
    eventually(lambda: len(served.server.actions(f"tenant_id={served.tenant}")) == 2)
    assert served.used() == 1


def test_an_agent_with_no_catalog_keeps_its_ledgers_approvals_and_redaction(site):
    site.agent().do("reserve")
    bare = site.agent({"AMENDS_CATALOG": ""})
    iban = uuid.uuid4().hex

    bare.sdk.record(tool="wire", class_=0, args={"iban": iban}), bare.sdk.flush()
    with suppress(Blocked):
        bare.do("wire", amount=5, iban=iban)

    assert bare.ran == []
    stored = b"".join(site.logged("actions") + site.logged("holds"))
    assert (stored.count(b'"wire"'), iban.encode() in stored) == (2, False)


def test_a_spool_is_not_sent_with_the_token_of_another_tenant(served, monkeypatch):
    def down(*_):
        raise NotStored("It is down.")

    ours, theirs = served.tenant, uuid.uuid4().hex[:10]
    agent = served.agent(tenant_id="default")
    agent.do("reserve")
    with monkeypatch.context() as outage:
        outage.setattr(ServerDestination, "send", down)
        assert (agent.pays(20), agent.sdk.close()) == ("ran", False)

    served.tenant = theirs
    served.agent(tenant_id="default").sdk.close()
    served.tenant = ours
    served.agent(tenant_id="default").sdk.close()

    assert served.server.actions(f"tenant_id={theirs}") == {}
    assert len(served.server.actions(f"tenant_id={ours}")) == 2


def test_an_error_in_a_later_turn_withdraws_no_request_of_an_earlier_one(site):
    agent = site.agent()
    with agent.sdk.call("c1"):
        agent.blocked("sign", deed=1)

    with pytest.raises(Blocked), agent.sdk.call("c1", undo_on_error=True):
        agent.do("sign", deed=1)

    assert b"undo.requested" not in b"".join(site.logged("actions"))
