import asyncio
import logging
import sys
from decimal import Decimal

import pytest

from amends import Undo
from amends.compensators.providers import built_in, provider_errors
from amends.compensators.registry import CompensatorRegistry
from amends.domain.catalog.model import Catalog
from amends.domain.errors import Misuse
from support.provider import LOSE_REPLY, Hang
from support.stand_in import DROP, Crash
from support.stripe_stand_in import KEY, StripeStandIn

TENANTS = """
[stripe.tenants.default]
[stripe.tenants.north]
account = "acct_north"
[stripe.tenants.south]
key_env = "SOUTH_STRIPE"
"""


def undo_of(ref, verb="reverse", key="k1", attempt=1, params=None, **action):
    known = {"action_id": "a1", "tenant_id": "default", "external_ref": ref}
    return Undo(verb, key, attempt, known | action, params or {})


class Compensator:
    def __init__(self, stripe, tenants="", environment=None):
        catalog = Catalog.parse(f'{stripe.table}{tenants}\n[tools.t]\nclass = 3\nundo = "stripe"')
        environment = stripe.environment if environment is None else environment
        self._registry = CompensatorRegistry(catalog, None, [], environment)
        self._loaded = built_in.load("stripe", catalog, environment)
        self.problems = self._loaded.problems

    async def attempt(self, *args, **kwargs):
        [answer] = [each async for each in self._registry.attempt("t", undo_of(*args, **kwargs))]
        return answer

    def follow(self, payment, ref):
        return self._loaded.follow(undo_of(payment), ref)


@pytest.fixture
def stripe():
    stand_in = StripeStandIn()
    yield stand_in
    stand_in.close()


@pytest.fixture
def attempt(stripe):
    return Compensator(stripe).attempt


@pytest.fixture
def follow(stripe):
    return Compensator(stripe).follow


@pytest.mark.parametrize("verb", ["cancel", "reverse", "compensate"])
async def test_an_authorisation_is_cancelled_whatever_the_verb(stripe, attempt, follow, verb):
    payment = stripe.pay(status="requires_capture")
    answer = await attempt(payment, verb)
    assert (answer.kind, answer.outcome, answer.ref) == ("done", "cancelled", payment)
    assert (stripe.status(payment), stripe.refunds) == ("canceled", {})
    assert follow(payment, answer.ref)["outcome"] == "cancelled"


async def test_ariary_that_were_recorded_as_cents_are_not_refunded_at_a_hundredth(stripe, attempt):
    answer = await attempt(stripe.pay(50_000, "mga"), amount=Decimal("500.00"))
    assert (answer.kind, stripe.refunds) == ("failed", {})


async def test_a_cancel_whose_reply_was_lost_is_found_done(stripe, attempt):
    payment = stripe.pay(status="requires_capture")
    stripe.script["cancel"].append(LOSE_REPLY)
    assert (await attempt(payment, "cancel")).kind == "unknown"
    assert (await attempt(payment, "cancel")).outcome == "cancelled"
    assert len(stripe.requests["cancel"]) == 1


@pytest.mark.parametrize(
    ("verb", "kind", "refunded"), [("cancel", "superseded", []), ("reverse", "done", [8410])]
)
@pytest.mark.parametrize("before", ["read_payment", "cancel"])
async def test_a_capture_that_comes_first_is_refunded_only_if_that_was_asked(
    stripe, attempt, before, verb, kind, refunded
):
    payment = stripe.pay(status="requires_capture")
    stripe.script[before].append(lambda: stripe.capture(payment))
    assert (await attempt(payment, verb)).kind == kind
    assert stripe.refunded(payment) == refunded


@pytest.mark.parametrize(
    ("given", "kind"),
    [({"params": {"amount": "10"}}, "failed"), ({"amount": Decimal(10)}, "superseded")],
)
async def test_an_authorisation_is_not_cancelled_for_a_part_of_it(stripe, attempt, given, kind):
    payment = stripe.pay(status="requires_capture")
    assert (await attempt(payment, **given)).kind == kind
    assert stripe.status(payment) == "requires_capture"


