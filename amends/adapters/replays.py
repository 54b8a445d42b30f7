"""Turns a recorded result back into what its tool returned, as far as the record allows."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, get_type_hints

from pydantic import TypeAdapter

from amends.domain.errors import Blocked, Replayed
from amends.sdk.recording.snapshots import snapshot


def return_type(function: object) -> Any:
    """Return the annotated type: `Any` if there is none, or its text if it cannot be resolved."""
    try:
        return get_type_hints(function).get("return", Any)
    except Exception:  # Annotations are code, and may need what only a type checker imports.
        return getattr(function, "__annotations__", {}).get("return", Any)


def rebuild_result(result: object, returns: Any, is_content: Callable[[Any], object]) -> object:
    """Rebuild a result as its annotated type. The JSON alone could be a model, a dict or text.

    `returns` is a type or its `TypeAdapter`. `is_content` says whether the framework would pass a
    value to the model as blocks, such as images, which must not become text.
    """
    if returns not in (Any, object):
        with suppress(Exception):  # Not every type has a schema, and validators are user code.
            adapter = returns if isinstance(returns, TypeAdapter) else TypeAdapter(returns)
            value = adapter.validate_json(record := snapshot(result), by_name=True)
            if snapshot(value) == record:  # Validation may have changed or dropped something.
                return value
    if isinstance(result, dict | list) and (returns is str or not is_content(result)):
        return json.dumps(result, ensure_ascii=False)
    return result


def cannot_rebuild(replayed: Replayed, what: str) -> Blocked:
    return Blocked(replayed.reason, f"{replayed.detail} The record cannot rebuild {what}.")
