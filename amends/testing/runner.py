"""Runs one case, so that the subject's functions run on the test's own thread and event loop."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from inspect import isawaitable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import SkipTest

from amends.testing.cases import BY_NAME, CASES
from amends.testing.failures import Verdict
from amends.testing.rig import Rig
from amends.testing.steps import Bench, Run
from amends.testing.subject import Subject


def prove(subject: Subject, case: str) -> None:
    """Run one of `CASES`, and return only if it passed.

    Raises Disproved or NotProven, which fail the test, or SkipTest for a case that is waived.
    """
    __tracebackhide__ = True
    if _in_event_loop():
        raise RuntimeError("In an async test, use `await prove_async(subject, case)`.")

    # With a factory, the runner leaves the thread's current loop as it is.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:

        def run(function: Callable[[], Any]) -> Any:
            result = function()
            return runner.run(_awaited(result)) if isawaitable(result) else result

        verdict = _judge(subject, case, run)
    if verdict:
        raise verdict


async def prove_async(subject: Subject, case: str) -> None:
    """As `prove`. The subject's functions and async compensators run on the caller's loop."""
    __tracebackhide__ = True
    loop = asyncio.get_running_loop()

    async def call(function: Callable[[], Any]) -> Any:
        result = function()
        return await result if isawaitable(result) else result

    def run(function: Callable[[], Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(call(function), loop).result()

    if verdict := await asyncio.to_thread(_judge, subject, case, run):
        raise verdict


def _judge(subject: Subject, case: str, run: Run) -> Verdict | SkipTest | None:
    """Returns what to raise, so that a report shows the test's own line and none of these."""
    for name in (case, *subject.waive):
        if name not in CASES:
            raise ValueError(f"{name!r} is not one of the cases: {', '.join(CASES)}.")
    about = f"{case} of {subject.tool}"
    if case in subject.waive:
        return SkipTest(f"{about} is not proven: {subject.waive[case]}")

    with TemporaryDirectory(prefix="amends-testing-") as folder:
        cleanup = ExitStack()
        try:
            BY_NAME[case](Bench(subject, Rig(subject, Path(folder)), run, cleanup))
        except Verdict as verdict:
            return type(verdict)(verdict.seen, verdict.mend, about)
        finally:
            run(cleanup.close)
    return None


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


def _in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