async def test_an_authorisation_that_is_partly_captured_goes_to_a_person(stripe, attempt):
    payment = stripe.pay(status="requires_capture")
    stripe.payments[payment]["amount_received"] = 1000
    assert (await attempt(payment, "cancel")).kind == "superseded"
    assert stripe.status(payment) == "requires_capture"


async def test_a_payment_that_is_processing_is_waited_for(stripe, attempt):
    assert (await attempt(stripe.pay(status="processing"))).kind == "waiting"
    assert list(stripe.requests) == ["read_payment"]


@pytest.mark.parametrize("prefix", ["pi_", "ch_"])
async def test_a_capture_is_refunded_by_either_of_its_ids(stripe, attempt, follow, prefix):
    payment = stripe.pay()
    ref = payment.replace("pi_", prefix)
    answer = await attempt(ref)
    assert (answer.kind, answer.outcome, answer.amount) == ("done", "reversed", Decimal("84.10"))
    assert (stripe.refunded(payment), list(stripe.refunds)) == ([8410], [answer.ref])
    expected = {"undone": True, "outcome": "reversed", "ref": answer.ref, "amount": "84.10"}
    assert follow(ref, answer.ref) == expected


async def test_an_earlier_charge_does_not_refund_the_one_that_replaced_it(stripe, attempt):
    payment = stripe.pay()
    stripe.payments[payment]["latest_charge"]["id"] = "ch_later"
    assert (await attempt(payment.replace("pi_", "ch_"))).kind == "superseded"
    assert stripe.refunds == {}


@pytest.mark.parametrize("ref", [None, "", "order_7", "pi_1/cancel", "pi_1_secret_x", "pi_404"])
async def test_a_ref_that_names_no_payment_fails(stripe, attempt, ref):
    stripe.pay()
    assert (await attempt(ref)).kind == "failed"
    assert stripe.refunds == {}


@pytest.mark.parametrize(
    ("currency", "amount", "units"),
    [
        ("usd", "19.99", 1999),
        ("usd", 19.99, 1999),
        ("usd", 20, 2000),
        ("jpy", "500", 500),
        ("mga", "500", 500),
        ("isk", "5", 500),
        ("ugx", "5", 500),
        ("huf", "10.45", 1045),
        ("kwd", "5.12", 5120),
    ],
)
async def test_a_partial_amount_is_in_major_units(stripe, attempt, currency, amount, units):
    payment = stripe.pay(100_000, currency)
    answer = await attempt(payment, params={"amount": amount})
    assert (stripe.refunded(payment), answer.amount) == ([units], Decimal(str(amount)))


BAD_AMOUNTS = [None, "", " ", 0, "-5", True, [], "NaN", "1,50", "$5", "84.11", "1e999", "0.001"]


@pytest.mark.parametrize(
    ("currency", "params"),
    [
        *(("usd", {"amount": amount}) for amount in BAD_AMOUNTS),
        ("usd", {"amount": "10." + "0" * 30 + "1"}),
        ("usd", {"ammount": "5"}),
        ("usd", {"amount": "84.10", "Amount": "5"}),
        ("usd", {"amount": "5", "currency": "eur"}),
        ("usd", {"payment_intent": "pi_other"}),
        ("jpy", {"amount": "5.5"}),
        ("isk", {"amount": "5.5"}),
        ("kwd", {"amount": "5.124"}),
    ],
)
async def test_params_that_are_not_an_exact_amount_move_nothing(stripe, attempt, currency, params):
    captured, held = stripe.pay(8410, currency), stripe.pay(8410, currency, "requires_capture")
    assert (await attempt(captured, params=params)).kind == "failed"
    assert (await attempt(held, params=params)).kind == "failed"
    assert (stripe.refunds, stripe.status(held)) == ({}, "requires_capture")


