"""Compensators that are Python functions, sync or async."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from amends.compensators.key_usage import WatchedUndo
from amends.compensators.transports import replies
from amends.compensators.transports.user_code import in_thread, on_user_loop
from amends.domain.undo import compensation
from amends.domain.undo.attempts import Answer
from amends.domain.undo.compensation import Accepted, Outcome, Undo


@dataclass(frozen=True)
class PythonFunction:
    function: Callable[[Any], Any]
    tool: str = ""  # Each tool has its own event loops and its own maximum of hung threads.

    async def undo(self, undo: Undo) -> Answer:
        try:
            result = await self._call(undo)
        except compensation.Failed as error:
            return Answer("failed", str(error) or "the compensator failed")
        except compensation.Busy as error:
            return replies.busy("the provider is busy", error.retry_after)
        except compensation.NotReady as error:
            return Answer("waiting", str(error))
        except compensation.Superseded as error:
            return replies.superseded(error.changed, error.advice)
        if result is None:
            return Answer("done")
        if isinstance(result, Outcome):
            return replies.succeeded(
                undo.verb, result.outcome, result.ref, result.amount, result.result
            )
        if isinstance(result, Accepted):
            return replies.accepted(result.ref, result.amount)
        # False, or a provider's error object, must not be taken for a success.
        kind = type(result).__name__
        return Answer("unknown", f"the compensator returned a {kind}, not an Outcome or None")

    async def inspect(self, about: object) -> replies.Inspection:
        return replies.parse_inspection(await self._call(about))

    async def _call(self, argument: object) -> Any:
        argument = _copy(argument)  # Changes by user code must not reach the next attempt.
        if inspect.iscoroutinefunction(self.function):
            return await on_user_loop(self.function(argument), self.tool)
        result = await in_thread(self.function, argument, self.tool)
        return await on_user_loop(result, self.tool) if inspect.isawaitable(result) else result


def _copy(value: Any) -> Any:
    """Deep-copy JSON or an Undo at a tenth of `deepcopy`'s cost. Other values are immutable."""
    if type(value) is dict:
        return {k: _copy(v) if type(v) in (dict, list) else v for k, v in value.items()}
    if type(value) is list:
        return list(map(_copy, value))
    if isinstance(value, Undo):
        watch = value.watch if isinstance(value, WatchedUndo) else None
        return WatchedUndo(**_copy(vars(value)), watch=watch)
    return value
