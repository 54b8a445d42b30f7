"""Runs one case, so that the subject's functions run on the test's own thread and event loop."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from inspect import isawaitable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import SkipTest

from amends.sdk.delivery.receipts import is_in_event_loop
from amends.testing.cases import BY_NAME, CASES
from amends.testing.failures import CaseFailure
from amends.testing.scenario import Run, Scenario
from amends.testing.scratch_ledger import ScratchLedger
from amends.testing.subject import Subject


def prove(subject: Subject, case: str) -> None:
    """Run one of `CASES`, and return only if it passed.

    Raise Disproved or NotProven, which fail the test, or SkipTest for a case that is waived.
    """
    __tracebackhide__ = True
    if is_in_event_loop():
        raise RuntimeError("In an async test, use `await prove_async(subject, case)`.")

    # With a factory, the runner leaves the thread's current loop as it is.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:

        def run(function: Callable[[], Any]) -> Any:
            result = function()
            return runner.run(_resolve(result)) if isawaitable(result) else result

        failure = _run_case(subject, case, run)
    if failure:
        raise failure


async def prove_async(subject: Subject, case: str) -> None:
    """Do as `prove` does, running the subject's functions and async compensators on this loop."""
    __tracebackhide__ = True
    loop = asyncio.get_running_loop()

    async def call(function: Callable[[], Any]) -> Any:
        return await _resolve(function())

    def run(function: Callable[[], Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(call(function), loop).result()

    if failure := await asyncio.to_thread(_run_case, subject, case, run):
        raise failure


def _run_case(subject: Subject, case: str, run: Run) -> CaseFailure | SkipTest | None:
    """Return the exception rather than raise it, to keep this package out of the traceback."""
    for name in (case, *subject.waive):
        if name not in CASES:
            raise ValueError(f"{name!r} is not one of the cases: {', '.join(CASES)}.")
    about = f"{case} of {subject.tool}"
    if case in subject.waive:
        return SkipTest(f"{about} is not proven: {subject.waive[case]}")

    with TemporaryDirectory(prefix="amends-testing-") as folder:
        cleanup = ExitStack()
        try:
            BY_NAME[case](Scenario(subject, ScratchLedger(subject, Path(folder)), run, cleanup))
        except CaseFailure as failure:
            return type(failure)(failure.seen, failure.mend, about)
        finally:
            run(cleanup.close)
    return None


async def _resolve(result: Any) -> Any:
    return await result if isawaitable(result) else result