async def test_params_may_name_the_payment_and_give_a_reason(stripe, attempt):
    payment = stripe.pay()
    await attempt(payment, params={"payment_intent": payment, "reason": "wrong customer"})
    assert stripe.refunded(payment) == [8410]


@pytest.mark.parametrize(
    ("given", "refunded"),
    [
        ({"amount": Decimal(50)}, [5000]),
        ({"amount": Decimal(100), "currency": "USD"}, [8000]),
        ({"amount": Decimal(50), "params": {"amount": "60"}}, []),
        ({"amount": Decimal(50), "currency": "EUR"}, []),
        ({"amount": Decimal(0)}, []),
        ({"amount": Decimal(-50)}, []),
    ],
)
async def test_no_more_is_refunded_than_was_charged_and_captured(stripe, attempt, given, refunded):
    payment = stripe.pay(10_000, status="requires_capture")
    stripe.capture(payment, 8000)
    assert (await attempt(payment, **given)).kind == ("done" if refunded else "failed")
    assert stripe.refunded(payment) == refunded


def partly_captured(stripe, captured, old_api):
    payment = stripe.pay(10_000, status="requires_capture")
    stripe.capture(payment, captured, old_api)
    return payment


@pytest.mark.parametrize("old_api", [True, False])
@pytest.mark.parametrize(
    ("captured", "by_hand"),
    [
        (4000, []),
        (4000, [1000]),
        (4000, [4000]),
        (5000, []),
        (5000, [5000]),  # From here on, a real refund has the amount of the remainder.
        (6000, [4000]),
        (6000, [4000, 2000]),
        (6000, [2000]),
        (6000, []),
    ],
)
async def test_all_that_was_captured_goes_back_and_the_released_remainder_is_no_refund(
    stripe, attempt, follow, old_api, captured, by_hand
):
    payment = partly_captured(stripe, captured, old_api)
    for amount in by_hand:
        stripe.refund_by_hand(payment, amount)

    answer = await attempt(payment, amount=Decimal(100))

    assert (answer.kind, sum(stripe.refunded(payment))) == ("done", captured)
    assert answer.amount * 100 == (captured - sum(by_hand) or captured)
    assert answer.ref not in stripe.remainders
    assert follow(payment, answer.ref)["undone"]
    stripe.fail(next(each for each in stripe.refunds if each not in stripe.remainders))
    assert follow(payment, answer.ref)["failed"]


async def test_an_undo_that_was_closed_on_a_released_remainder_bounces(stripe, follow):
    payment = partly_captured(stripe, 4000, old_api=True)
    assert "never captured" in follow(payment, *stripe.remainders)["failed"]


async def test_a_part_is_refunded_beside_a_remainder_that_cannot_be_that_part(stripe, attempt):
    payment = partly_captured(stripe, 8000, old_api=True)
    assert (await attempt(payment, params={"amount": "10"})).kind == "done"
    assert stripe.refunded(payment) == [1000]


async def test_a_part_of_the_remainders_size_needs_a_person_to_say_what_was_refunded(
    stripe, attempt
):
    payment, part = partly_captured(stripe, 8000, old_api=True), {"amount": "20"}
    assert ((await attempt(payment, params=part)).kind, stripe.refunded(payment)) == (
        "superseded",
        [],
    )
    await attempt(payment, params=part | {"already_refunded": "0"})
    assert stripe.refunded(payment) == [2000]


DESTINATION, FEE = {"transfer_data": {"destination": "acct_north"}}, {"application_fee_amount": 99}


