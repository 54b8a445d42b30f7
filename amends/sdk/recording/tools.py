"""Wraps a function so that each call of it is an action."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

from amends.domain.errors import Misuse, Replayed
from amends.domain.privacy.paths import has_secret_name
from amends.sdk.recording.running_action import RunningAction

Function = Callable[..., Any]

_MARK = "_has_ledger_tool"  # `functools.wraps` hands it on to the decorators above.


def is_recorded(function: object) -> bool:
    return hasattr(function, _MARK)


def takes_secret(function: Function) -> bool:
    return any(has_secret_name((name,)) for name in inspect.signature(function).parameters)


def recorded(function: Function, action_for: Callable[[dict[str, Any]], RunningAction]) -> Function:
    """The wrapper has the function's name, docstring and signature, which frameworks read."""
    body = function if inspect.isroutine(function) else type(function).__call__
    if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
        raise Misuse("A generator returns before it has run. Record its work with ledger.action.")
    if is_recorded(function):
        raise Misuse("The function has @ledger.tool already, so each call would count twice.")
    by_name = _naming(function)

    async def run_async(*args: Any, **kwargs: Any) -> Any:
        if (arguments := by_name(args, kwargs)) is None:
            return await function(*args, **kwargs)
        action = action_for(arguments)
        try:
            async with action:
                _keep(action, result := await function(*args, **kwargs))
        except Replayed as replayed:
            return _own_result(replayed, action)
        return result

    def run(*args: Any, **kwargs: Any) -> Any:
        if (arguments := by_name(args, kwargs)) is None:
            return function(*args, **kwargs)
        action = action_for(arguments)
        try:
            with action:
                result, outcome = function(*args, **kwargs), action.status
                _keep(action, result)
        except Replayed as replayed:
            result = _own_result(replayed, action)
            is_awaited = inspect.iscoroutinefunction(inspect.unwrap(function))
            return asyncio.sleep(0, result) if is_awaited else result
        if not inspect.iscoroutine(result):
            return result
        action.go_on(outcome)
        return _finished(result, action)

    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(body)
    wrapper = wraps(function)(run_async if is_async else run)
    setattr(wrapper, _MARK, True)
    return wrapper


def _own_result(replayed: Replayed, action: RunningAction) -> object:
    if replayed.action_id != action.action_id:  # It comes from a block inside the tool.
        raise replayed
    return replayed.result


def _keep(action: RunningAction, result: object) -> None:
    if inspect.isawaitable(result) or hasattr(type(result), "add_done_callback"):
        action.status = "started"  # Its work has yet to be done.
    else:
        action.result = result


async def _finished(work: Awaitable[Any], action: RunningAction) -> Any:
    """For an async tool beneath a plain decorator, which only shows itself by what it returns."""
    async with action:
        _keep(action, result := await work)
    return result


def _naming(function: Function) -> Callable[[Any, Any], dict[str, Any] | None]:
    """Names a call's arguments. None if they do not fit: Python will raise, and nothing runs."""
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    receiver = [each.name for each in parameters[:1] if each.name in ("self", "cls")]
    rest = [each.name for each in parameters if each.kind is each.VAR_KEYWORD]
    is_wrapped = hasattr(function, "__wrapped__")

    def by_name(args: Any, kwargs: Any) -> dict[str, Any] | None:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError:
            # A decorator beneath may supply what is missing, so it may run all the same.
            return {"positional": args, **kwargs} if is_wrapped else None
        bound.apply_defaults()
        arguments = dict(bound.arguments)
        for name in receiver:
            del arguments[name]
        for name in rest:
            arguments = arguments.pop(name) | arguments
        return arguments

    return by_name
