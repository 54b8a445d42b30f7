"""Code that blocks or hangs harms no tool but its own."""

import asyncio
import sys
import threading
import uuid
from types import SimpleNamespace

import pytest

from amends import Undo
from amends.compensators.registry import CompensatorRegistry
from amends.compensators.transports import imports, user_code
from amends.domain.catalog.model import Catalog

stage = None


async def blocks_its_loop(argument):
    hangs(argument)


def hangs(argument):
    stage.blocked.set()
    stage.release.wait(120)


async def fills_its_thread_pool(argument):
    await asyncio.gather(*(asyncio.to_thread(hangs, argument) for _ in range(40)))


async def is_out_meanwhile(undo):
    stage.began.set()
    await asyncio.to_thread(stage.blocked.wait, 120)
    await asyncio.to_thread(stage.began.set)


async def notes_its_loop(argument):
    stage.loops.append(asyncio.get_running_loop())


@pytest.fixture(autouse=True)
def set_stage(monkeypatch):
    events = {name: threading.Event() for name in ("began", "blocked", "release")}
    monkeypatch.setitem(globals(), "stage", SimpleNamespace(loops=[], **events))
    yield
    events["release"].set()


def registry(**tools):
    entries = {name: {"class": 3, **entry} for name, entry in tools.items()}
    return CompensatorRegistry(Catalog.model_validate({"tools": entries}), None, [], {})


def here(function):
    return f"{__name__}:{function.__name__}"


def attempt(tools, name):
    return asyncio.ensure_future(anext(tools.attempt(name, Undo("reverse", "k", 1, {}, {}))))


@pytest.mark.parametrize("key", ["undo", "inspect"])
@pytest.mark.parametrize("function", [blocks_its_loop, hangs, fills_its_thread_pool])
async def test_another_tools_call_that_is_out_ends_well(function, key):
    tools = registry(
        good={"undo": here(is_out_meanwhile), "timeout": "20s"},
        bad={"undo": here(notes_its_loop), "timeout": "100s", key: here(function)},
    )
    good = attempt(tools, "good")
    await asyncio.to_thread(stage.began.wait, 120)
    bad = attempt(tools, "bad")

    assert ((await good).kind, bad.done()) == ("done", False)
    stage.release.set()
    assert (await bad).kind == "done"


async def test_one_tools_functions_share_a_loop_and_so_can_share_a_client():
    tools = registry(sharing={"undo": here(notes_its_loop), "inspect": here(notes_its_loop)})

    await attempt(tools, "sharing")

    assert (len(stage.loops), len(set(stage.loops))) == (3, 1)


async def test_a_tool_that_blocks_every_loop_gets_no_more_of_them(monkeypatch):
    monkeypatch.setattr(user_code, "_STUCK_SECONDS", 0.01)

    async def blocks():
        await notes_its_loop(None)
        hangs(None)

    calls = [asyncio.ensure_future(user_code.on_user_loop(blocks(), "greedy")) for _ in range(20)]
    await asyncio.wait(calls, timeout=0.5)
    stage.release.set()
    await asyncio.gather(*calls)

    assert 1 < len(set(stage.loops)) <= user_code.LOOPS_PER_TOOL


async def test_a_tool_whose_calls_never_return_gets_no_more_threads(monkeypatch):
    monkeypatch.setattr(user_code, "HUNG_THREADS_PER_TOOL", 1)
    hanging = {"undo": here(notes_its_loop), "inspect": here(hangs), "timeout": "0.1s"}
    tools = registry(leaky=hanging, other=hanging)

    details = [(await attempt(tools, name)).detail for name in ("leaky", "leaky", "other")]

    assert ["never returned" in each for each in details] == [False, True, False]


@pytest.mark.parametrize(
    ("rest", "kind"), [("async def undo(undo): pass", "done"), ("raise KeyError", "failed")]
)
async def test_an_import_that_hangs_fails_only_its_own_tool_and_only_for_that_long(
    tmp_path, monkeypatch, rest, kind
):
    name = f"slow_{uuid.uuid4().hex}"
    source = f"import sys\nsys.modules[{__name__!r}].hangs(None)\n{rest}\n"
    (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(imports, "IMPORT_SECONDS", 0.1)
    tools = registry(
        hasty={"undo": f"{name}:undo", "timeout": "2s"},
        patient={"undo": f"{name}:undo"},
        good={"undo": here(notes_its_loop)},
    )
    patient = attempt(tools, "patient")

    good, hasty = await attempt(tools, "good"), await attempt(tools, "hasty")
    stage.release.set()

    assert (good.kind, hasty.kind, (await patient).kind) == ("done", "failed", kind)
    assert f"the import of {name} has not finished" in hasty.detail
    sys.modules.pop(name, None)