@pytest.mark.parametrize(
    ("tenant", "account", "fields", "asked"),
    [
        ("default", "acct_platform", DESTINATION, {"reverse_transfer"}),
        (
            "default",
            "acct_platform",
            DESTINATION | FEE,
            {"reverse_transfer", "refund_application_fee"},
        ),
        ("north", "acct_north", FEE, {"refund_application_fee"}),
        ("north", "acct_north", {}, set()),
        ("south", "acct_south", FEE, set()),
    ],
)
async def test_a_refund_takes_back_what_connect_passed_on(stripe, tenant, account, fields, asked):
    stripe.connected.add("acct_north")
    stripe.keys["sk_test_south"] = "acct_south"
    environment = stripe.environment | {"SOUTH_STRIPE": "sk_test_south"}
    payment = stripe.pay(account=account)
    stripe.payments[payment] |= fields

    answer = await Compensator(stripe, TENANTS, environment).attempt(payment, tenant_id=tenant)

    [request] = stripe.requests["refund"]
    flags = {name for name, value in request.form.items() if value.lower() == "true"}
    assert (answer.kind, flags) == ("done", asked)


async def test_a_pending_refund_is_accepted_and_undone_once_it_settles(stripe, attempt, follow):
    payment, stripe.new_refunds = stripe.pay(), "pending"
    answer = await attempt(payment)
    assert (answer.kind, follow(payment, answer.ref)) == ("accepted", {})
    stripe.settle(answer.ref)
    assert follow(payment, answer.ref)["undone"]


async def test_a_refund_that_fails_later_is_made_again_only_under_a_new_key(
    stripe, attempt, follow
):
    payment, part = stripe.pay(), {"amount": "20"}
    first = await attempt(payment, params=part)
    stripe.fail(first.ref)
    assert "expired_or_canceled_card" in follow(payment, first.ref)["failed"]

    again = await attempt(payment, params=part)
    assert (again.kind, again.ref, stripe.refunded(payment)) == ("accepted", first.ref, [])
    assert (await attempt(payment, key="k2", params=part)).kind == "done"
    assert stripe.refunded(payment) == [2000]


@pytest.mark.parametrize("fault", [LOSE_REPLY, Crash(took_effect=True)])
@pytest.mark.parametrize("key", ["k1", "k2"])
async def test_a_refund_is_found_on_any_page_after_its_key_is_dropped(stripe, attempt, fault, key):
    payment, given = stripe.pay(), {"params": {"amount": "20"}, "action_id": "a" * 512}
    stripe.script["refund"].append(fault)
    assert (await attempt(payment, **given)).kind == "unknown"
    [ours] = stripe.refunds
    stripe.drop_keys()
    for _ in range(210):
        stripe.refund_by_hand(payment, 1)

    answer = await attempt(payment, key=key, **given)
    assert (answer.kind, answer.ref, sum(stripe.refunded(payment))) == ("done", ours, 2210)


async def test_a_stored_500_stays_not_known_until_the_key_is_dropped(stripe, attempt):
    payment = stripe.pay()
    stripe.script["refund"].append(Crash(took_effect=False))
    assert [(await attempt(payment)).kind for _ in range(2)] == ["unknown", "unknown"]
    stripe.drop_keys()
    assert ((await attempt(payment)).kind, stripe.refunded(payment)) == ("done", [8410])


async def test_a_key_that_was_used_for_another_amount_is_not_known(stripe, attempt):
    payment = stripe.pay()
    stripe.script["refund"].append(Crash(took_effect=False))
    await attempt(payment, params={"amount": "20"})
    assert (await attempt(payment, params={"amount": "30"})).kind == "unknown"
    assert stripe.refunds == {}


async def test_a_stored_400_fails_until_there_is_a_new_key(stripe, attempt):
    payment = stripe.pay()
    stripe.script["refund"].append(lambda: stripe.dispute(payment))
    assert "charged back" in (await attempt(payment)).detail
    stripe.payments[payment]["latest_charge"]["disputed"] = False
    assert ((await attempt(payment)).kind, stripe.refunds) == ("failed", {})
    assert (await attempt(payment, key="k2")).kind == "done"


@pytest.mark.parametrize(("number", "kind"), [(1, "unknown"), (2, "busy")])
async def test_a_key_in_use_is_never_a_certain_failure(stripe, attempt, number, kind):
    stripe.script["refund"].append(409)
    assert ((await attempt(stripe.pay(), attempt=number)).kind, stripe.refunds) == (kind, {})


