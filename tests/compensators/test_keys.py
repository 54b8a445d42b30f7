"""What counts as using the idempotency key, and how the worker and the executor learn of it."""

import asyncio
import copy
import dataclasses
import logging
import pickle
import pprint
import threading
from datetime import UTC, datetime, timedelta

import pytest

import amends
from amends.app.runtime import workers
from amends.compensators.executor import Executor
from amends.compensators.key_usage import WatchedUndo
from amends.compensators.worker import CompensatorWorker
from amends.domain.errors import AmendsError
from support.provider import LOSE_REPLY
from support.samples import event, proposed, request

FIELDS = ("reverse", "the-key", 1, {"key": "k"}, {})
behaviour = None


def call(undo):
    return behaviour(undo)


def look(action):
    return {"undone": False}


@pytest.fixture
def calls(add_tool, monkeypatch):
    """List the ids that were called. Every call ends in an error, so its outcome is unknown.

    A call reads its key if the id contains "keyed". Its first attempt hangs if the id has "hangs".
    """
    names, release = [], threading.Event()

    def act(undo):
        name = undo.action["action_id"]
        key = undo.key if "keyed" in name else None
        names.append(name)
        if "hangs" in name and undo.attempt == 1:
            release.wait(120)
        raise ConnectionError(key)

    monkeypatch.setitem(globals(), "behaviour", act)
    here = f"{__name__}:call"
    add_tool("wire", 3, f'run = "{here}"', f'inspect = "{__name__}:look"', undo=here)
    add_tool("slow", 3, f'run = "{here}"', 'timeout = "1s"', undo=here)
    yield names
    release.set()


def later(kind, ledger, span):
    opened = ledger.ledger
    return kind(opened.pipeline, opened.registry(), opened.policy, lambda: datetime.now(UTC) + span)


@pytest.mark.parametrize(
    ("use", "counts"),
    [
        (lambda undo: {"Idempotency-Key": undo.key}, True),
        (lambda undo: f"refund-{undo.key}", True),
        (lambda undo: getattr(undo, "key", None), True),
        (lambda undo: undo.action["key"], False),
        (lambda undo: (repr(undo), f"{undo}", pprint.pformat(undo, width=5)), False),
        (lambda undo: logging.getLogger().error("undoing %s", undo), False),
        (lambda undo: (dataclasses.asdict(undo), dataclasses.astuple(undo), vars(undo)), False),
        (lambda undo: dataclasses.replace(undo, attempt=2), False),
        (lambda undo: (copy.deepcopy(undo), undo == amends.Undo(*FIELDS)), False),
    ],
)
def test_only_reading_the_key_by_name_counts(use, counts):
    undo = WatchedUndo(*FIELDS)

    use(undo)

    assert undo.watch.was_read == counts


def test_a_watched_undo_behaves_as_a_plain_one():
    plain, watched = amends.Undo(*FIELDS), WatchedUndo(*FIELDS)

    assert plain == watched == pickle.loads(pickle.dumps(watched))
    assert (repr(watched), dataclasses.asdict(watched)) == (repr(plain), vars(plain))
    assert dataclasses.replace(watched, attempt=2).key == "the-key"
    with pytest.raises(dataclasses.FrozenInstanceError):
        watched.key = "another"


@pytest.mark.parametrize("is_run", [False, True], ids=["undo", "run"])
async def test_after_an_error_or_a_timeout_only_a_function_that_read_its_key_is_called_again(
    calls, ledger, is_run
):
    tools = {"keyed": "wire", "bare": "wire", "keyed-hangs": "slow", "bare-hangs": "slow"}
    await ledger.send(*((proposed if is_run else event)(name, tools[name]) for name in tools))

    await (ledger.work() if is_run else ledger.undo())

    assert [calls.count(name) for name in tools] == [2, 1, 2, 1]
    with pytest.raises(AmendsError, match=r"undo\.key"):
        await ledger.judge("retry", "bare")
    await ledger.judge("retry", "keyed")
    assert [calls.count(name) for name in tools] == [4, 1, 2, 1]


@pytest.mark.parametrize("kind", [CompensatorWorker, Executor])
async def test_after_a_kill_only_a_function_that_had_read_its_key_is_called_again(
    calls, ledger, kind
):
    names = ["keyed-hangs", "bare-hangs"]
    if kind is Executor:
        await ledger.settle(*(proposed(name, "wire") for name in names))
    else:
        await ledger.settle(*(event(name, "wire") for name in names), *map(request, names))
    doomed = later(kind, ledger, timedelta())
    async with asyncio.timeout(60):
        while len(calls) < 2:
            await doomed.step()
            await doomed.wait_for_wake(0.02)
    await doomed.step()

    await workers.run_until_idle(ledger.ledger, later(kind, ledger, timedelta(hours=1)))

    assert [calls.count(name) for name in names] == [2, 1]
    await doomed._calls.cancel_tasks()


async def test_a_retry_that_waited_past_the_keys_lifetime_calls_only_if_inspect_answers(
    add_tool, open_driver, provider
):
    add_tool("edit", 1, 'inspect = "{url}/inspect"')
    ledger, not_undone = await open_driver(), (200, {"undone": False})
    inspections = {
        "stands": not_undone,
        "mute": (200, {}),
        "broken": (200, {"error": "no database"}),
    }
    for name in ("blind", *inspections):
        provider.script[name] = [LOSE_REPLY] * 2
    provider.inspections.update(
        {name: [not_undone] * 2 + [last] * 2 for name, last in inspections.items()}
    )
    provider.inspections["stands"].pop()
    await ledger.send(event("blind", "pay"), *(event(name, "edit") for name in inspections))
    await ledger.undo()
    await ledger.judge("retry", "blind", *inspections, wait=False)

    await workers.run_until_idle(
        ledger.ledger, later(CompensatorWorker, ledger, timedelta(hours=25))
    )

    assert await ledger.states() == {
        "blind": "unknown: key_expired",
        "stands": "reversed",
        "mute": "unknown: not_inspected",
        "broken": "unknown: not_inspected",
    }
    assert [len(provider.keys(name)) for name in ("blind", *inspections)] == [2, 3, 2, 2]
