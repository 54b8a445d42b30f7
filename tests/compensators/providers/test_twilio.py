import asyncio
import logging

import pytest

from amends import Undo
from amends.compensators.providers import built_in
from amends.compensators.registry import CompensatorRegistry
from amends.domain.catalog.model import Catalog
from amends.domain.errors import Misuse
from support.provider import LOSE_REPLY
from support.stand_in import DROP, Crash
from support.twilio_stand_in import ACCOUNT, CUSTOMER, SERVICE, SHOP, TwilioStandIn

SORRY = "We sent you a wrong time."
NORTH, SOUTH = "AC" + "1" * 32, "AC" + "2" * 32
TENANTS = f"""
[twilio.tenants.default]
[twilio.tenants.north]
account = "{NORTH}"
[twilio.tenants.south]
account = "{SOUTH}"
token_env = "SOUTH_TWILIO"
"""


def undo_of(sid, verb="compensate", message=SORRY, tenant="default"):
    action = {"action_id": "a1", "tenant_id": tenant, "external_ref": sid}
    return Undo(verb, "k1", 1, action, {"message": message})


class Compensator:
    def __init__(self, twilio, tenants="", **variables):
        catalog = Catalog.parse(f'{twilio.table}{tenants}\n[tools.t]\nclass = 4\nundo = "twilio"')
        self._registry = CompensatorRegistry(catalog, None, [], twilio.environment | variables)
        self._loaded = built_in.load("twilio", catalog, twilio.environment | variables)
        self.problems = self._loaded.problems

    async def attempt(self, *args, **kwargs):
        [answer] = [each async for each in self._registry.attempt("t", undo_of(*args, **kwargs))]
        return answer

    def follow(self, sid, ref):
        return self._loaded.follow(undo_of(sid), ref)


@pytest.fixture
def twilio():
    stand_in = TwilioStandIn()
    yield stand_in
    stand_in.close()


@pytest.fixture
def attempt(twilio):
    return Compensator(twilio).attempt


@pytest.fixture
def follow(twilio):
    return Compensator(twilio).follow


@pytest.mark.parametrize("status", ["scheduled", "canceled"])
@pytest.mark.parametrize("verb", ["cancel", "reverse", "compensate"])
async def test_an_unsent_message_ends_cancelled_and_uncorrected(
    twilio, attempt, follow, verb, status
):
    sid = twilio.message(status)
    answer = await attempt(sid, verb)
    assert (answer.kind, answer.outcome, answer.ref) == ("done", "cancelled", sid)
    assert (twilio.status(sid), twilio.corrections) == ("canceled", [])
    assert follow(sid, answer.ref)["outcome"] == "cancelled"


@pytest.mark.parametrize(
    ("verb", "kind", "corrections"),
    [("cancel", "superseded", 0), ("reverse", "failed", 0), ("compensate", "accepted", 1)],
)
@pytest.mark.parametrize("before", ["fetch", "cancel"])
async def test_a_message_that_went_out_is_corrected_only_with_approval(
    twilio, attempt, before, verb, kind, corrections
):
    sid = twilio.message("scheduled")
    twilio.script[before].append(lambda: twilio.move(sid, "sent"))
    assert ((await attempt(sid, verb)).kind, len(twilio.corrections)) == (kind, corrections)


async def test_a_message_that_someone_else_cancels_first_is_done(twilio, attempt):
    sid = twilio.message("scheduled")
    twilio.script["cancel"].append(lambda: twilio.move(sid, "canceled"))
    assert ((await attempt(sid)).outcome, twilio.corrections) == ("cancelled", [])


@pytest.mark.parametrize(
    ("fault", "look", "kind", "status"),
    [
        (LOSE_REPLY, None, "done", "canceled"),
        (LOSE_REPLY, 429, "unknown", "canceled"),
        (DROP, None, "unknown", "scheduled"),
    ],
)
async def test_a_cancel_with_no_reply_is_done_only_if_a_read_confirms_it(
    twilio, attempt, fault, look, kind, status
):
    sid = twilio.message("scheduled")
    twilio.script["cancel"].append(fault)
    twilio.script["fetch"] += [None, look]
    assert ((await attempt(sid, "cancel")).kind, twilio.status(sid)) == (kind, status)


