"""Finds what looks like a tool call or a result in JSON of any shape, so that none is passed over.

It goes by an object's members and by the key above it, and knows no dialect.
"""

import re
from collections.abc import Container, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from amends.domain.errors import quoted
from amends.domain.events.tool_results import parse_result
from amends.formats.items import Item

Path = tuple[str | int, ...]

# Keys and kinds are compared in lower case, with only their letters.
_CALL = re.compile(r"(tool|function|mcp)(call|use|invocation|request|execution)s?(made|list)?$")
_RESULT = re.compile(r"(tool|function)(call)?(result|output|response|return|error)s?$")
_UNKNOWN_STEP = re.compile(r"^tool|call(output|result)?$")  # Elsewhere, it may be a phone call.
_KINDS = ("type", "role", "kind", "partkind", "event", "from")
_TOOL_NAMES = ("tool", "toolname", "functionname")
_TOOL_CALL_IDS = ("toolcallid", "tooluseid", "functioncallid")
_ARGS = ("arguments", "args", "toolinput", "toolargs")
_OTHER_ARGS = ("input", "inputs", "params", "parameters")  # These alone do not show a tool call.
_RESULTS = ("result", "output", "response", "content", "error")
_HISTORIES = ("messages", "input", "output", "items", "content", "parts")
_TEXTS = ("content", "text", "system", "instructions", "input", "transcript")
_DEFINITIONS = ("toolchoice", "parameters", "inputschema", "inputexamples", "responseformat")


class Lookalike(NamedTuple):
    path: Path
    ids: list[str]  # Any of them may be the tool call's.
    tool: str | None
    args: Any
    is_result: bool
    kind: str | None

    @property
    def is_whole(self) -> bool:
        """False for what may be only an envelope around a tool call."""
        if self.is_result:
            return bool(self.ids or self.tool)
        return bool(self.tool) and self.args is not None

    def reject(self, place: str) -> Item:
        """Keep no arguments or result, since the catalog's paths cannot find their secrets."""
        keys = (f"[{key}]" if isinstance(key, int) else f".{key[:40]}" for key in self.path)
        place = f"{place}, {''.join(keys).lstrip('.')}" if self.path else place
        what = "a tool's result" if self.is_result else "a tool call"
        name = (
            f" ({quoted(name)})"
            if (name := self.tool or "".join(self.ids[:1]) or self.kind)
            else ""
        )
        problem = f"unknown format: this looks like {what}{name}, and was not loaded"
        return Item(place, data={"ids": self.ids, "name": self.tool}, problem=problem)


def find_lookalikes(data: object, read: Container[int] = ()) -> Iterator[Lookalike]:
    """Search everything but the objects whose `id()` is in `read`, and text."""
    return filter(None, _search(data, (), "", read, may_decode=True))


def _search(
    value: Any, path: Path, key: str, read: Container[int], may_decode: bool
) -> Iterator[Lookalike | None]:
    """Also yield None for each object that was read, which accounts for the objects around it."""
    if isinstance(value, str):
        value, may_decode = parse_result(value), False
    if id(value) in read:
        yield None
    elif isinstance(value, list):
        for index, item in enumerate(value):
            if _may_hold_calls(item, key, may_decode):
                yield from _search(item, (*path, index), key, read, may_decode)
    elif isinstance(value, dict):
        own = _lookalike(value, path, key)
        if own and own.is_whole:
            yield own
            if path:  # What it holds are its arguments or its result, unless it is the record.
                return
            own = None
        for name, member in value.items():
            if _may_hold_calls(member, inner := _plain(name), may_decode):
                for found in _search(member, (*path, name), inner, read, may_decode):
                    own = None
                    yield found
        if own:
            yield own


def _may_hold_calls(value: object, key: str, may_decode: bool) -> bool:
    """JSON text is searched too. In place of a message's words, only a list of parts counts."""
    if isinstance(value, str):
        return may_decode and value.startswith("[" if key in _TEXTS else ("[", "{"))
    return isinstance(value, dict | list) and key not in _DEFINITIONS


def _lookalike(data: dict[str, Any], path: Path, key: str) -> Lookalike | None:
    members = {_plain(name): value for name, value in data.items() if value is not None}
    if isinstance(function := members.get("function"), dict):
        members = function | members
    kinds = [_plain(kind) for kind in _texts(members, _KINDS)]
    tools, call_ids = _texts(members, _TOOL_NAMES), _texts(members, _TOOL_CALL_IDS)
    tool = next(iter(tools or _texts(members, ("name",))), None)
    ids = call_ids + _texts(members, ("callid", "actionid", "id"))
    args = next((members[name] for name in (*_ARGS, *_OTHER_ARGS) if name in members), None)
    has_result = not members.keys().isdisjoint(_RESULTS)
    is_under_call, is_listed = _CALL.search(key), bool(path) and isinstance(path[-1], int)

    has_schema = isinstance(args, dict) and args.get("type") == "object"
    is_definition = has_schema or ("description" in members and not is_under_call)
    if is_definition and not (call_ids or has_result):
        return None
    if any(members.get(kind) == [] for kind in kinds):  # As in {"role": "calls", "calls": []}.
        return None
    is_in_history = is_listed and key in _HISTORIES
    is_call = (
        any(map(_CALL.search, kinds))
        or (is_in_history and any(map(_UNKNOWN_STEP.search, kinds)))
        # A request's `function_call`, with only a name, is a choice of tool.
        or (is_under_call and (ids or (tool and (is_listed or args is not None))))
        or (tool and not members.keys().isdisjoint(_ARGS))
        or (tools and (ids or args is not None or has_result))
        or (tool and args is not None and has_result and key.startswith(("tool", "function")))
        or call_ids
    )
    is_result = args is None and (
        any(map(_RESULT.search, kinds))
        or (has_result and bool(is_call or _RESULT.search(key) or "tool" in kinds))
    )
    kind = next(iter(_texts(members, _KINDS)), None)
    return Lookalike(path, ids, tool, args, is_result, kind) if is_call or is_result else None


def _texts(members: dict[str, Any], names: tuple[str, ...]) -> list[str]:
    return [text for name in names if isinstance(text := members.get(name), str) and text]


def _plain(name: str) -> str:
    return _letters(name[-60:])


@lru_cache(maxsize=4096)
def _letters(name: str) -> str:
    return re.sub(r"[^a-z]", "", name.lower())
