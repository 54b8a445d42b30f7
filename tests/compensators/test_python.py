import asyncio
import json
import threading
from decimal import Decimal

import pytest

import amends
from amends.compensators.registry import CompensatorRegistry
from amends.domain.catalog.model import Catalog
from amends.domain.errors import Misuse
from amends.domain.values import exact_json

behaviour = None


def plain(undo):
    return behaviour(undo)


async def awaited(undo):
    return behaviour(undo)


def registry(address):
    return CompensatorRegistry(
        Catalog.parse(f'[tools.t]\nclass = 3\nundo = "{address}"'), None, ["sk_live_123456"], {}
    )


@pytest.fixture(params=["plain", "awaited"])
def attempt(request, monkeypatch):
    async def attempt(function, undo=None):
        monkeypatch.setitem(globals(), "behaviour", function)
        undo = undo or amends.Undo("reverse", "key", 1, {}, {})
        [answer] = [
            each async for each in registry(f"{__name__}:{request.param}").attempt("t", undo)
        ]
        return answer

    return attempt


def raising(error):
    def function(undo):
        raise error

    return function


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda undo: None, "done"),
        (lambda undo: amends.Outcome(), "done"),
        (lambda undo: False, "unknown"),
        (lambda undo: amends.Outcome("pending"), "unknown"),
        (raising(amends.Failed("no card")), "failed"),
        (raising(amends.Busy(3)), "busy"),
        (raising(amends.Superseded(["slot"])), "superseded"),
        (lambda undo: amends.Accepted("re_1"), "accepted"),
        (raising(TimeoutError()), "unknown"),
        (raising(type("Mute", (Exception,), {"__str__": raising(ValueError())})()), "unknown"),
        (raising(SystemExit(1)), "unknown"),
        (raising(StopIteration()), "unknown"),
        (raising(asyncio.CancelledError()), "unknown"),
    ],
)
async def test_only_a_plain_success_is_a_success(attempt, function, kind):
    assert (await attempt(function)).kind == kind


async def test_an_outcome_carries_its_ref_and_exact_amount(attempt):
    answer = await attempt(lambda undo: amends.Outcome("compensated", "cr_1", 7.1))

    assert (answer.outcome, answer.ref, answer.amount) == ("compensated", "cr_1", Decimal("7.1"))


async def test_a_number_is_a_float_that_keeps_its_digits_and_changes_stay_local(attempt):
    seen = []

    def function(undo):
        seen.extend([json.dumps(undo.params), str(undo.params.pop("price"))])

    undo = amends.Undo("reverse", "key", 1, {}, exact_json.loads('{"price": 84.10}'))
    await attempt(function, undo)

    assert (seen, undo.params) == (['{"price": 84.1}', "84.10"], {"price": 84.1})


async def test_a_secret_in_an_error_is_not_recorded(attempt):
    answer = await attempt(raising(ValueError("bad key sk_live_123456")))

    assert answer.detail == "the compensator raised ValueError: bad key [secret]"


async def test_a_coroutine_that_blocks_costs_only_its_own_call(monkeypatch):
    release = threading.Event()
    catalog = Catalog.parse(f'[tools.t]\nclass = 3\nundo = "{__name__}:awaited"\ntimeout = "5s"')
    tools = CompensatorRegistry(catalog, None, [], {})

    async def call(seconds):
        return (
            await anext(tools.attempt("t", amends.Undo("reverse", "k", seconds, {}, {})))
        ).reason

    monkeypatch.setitem(globals(), "behaviour", lambda undo: (release.wait(undo.attempt), None)[1])
    reasons = await asyncio.gather(call(200), call(0))
    release.set()

    assert reasons == ["timeout", None]


@pytest.mark.parametrize("address", ["no_such_module:f", "json:nothing", "json:__name__"])
def test_a_function_that_cannot_be_had_names_its_tool_and_key(address):
    with pytest.raises(Misuse, match=r"tools\.t\.undo"):
        registry(address)