@pytest.mark.parametrize(("number", "service"), [(SHOP, None), (None, SERVICE)])
async def test_a_correction_goes_to_the_same_person_from_the_same_sender(
    twilio, attempt, number, service
):
    answer = await attempt(twilio.message(sender=number))
    [sent] = twilio.corrections
    assert (answer.kind, answer.ref) == ("accepted", sent["sid"])
    assert (sent["to"], sent["body"]) == (CUSTOMER, SORRY)
    assert (sent["from"], sent["messaging_service_sid"]) == (number, service)


async def test_a_correction_is_followed_until_it_is_sent_and_afterwards(twilio, attempt, follow):
    sid = twilio.message()
    ref = (await attempt(sid)).ref
    assert follow(sid, ref) == {}
    twilio.move(ref, "sent")
    assert follow(sid, ref) == {
        "undone": True,
        "outcome": "compensated",
        "ref": ref,
        "amount": None,
    }
    twilio.move(ref, "undelivered", 30003)
    assert "30003" in follow(sid, ref)["failed"]
    assert len(twilio.corrections) == 1


async def test_a_correction_that_arrived_in_part_has_failed(twilio, attempt, follow):
    sid = twilio.message()
    ref = (await attempt(sid)).ref
    twilio.move(ref, "partially_delivered")
    assert "partially_delivered" in follow(sid, ref)["failed"]


async def test_a_correction_that_is_sent_at_once_is_done(twilio, attempt):
    twilio.new_messages = "sent"
    answer = await attempt(twilio.message())
    assert (answer.outcome, answer.ref) == ("compensated", twilio.corrections[0]["sid"])


@pytest.mark.parametrize(
    ("original", "message", "expected"),
    [
        ({"status": "failed"}, SORRY, "needs no correction"),
        ({"status": "undelivered"}, SORRY, "needs no correction"),
        ({"status": "received", "direction": "inbound"}, SORRY, "nothing to correct"),
        ({}, None, "no correction to send"),
        ({}, " ", "no correction to send"),
        ({}, ["text"], "no correction to send"),
        ({}, "x" * 1601, "21617"),
    ],
)
async def test_a_correction_that_is_needless_or_unfit_is_not_sent(
    twilio, attempt, original, message, expected
):
    answer = await attempt(twilio.message(**original), message=message)
    assert (answer.kind, twilio.corrections) == ("failed", [])
    assert expected in answer.detail


@pytest.mark.parametrize("status", ["accepted", "queued", "sending"])
async def test_a_correction_waits_for_its_original_to_leave(twilio, attempt, status):
    assert ((await attempt(twilio.message(status))).kind, twilio.corrections) == ("waiting", [])


async def test_a_recipient_who_opted_out_is_named_as_the_reason(twilio, attempt, follow):
    sid = twilio.message()
    ref = (await attempt(sid)).ref
    twilio.move(ref, "failed", 21610)
    assert "opted out" in follow(sid, ref)["failed"]

    twilio.opted_out.add(CUSTOMER)
    answer = await attempt(sid)
    assert (answer.kind, len(twilio.corrections)) == ("failed", 1)
    assert "opted out" in answer.detail


@pytest.mark.parametrize(
    ("fault", "kind", "sent"),
    [
        (LOSE_REPLY, "unknown", 1),
        (Crash(took_effect=True), "unknown", 1),
        (DROP, "unknown", 0),
        (503, "unknown", 0),
        (302, "unknown", 0),
        (200, "unknown", 0),
        (429, "busy", 0),
        (400, "failed", 0),
    ],
)
async def test_a_correction_is_asked_for_once_whatever_the_answer(
    twilio, attempt, fault, kind, sent
):
    twilio.script["create"].append(fault)
    assert (await attempt(twilio.message())).kind == kind
    assert (len(twilio.requests["create"]), len(twilio.corrections)) == (1, sent)


