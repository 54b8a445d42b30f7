import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.processes import eventually
from support.samples import update


@pytest.fixture
def token(served):
    return served.server.token(uuid.uuid4().hex, "agent", served.tenant)


@pytest.fixture
def hold(served, token):
    """Return a function that asks for a hold, and returns the status and the reason or outcome."""

    def ask(name, amount=None, tool="pay", **fields):
        own = {"action_id": name, "tool": tool, "tenant_id": served.tenant}
        money = {} if amount is None else {"amount": amount, "currency": "USD"}
        answer = served.server.ask("/v1/holds", own | money | fields, token=token)
        return answer.status, answer.json().get("reason") or answer.json().get("outcome")

    return ask


def statuses(served):
    rows = served.server.actions(f"tenant_id={served.tenant}")
    return {name: row["status"] for name, row in rows.items()}


def tell(served, event):
    assert served.server.ask("/v1/events", event | {"tenant_id": served.tenant}).json()["accepted"]


GRANTED, OVER = (201, "granted"), (409, "over_limit")


def test_a_hold_is_recorded_as_held_a_repeat_takes_no_more_and_a_refusal_is_not_recorded(
    served, hold
):
    served.limit(amount="100")

    answers = [hold("a", 60), hold("a", "60.00"), hold("b", 41), hold("c", 40, status="committed")]

    assert answers == [GRANTED, GRANTED, OVER, GRANTED]
    assert (statuses(served), served.used()) == ({"a": "held", "c": "held"}, 100)


def test_the_same_id_with_another_amount_or_other_arguments_is_refused(served, hold):
    served.limit(amount="100")
    hold("a", 10)

    answers = {hold("a", 90), hold("a", 1), hold("a", 10, args={"to": "eve"})}

    assert (answers, served.used()) == ({(409, "conflict")}, 10)


@pytest.mark.parametrize("status", ["failed", "lapsed"])
def test_a_hold_that_is_released_twice_frees_its_budget_once_and_at_once(served, hold, status):
    served.limit(amount="100")
    assert [hold("a", 60), hold("b", 40)] == [GRANTED, GRANTED]

    for _ in range(2):
        tell(served, update("a", status=status))

    assert [hold("c", 60), hold("d", 1), hold("a", 60)[0]] == [GRANTED, OVER, 409]


def test_a_bad_amount_or_currency_is_over_a_money_limit(served, hold):
    served.limit(amount="100")
    amounts = [-1, None, "ten", "", "NaN", "1e400", True, [1], {"value": 1}]

    answers = [hold(f"a{n}", amount) for n, amount in enumerate(amounts)]
    answers += [hold("b", 1, currency=currency) for currency in ("EUR", None)]

    assert (answers, served.used()) == ([OVER] * len(answers), 0)


@pytest.mark.parametrize(
    "body",
    [b"", b"\xff", b"[]", b'{"tool": "pay"}', b'{"type": "undo.requested", "action_id": "a"}'],
)
def test_a_body_that_is_no_action_is_a_bad_request(served, body):
    answer = served.server.ask("/v1/holds", body)

    assert (answer.status, "cannot be read" in answer.json()["error"]) == (400, True)


def test_clients_that_race_fill_a_limit_exactly(served, hold):
    served.limit(count=25)

    with ThreadPoolExecutor(8) as pool:
        answers = dict(enumerate(pool.map(hold, map(str, range(40)))))

    granted = {str(n) for n, answer in answers.items() if answer == GRANTED}
    assert (len(granted), set(answers.values())) == (25, {GRANTED, OVER})
    assert set(statuses(served)) == granted


def test_a_hold_meets_freezes_and_the_need_for_approval_and_a_read_meets_neither(served, hold):
    assert hold("a", tool="sign") == (409, "needs_approval")

    served.freeze()

    assert [hold("b", tool="reserve"), hold("c", tool="search")] == [(409, "frozen"), GRANTED]


def test_a_hold_needs_a_token_that_may_send_for_its_tenant(served, hold):
    body = {"action_id": "a", "tool": "reserve", "tenant_id": served.tenant}
    viewer = served.server.token(uuid.uuid4().hex, "viewer")

    assert [served.server.ask("/v1/holds", body, token=t).status for t in (None, viewer)] == [
        401,
        403,
    ]
    assert [hold("a", tenant_id=tenant)[0] for tenant in ("other", "", None)] == [403, 201, 201]


@pytest.mark.parametrize("path", ["/v1/freezes", "/v1/gate"])
def test_a_token_sees_the_controls_of_its_own_tenants_and_those_for_all(served, token, path):
    own, other, tool = served.tenant, uuid.uuid4().hex, uuid.uuid4().hex
    served.limit(count=1, tenant_id=other)
    served.freeze(tenant_id=other)
    served.freeze(tenant_id=None, tool=tool)
    served.freeze(by="ben", note=f"asked by {own}")

    def fetched(**token):
        return served.server.ask(path, **token).data.decode()

    eventually(lambda: f"asked by {own}" in fetched(token=token))
    assert (tool in fetched(token=token), other in fetched(token=token)) == (True, False)
    assert other in fetched()
    assert served.server.ask(path, token=None).status == 401


def test_an_agent_behind_a_server_obeys_its_catalog_with_none_of_its_own(served, tmp_path):
    (empty := tmp_path / "empty.toml").touch()
    served.limit(amount="100", tool="pay")
    agent = served.agent({"AMENDS_CATALOG": str(empty)})

    answers = [agent.tries("sign"), agent.pays(60), agent.pays(60), agent.pays("ten")]

    assert answers == ["needs_approval", "ran", "over_limit", "over_limit"]


def test_a_running_agent_behind_a_server_obeys_a_freeze(served):
    agent = served.agent()
    agent.do("reserve")

    served.freeze(by="ben", note="wrong hour")

    eventually(lambda: agent.tries("reserve") == "frozen")
    assert "wrong hour" in str(agent.blocked("reserve"))


def test_an_agent_behind_a_server_runs_an_approved_write_once(served):
    asked = served.agent().blocked("wire", amount=5, iban="DE-1").action_id

    served.judge("approve", asked)
    served.hang_up()  # Give the embedded database back to the server.

    agent = served.agent()
    assert agent.tries("wire", amount=5, iban="DE-2") == "needs_approval"
    assert agent.do("wire", amount=5, iban="DE-1") == asked
    assert agent.tries("wire", amount=5, iban="DE-1") == "needs_approval"


def test_a_hold_that_is_repeated_just_after_its_failure_is_not_granted(served):
    served.limit(count=1)
    own = {"action_id": "a", "tenant_id": served.tenant}
    assert served.server.ask("/v1/holds", own | {"tool": "reserve"}).status == 201

    served.server.ask("/v1/events", own | {"type": "action.updated", "status": "failed"})

    assert served.server.ask("/v1/holds", own | {"tool": "reserve"}).json()["reason"] == "ended"


def test_either_catalog_can_ask_for_approval_and_the_servers_spares_reads(served, tmp_path):
    (own := tmp_path / "own.toml").write_text("[tools.reserve]\nclass = 2\napproval = true\n")
    assert served.agent({"AMENDS_CATALOG": str(own)}).tries("reserve") == "needs_approval"

    served.freeze()
    agent = served.agent({"AMENDS_CATALOG": str(own)})
    assert (agent.tries("search"), agent.tries("book")) == ("ran", "frozen")
