"""Compensators that are Python functions, sync or async."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from amends.compensators import replies
from amends.ledger.attempts import Answer
from amends.ledger.compensation import Accepted, Busy, Failed, Outcome, Superseded, Undo


@dataclass(frozen=True)
class Function:
    function: Callable[[Any], Any]

    async def undo(self, undo: Undo) -> Answer:
        try:
            result = await self._call(undo)
        except Failed as error:
            return Answer("failed", str(error) or "the compensator failed")
        except Busy as error:
            return replies.busy("the provider is busy", error.retry_after)
        except Superseded as error:
            return replies.superseded(error.changed)
        if result is None:
            return Answer("done")
        if isinstance(result, Outcome):
            return replies.done(result.outcome, result.ref, result.amount)
        if isinstance(result, Accepted):
            return replies.accepted(result.ref, result.amount)
        # False, or a provider's error object, must not be taken for a success.
        kind = type(result).__name__
        return Answer("unknown", f"the compensator returned a {kind}, not an Outcome or None")

    async def inspect(self, about: object) -> replies.Look:
        found = await self._call(about)
        return replies.Look.model_validate({} if found is None else found)

    async def _call(self, argument: object) -> Any:
        argument = deepcopy(argument)  # What it changes must not reach the next attempt.
        try:
            if inspect.iscoroutinefunction(self.function):
                return await self.function(argument)
            result = await _in_thread(self.function, argument)
            return await result if inspect.isawaitable(result) else result
        except BaseException as error:
            # Its own exit() or cancelled task must not be taken for the worker's.
            task = asyncio.current_task()
            if isinstance(error, Exception) or (task and task.cancelling()):
                raise
            raise RuntimeError(f"it raised {type(error).__name__}") from None


def _in_thread(function: Callable[[Any], Any], argument: object) -> asyncio.Future[Any]:
    """A thread of its own, so that one that hangs starves no other and keeps no process alive."""
    future: Future[Any] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(argument))
            except StopIteration:  # asyncio cannot carry this one.
                future.set_exception(RuntimeError("it raised StopIteration"))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)
