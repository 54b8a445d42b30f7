"""Wraps a function so that each call of it is an action."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

from amends.domain.errors import Misuse, Replayed
from amends.domain.privacy.paths import has_secret_name
from amends.sdk.recording.fields import Fields
from amends.sdk.recording.running_action import RunningAction

Function = Callable[..., Any]

_MARK = "_has_ledger_tool"  # `functools.wraps` copies it to any outer decorator's wrapper.


def is_recorded(function: object) -> bool:
    return hasattr(function, _MARK)


def has_secret_parameter(function: Function) -> bool:
    return any(has_secret_name((name,)) for name in inspect.signature(function).parameters)


def wrap_tool(function: Function, action_for: Callable[[Fields], RunningAction]) -> Function:
    """Return a wrapper with the function's name, docstring and signature, which frameworks read."""
    body = function if inspect.isroutine(function) else type(function).__call__
    if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
        raise Misuse("A generator returns before it has run. Record its work with ledger.action.")
    if is_recorded(function):
        raise Misuse("The function has @ledger.tool already, so each call would count twice.")
    bind = _argument_binder(function)

    async def run_async(*args: Any, **kwargs: Any) -> Any:
        if (arguments := bind(args, kwargs)) is None:
            return await function(*args, **kwargs)
        action = action_for(arguments)
        try:
            async with action:
                _set_result(action, result := await function(*args, **kwargs))
        except Replayed as replayed:
            return _replayed_result(replayed, action)
        return result

    def run(*args: Any, **kwargs: Any) -> Any:
        if (arguments := bind(args, kwargs)) is None:
            return function(*args, **kwargs)
        action = action_for(arguments)
        try:
            with action:
                result, status = function(*args, **kwargs), action.status
                _set_result(action, result)
        except Replayed as replayed:
            result = _replayed_result(replayed, action)
            is_awaited = inspect.iscoroutinefunction(inspect.unwrap(function))
            return asyncio.sleep(0, result) if is_awaited else result
        if not inspect.iscoroutine(result):
            return result
        action.continue_in_next_block(status)
        return _finish(result, action)

    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(body)
    wrapper = wraps(function)(run_async if is_async else run)
    setattr(wrapper, _MARK, True)
    return wrapper


def _replayed_result(replayed: Replayed, action: RunningAction) -> object:
    if replayed.action_id != action.action_id:  # A nested action raised it.
        raise replayed
    return replayed.result


def _set_result(action: RunningAction, result: object) -> None:
    if inspect.isawaitable(result) or hasattr(type(result), "add_done_callback"):
        action.status = "started"  # The work has yet to be done.
    else:
        action.result = result


async def _finish(work: Awaitable[Any], action: RunningAction) -> Any:
    """Record the rest of an async tool that looked sync because a plain decorator wraps it."""
    async with action:
        _set_result(action, result := await work)
    return result


def _argument_binder(function: Function) -> Callable[[Any, Any], dict[str, Any] | None]:
    """Return a function that names arguments, or gives None if they do not fit the signature."""
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())
    receiver = [first.name for first in parameters[:1] if first.name in ("self", "cls")]
    var_keyword = [param.name for param in parameters if param.kind is param.VAR_KEYWORD]
    is_wrapped = hasattr(function, "__wrapped__")

    def bind(args: Any, kwargs: Any) -> dict[str, Any] | None:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError:
            # Nothing will run, unless an inner decorator supplies the missing arguments.
            return {"positional": args, **kwargs} if is_wrapped else None
        bound.apply_defaults()
        arguments = dict(bound.arguments)
        for name in receiver:
            del arguments[name]
        for name in var_keyword:
            arguments = arguments.pop(name) | arguments
        return arguments

    return bind
