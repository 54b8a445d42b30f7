"""A reply with a success status is no success if its body reports a failure."""

import pytest

import amends
from amends.compensators.registry import CompensatorRegistry
from amends.compensators.transports import replies
from amends.compensators.transports.http import HttpEndpoint
from amends.compensators.transports.python import PythonFunction
from amends.domain.catalog.model import Catalog

FAILURES = [
    {"ok": False},
    {"success": False, "ref": "re_1"},
    {"error": "insufficient funds"},
    {"error": {"code": "card_closed"}},
    {"errors": [{"message": "no such payment"}], "data": None},
    {"status": "failed", "id": "re_1"},
    {"status": "error"},
    {"statusCode": 500, "body": ""},
    {"isError": True, "content": []},
    "Error: insufficient funds",
]
SUCCESSES = [{}, {"ok": True}, {"error": None, "errors": []}, {"status": "canceled"}, "OK"]


def task(verb="reverse"):
    return amends.Undo(verb, "key", 1, {"action_id": "a"}, {})


async def over_http(provider, answer, verb="reverse"):
    provider.script["a"] = [answer]
    return await HttpEndpoint(f"{provider.url}/undo", None).undo(task(verb))


@pytest.mark.parametrize(("status", "verb"), [(200, "reverse"), (201, "execute"), (202, "reverse")])
async def test_a_body_that_says_it_failed_leaves_the_outcome_unknown(provider, status, verb):
    bodies = [*FAILURES, False, {"undone": False}, {"outcome": "failed"}, b"Error: no funds"]

    kinds = [(await over_http(provider, (status, body), verb)).kind for body in bodies]

    assert kinds == ["unknown"] * len(bodies)


async def test_a_body_that_names_no_error_is_a_success(provider):
    kinds = [(await over_http(provider, (200, body))).kind for body in [*SUCCESSES, b"", b"done"]]

    assert set(kinds) == {"done"}


@pytest.mark.parametrize("result", [*FAILURES, '{"ok": false}'])
async def test_an_error_as_the_result_of_an_undo_leaves_it_unknown(provider, result):
    in_python = await PythonFunction(lambda undo: amends.Outcome(result=result)).undo(task())
    posted = await over_http(provider, (200, {"result": result}))

    assert (in_python.kind, posted.kind) == ("unknown", "unknown")


@pytest.mark.parametrize(
    ("result", "ref", "kind"),
    [
        ({"id": "m1"}, None, "done"),
        ({"error": "declined"}, None, "failed"),
        ('{"ok": false}', None, "failed"),
        ({"error": "declined"}, "m1", "unknown"),
        ("Error: ReadTimeout", None, "unknown"),
    ],
)
async def test_a_runs_result_is_read_as_any_tools(result, ref, kind):
    run = PythonFunction(lambda undo: amends.Outcome(ref=ref, result=result))

    assert (await run.undo(task("execute"))).kind == kind


@pytest.mark.parametrize("error", [each for each in FAILURES if isinstance(each, dict)])
@pytest.mark.parametrize("beside", [{}, {"undone": True}, {"undone": False}])
async def test_an_error_from_inspect_is_no_answer(error, beside):
    with pytest.raises(ValueError, match="reported an error"):
        await PythonFunction(lambda action: error | beside).inspect({})


def test_inspect_may_say_why_an_undo_failed_but_not_that_it_could_not_look():
    assert replies.parse_inspection({"failed": True, "error": "the account is closed"}).failed
    with pytest.raises(ValueError, match="timed out"):
        replies.parse_inspection({"failed": True, "error": "the request timed out"})


async def test_no_part_of_a_secret_in_a_body_is_recorded(provider):
    catalog = Catalog.parse(f'[tools.t]\nclass = 3\nundo = "{provider.url}/undo"')
    error = f"Bearer abcdef123456 {'.' * 148} was sent with sk_live_123456"
    provider.script["a"] = [(200, {"error": error})]

    answer = await anext(
        CompensatorRegistry(catalog, None, ["sk_live_123456"], {}).attempt("t", task())
    )

    assert [part for part in ("abcdef", "sk_", "[secret]") if part in answer.detail] == ["[secret]"]


@pytest.mark.parametrize(
    "body",
    [
        {"refunded": False},
        {"data": {"success": False}},
        {"refund": {"id": "re_1", "status": "failed"}},
        {"response": {"error": "declined"}},
        {"code": 500, "message": "Something broke"},
        {"message": "Refund failed: insufficient funds"},
        {"detail": "Error: card closed"},
        {"data": {"refundCreate": {"userErrors": [{"message": "no"}]}}},
        "The refund failed",
    ],
    ids=str,
)
async def test_a_failure_in_an_envelope_or_a_message_is_no_success(provider, body):
    assert (await over_http(provider, (200, body))).kind == "unknown"


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ({"status": "pending", "ref": "re_1"}, "accepted"),
        ({"ok": True, "state": "PROCESSING"}, "accepted"),
        ({"refund": {"status": "in_progress"}}, "accepted"),
        ({"result": {"status": "queued"}}, "accepted"),
        (b"Accepted", "accepted"),
        ({"status": "pending", "error": "declined"}, "unknown"),
        ({"status": "ok", "error": "refund declined"}, "unknown"),
        ({"result": {"success": True, "errors": ["refund declined"]}}, "unknown"),
        ({"status": "ok", "error": None}, "done"),
        ({"refunded": True, "cancelled": False}, "done"),
        ({"order": {"status": "pending"}}, "done"),
    ],
    ids=str,
)
async def test_a_200_is_done_only_if_its_body_is_finished_and_has_no_error(provider, body, kind):
    assert (await over_http(provider, (200, body))).kind == kind


async def test_a_pending_result_is_accepted_for_an_undo_and_only_data_for_a_run(provider):
    reply = {"ref": "r1", "result": {"status": "pending"}}

    undone = await PythonFunction(lambda undo: amends.Outcome(**reply)).undo(task())
    ran = await over_http(provider, (200, reply), "execute")

    assert (undone.kind, undone.ref, ran.kind) == ("accepted", "r1", "done")