@pytest.mark.parametrize(("fault", "kind"), [(DROP, "failed"), (500, "failed"), (503, "busy")])
async def test_a_read_that_goes_wrong_leaves_no_doubt(twilio, attempt, fault, kind):
    twilio.script["fetch"].append(fault)
    assert ((await attempt(twilio.message())).kind, twilio.corrections) == (kind, [])


async def test_a_correction_that_could_not_connect_certainly_failed(twilio, attempt):
    twilio.script["fetch"].append(twilio.close)
    answer = await attempt(twilio.message())
    assert (answer.kind, answer.detail) == ("failed", "could not connect to Twilio")
    assert twilio.corrections == []


@pytest.mark.parametrize("ref", [None, "", "msg_7", "../Calls", "SM" + "f" * 32])
async def test_a_ref_that_names_no_message_fails(twilio, attempt, ref):
    assert ((await attempt(ref)).kind, twilio.corrections) == ("failed", [])


async def test_many_corrections_at_once_each_leave_from_their_tenants_account(twilio):
    twilio.tokens[SOUTH] = "south-token"
    compensator = Compensator(twilio, TENANTS, SOUTH_TWILIO="south-token")
    accounts = [("default", ACCOUNT), ("north", NORTH), ("south", SOUTH)] * 43
    people = [(f"+1555{n:04}", account) for n, (_, account) in enumerate(accounts)]
    sids = [twilio.message(to=to, account=account) for to, account in people]
    answers = await asyncio.gather(
        *(compensator.attempt(s, tenant=t) for s, (t, _) in zip(sids, accounts, strict=True))
    )
    assert [answer.detail for answer in answers if answer.kind != "accepted"] == []
    sent = [twilio.messages[answer.ref] for answer in answers]
    assert [(each["to"], each["account_sid"]) for each in sent] == people


@pytest.mark.parametrize(("tenant", "named"), [("east", "'east'"), ("south", "SOUTH_TWILIO")])
async def test_a_tenant_never_falls_back_on_the_main_account(twilio, tenant, named):
    answer = await Compensator(twilio, TENANTS).attempt(twilio.message(), tenant=tenant)
    assert (answer.kind, twilio.requests) == ("failed", {})
    assert named in answer.detail


def test_what_is_missing_or_misplaced_is_listed(twilio):
    assert Compensator(twilio).problems() == []
    problems = Compensator(twilio, TENANTS, TWILIO_ACCOUNT_SID="a-token").problems()
    assert [problem.split()[0] for problem in problems] == ["SOUTH_TWILIO", "TWILIO_ACCOUNT_SID"]


def test_a_tenants_token_needs_its_account():
    with pytest.raises(Misuse, match="token_env needs account"):
        Catalog.parse('[twilio.tenants.south]\ntoken_env = "SOUTH_TWILIO"')


async def test_no_part_of_a_wrong_token_is_told_or_logged(twilio, caplog):
    caplog.set_level(logging.DEBUG)
    answer = await Compensator(twilio, TWILIO_AUTH_TOKEN="WXYZ-wrong").attempt(twilio.message())
    assert answer.kind == "failed"
    assert "WXYZ" not in answer.detail + caplog.text


async def test_an_edge_or_region_in_the_environment_changes_no_host(twilio, attempt, monkeypatch):
    # If the host were rewritten, the stand-in would still get the request, as the proxy.
    variables = {"TWILIO_EDGE": "dublin", "TWILIO_REGION": "ie1", "http_proxy": twilio.url}
    for name, value in (variables | {"no_proxy": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    await attempt(twilio.message())
    assert f"http://{twilio.requests['create'][0].headers['Host']}" == twilio.url