async def test_a_refund_that_outlasts_the_timeout_is_made_once(stripe, attempt, monkeypatch):
    payment, hang = stripe.pay(), Hang()
    stripe.script["refund"].append(hang)
    with monkeypatch.context() as patch:
        patch.setattr(provider_errors, "TIMEOUT_SECONDS", 1)
        assert (await attempt(payment, params={"amount": "20"})).kind == "unknown"
    assert (await attempt(payment, params={"amount": "20"})).kind == "done"
    hang.release.set()
    assert stripe.refunded(payment) == [2000]


@pytest.mark.parametrize("before", ["read_payment", "refund"])
async def test_a_payment_that_someone_else_refunded_is_done(stripe, attempt, before):
    payment = stripe.pay()
    stripe.script[before].append(lambda: stripe.refund_by_hand(payment))
    answer = await attempt(payment)
    assert (answer.kind, [answer.ref]) == ("done", list(stripe.refunds))


async def test_the_rest_is_refunded_and_bounces_if_the_other_part_fails(stripe, attempt, follow):
    payment = stripe.pay()
    other = stripe.refund_by_hand(payment, 410, "pending")
    answer = await attempt(payment, amount=Decimal("84.10"))
    assert (answer.kind, answer.amount, stripe.refunded(payment)) == ("accepted", 80, [410, 8000])
    assert follow(payment, answer.ref) == {}
    stripe.settle(other)
    assert follow(payment, answer.ref)["undone"]
    stripe.fail(other)
    assert follow(payment, answer.ref)["failed"]
    await attempt(payment, key="k2")
    assert stripe.refunded(payment) == [8000, 410]


async def test_several_refunds_by_others_are_followed_together(stripe, attempt, follow):
    payment = stripe.pay()
    first, _ = stripe.refund_by_hand(payment, 410), stripe.refund_by_hand(payment)
    answer = await attempt(payment)
    assert (answer.kind, follow(payment, answer.ref)["amount"]) == ("done", "84.10")
    stripe.fail(first)
    assert follow(payment, answer.ref)["failed"]


async def test_a_part_is_refunded_beside_another_only_once_a_person_has_seen_it(stripe, attempt):
    payment, part = stripe.pay(), {"amount": "20"}
    stripe.refund_by_hand(payment, 2000)
    assert (await attempt(payment, params=part)).kind == "superseded"
    assert (await attempt(payment, params=part | {"already_refunded": "5"})).kind == "superseded"
    assert (await attempt(payment, params=part | {"already_refunded": "20"})).kind == "done"
    assert stripe.refunded(payment) == [2000, 2000]


async def test_a_disputed_payment_goes_to_a_person(stripe, attempt):
    payment = stripe.pay()
    stripe.dispute(payment)
    answer = await attempt(payment)
    assert (answer.kind, stripe.requests["refund"]) == ("superseded", [])
    assert "disputed" in answer.detail


async def test_following_a_refund_that_is_not_the_payments_cannot_tell(stripe, follow):
    other = stripe.refund_by_hand(stripe.pay())
    with pytest.raises(provider_errors.ProviderOutcomeUnknown):
        follow(stripe.pay(), other)


@pytest.mark.parametrize(
    ("fault", "reading", "writing"),
    [
        (429, "busy", "busy"),
        (503, "busy", "unknown"),
        (500, "failed", "unknown"),
        (408, "failed", "unknown"),
        (DROP, "failed", "unknown"),
        ((307, {"Location": "/v1/refunds"}), "failed", "unknown"),
        (402, "failed", "failed"),
    ],
)
@pytest.mark.parametrize("operation", ["read_payment", "list_refunds", "refund"])
async def test_only_a_write_leaves_doubt(stripe, attempt, operation, fault, reading, writing):
    stripe.script[operation].append(fault)
    assert (await attempt(stripe.pay())).kind == (writing if operation == "refund" else reading)
    assert (stripe.refunds, len(stripe.requests["refund"])) == ({}, operation == "refund")


async def test_a_busy_stripe_says_how_long_to_wait(stripe, attempt):
    stripe.script["refund"].append((429, {"Retry-After": "7"}))
    assert (await attempt(stripe.pay())).retry_after.seconds == 7


async def test_a_refund_that_could_not_connect_certainly_failed(stripe, attempt):
    stripe.script["list_refunds"].append(stripe.close)
    answer = await attempt(stripe.pay())
    assert (answer.kind, answer.detail) == ("failed", "could not connect to Stripe")
    assert stripe.refunds == {}


async def test_many_refunds_at_once_each_reach_their_tenants_account(stripe):
    stripe.connected.add("acct_north")
    stripe.keys["sk_test_south"] = "acct_south"
    compensator = Compensator(
        stripe, TENANTS, stripe.environment | {"SOUTH_STRIPE": "sk_test_south"}
    )
    accounts = [("default", "acct_platform"), ("north", "acct_north"), ("south", "acct_south")]
    payments = {stripe.pay(account=account): tenant for tenant, account in accounts * 43}
    answers = await asyncio.gather(
        *(compensator.attempt(ref, key=ref, tenant_id=tenant) for ref, tenant in payments.items())
    )
    assert [answer.detail for answer in answers if answer.kind != "done"] == []
    assert [stripe.refunds[answer.ref]["payment_intent"] for answer in answers] == list(payments)


@pytest.mark.parametrize(("tenant", "named"), [("east", "'east'"), ("south", "SOUTH_STRIPE")])
async def test_a_tenant_never_falls_back_on_the_main_account(stripe, tenant, named):
    answer = await Compensator(stripe, TENANTS).attempt(stripe.pay(), tenant_id=tenant)
    assert (answer.kind, stripe.requests) == ("failed", {})
    assert named in answer.detail


def test_each_missing_key_is_listed_once(stripe):
    assert Compensator(stripe).problems() == []
    problems = Compensator(stripe, TENANTS, {"STRIPE_API_KEY": " "}).problems()
    assert [problem.split()[0] for problem in problems] == ["SOUTH_STRIPE", "STRIPE_API_KEY"]


@pytest.mark.parametrize("key", ["sk_test_wrongWXYZ", "mistakenlyWXYZ", "sk_test_two\nWXYZ"])
async def test_no_part_of_a_wrong_key_is_told_or_logged(stripe, caplog, key):
    caplog.set_level(logging.DEBUG)
    answer = await Compensator(stripe, "", {"STRIPE_API_KEY": key}).attempt(stripe.pay())
    assert answer.kind == "failed"
    assert not any(end in answer.detail + caplog.text for end in (key[:8], "WXYZ"))


@pytest.mark.parametrize("line", [f'key_env = "{KEY}"', f'api_base = "http://u:{KEY}@127.0.0.1"'])
def test_a_key_pasted_into_the_catalog_is_refused_and_not_repeated(line):
    with pytest.raises(Misuse, match="should be") as caught:
        Catalog.parse(f"[stripe]\n{line}")
    assert KEY not in str(caught.value)


async def test_no_telemetry_is_sent(stripe, attempt):
    await attempt(stripe.pay())
    assert "telemetry" not in str(stripe.requests["refund"][0].headers).lower()


async def test_without_the_sdk_an_undo_fails_and_says_what_to_install(stripe, monkeypatch):
    monkeypatch.delitem(sys.modules, "amends.compensators.providers.stripe_refunds", raising=False)
    monkeypatch.setitem(sys.modules, "stripe", None)
    compensator = Compensator(stripe)
    answer = await compensator.attempt(stripe.pay())
    assert (answer.kind, [answer.detail]) == ("failed", compensator.problems())
    assert "amends[stripe]" in answer.detail
