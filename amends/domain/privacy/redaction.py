"""Keeps secrets out of events and out of rejects.

Three things go: the catalog's `redact` paths, what `secret_names` holds secret for every tool, and
the copies of both. The catalog's `keep` paths are spared the last two. Names are compared without
their case, spaces, dashes and underscores, which exports change.
"""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any, cast

from amends.domain import bounds
from amends.domain.catalog.model import Tool
from amends.domain.catalog.templates import Path
from amends.domain.events.models import JSON_FIELDS
from amends.domain.events.tool_results import parsed
from amends.domain.privacy.paths import folded, plain_path
from amends.domain.privacy.secret_copies import Copies
from amends.domain.privacy.secret_names import (
    REDACTED,
    is_card,
    is_card_number,
    is_secret_name,
    is_secret_option,
    may_hold_secret,
    text_without_secrets,
)
from amends.domain.values import exact_json, json_size

_SEPARATOR = r"[\s_-]"
_TRACE_NAMES = {"args": ("inputs", "input", "arguments"), "result": ("output", "content")}
# In a list of headers or of form fields, one of these members names the `value` beside it.
_NAMING_KEYS = ("name", "key", "header", "field", "Name", "Key")
_CHECK_OUTCOMES = ("pass", "fail", "unavailable", "unchecked")  # Of a provider's check of a CVC.


def redacted(fields: dict[str, Any], tool: Tool) -> dict[str, Any]:
    """A copy of an event's fields of data, without secrets."""
    copies, paths = Copies(), [plain_path(path) for path in tool.redact]
    kept = [plain_path(path) for path in tool.keep]
    # An event with both `args` and `inputs` keeps the second as a field of its own.
    paths += [("inputs", *path[1:]) for path in paths if path[0] == "args"]

    def redact_part(part: dict[str, Any]) -> dict[str, Any]:
        for path in paths:
            part = _without_path(part, path, copies, "")
        part = _without_named_secrets(part, kept, copies, "", 0)
        if copies:  # The ledger needs what a template reads, even if it equals a redacted value.
            needed = kept + [plain_path(path) for path in tool.template_paths]
            part = _without_copies(part, needed, copies, "", 0)
        return cast(dict[str, Any], part)

    if "args" not in fields:  # As in an update. An echo of them is then known by its name alone.
        copies.add_names(path[-1] for path in tool.redact if path[0] == "args" and path[1:])
        return redact_part(fields)
    # The args go first and alone, so that they come out the same before the tool ran and after.
    args = redact_part({"args": fields["args"]})
    return fields | args | redact_part({name: fields[name] for name in fields if name != "args"})


def redacted_args(args: bytes, tool: Tool) -> bytes:
    """The JSON of a call's arguments as the ledger would hold it, with its keys sorted.

    It returns the very same bytes if they hold nothing to redact.
    """
    if not (tool.redacts("args") or may_hold_secret(args)):
        return args
    if json_size.excess(text := args.decode(errors="replace")):
        return exact_json.dumps(REDACTED)  # Too deep or too crowded to search.
    whole = exact_json.dumps(value := exact_json.loads(text), sort_keys=True)
    clean = exact_json.dumps(redacted({"args": value}, tool)["args"], sort_keys=True)
    return args if clean == whole else clean


def holds_redacted(value: object) -> bool:
    """Whether any part of a value has been redacted, so that it is not what the tool saw."""
    return REDACTED in exact_json.as_text(value)


def _without_path(value: Any, path: Path, copies: Copies, name: str) -> Any:
    """A copy. `name` is the value's own. A path through a list covers every item."""
    if not path:
        # A whole result or state is full of ids that the other fields rightly hold too.
        if name in JSON_FIELDS and name != "args" and isinstance(value, dict | list):
            _without_named_secrets(value, [], copies, name, 0)
        else:
            copies.add(name, value)
        return None if value is None else REDACTED
    if isinstance(value, dict):
        return value | {
            key: _without_path(item, rest, copies, key)
            for key, item in value.items()
            for rest in _below_key([path], key)
        }
    if isinstance(value, list):
        return [
            _without_path(item, _below_item([path], n)[0], copies, name)
            for n, item in enumerate(value)
        ]
    if isinstance(value, str) and _pattern_for(frozenset(path[:1])).search(value):
        # JSON inside text, as models write arguments, and perhaps broken.
        _without_path(_json_in(value, bounds.NESTING // 2), path, copies, name)
        return REDACTED
    return value


def _without_named_secrets(
    value: Any, kept: list[Path], copies: Copies, name: str, depth: int, is_secret: bool = False
) -> Any:
    """A copy. `name` is the value's own, and `kept` has the catalog's paths from here down."""
    if () in kept or value is None or value == "" or isinstance(value, bool):
        return value  # A flag such as `has_password` gives nothing away.
    if isinstance(value, dict) and (kept or not is_secret):
        label = _label_of(value) if "value" in value or "Value" in value else ""
        members, parent = {}, "card" if is_card(value) else name
        for key, item in value.items():
            field = label if label and key in ("value", "Value") else key
            is_hidden, below = is_secret or is_secret_name(field, parent), _below_key(kept, key)
            members[key] = _without_named_secrets(item, below, copies, field, depth + 1, is_hidden)
        return members
    if isinstance(value, list) and (kept or not is_secret):
        items = []
        for n, item in enumerate(value):
            below = _below_item(kept, n)
            if _is_secret_pair(item) and () not in below:
                copies.add(*item)
                items.append([item[0], REDACTED])
                continue
            is_hidden = is_secret or (n > 0 and is_secret_option(value[n - 1]))
            items.append(_without_named_secrets(item, below, copies, name, depth + 1, is_hidden))
        return items
    if value in _CHECK_OUTCOMES and "cv" in name.lower():
        return value
    if is_secret or is_card_number(name, value):
        if isinstance(value, dict) and folded(name) == ("authorization",) and "id" in value:
            # A record, such as a payment's authorization. Other fields rightly repeat its members.
            _without_named_secrets(value, [], copies, name, depth)
        else:
            copies.add(name, value)
        return REDACTED
    if not isinstance(value, str):
        return value
    if (inner := _json_in(value, bounds.NESTING - depth)) is None:
        return text_without_secrets(value, copies.add)
    clean = _without_named_secrets(inner, kept, copies, name, depth + 1)
    return value if clean == inner else exact_json.as_text(clean)


def _without_copies(value: Any, kept: list[Path], copies: Copies, name: str, depth: int) -> Any:
    if () in kept:
        return value
    if isinstance(value, dict):
        return {
            (copies.redact_key(key) if depth else key): _without_copies(
                item, _below_key(kept, key), copies, key, depth + 1
            )
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [
            _without_copies(item, _below_item(kept, n), copies, name, depth + 1)
            for n, item in enumerate(value)
        ]
    if isinstance(value, str) and (inner := _json_in(value, bounds.NESTING - depth)) is not None:
        clean = _without_copies(inner, kept, copies, name, depth + 1)
        return value if clean == inner else exact_json.as_text(clean)
    return copies.redact_value(value, name)


def _below_key(paths: list[Path], key: str) -> list[Path]:
    """What is left of each path that leads through this key."""
    if not paths:
        return paths
    steps = folded(key)  # A flattened export has keys such as `args.card`.
    return [path[len(steps) :] for path in paths if steps[: len(path)] == path[: len(steps)]]


def _below_item(paths: list[Path], index: int) -> list[Path]:
    return [path[1:] if path[0] == str(index) else path for path in paths]


def _label_of(member: dict[str, Any]) -> str:
    """The name in `{"name": "Authorization", "value": ...}`."""
    return next((label for key in _NAMING_KEYS if isinstance(label := member.get(key), str)), "")


def _is_secret_pair(item: object) -> bool:
    """As `["Authorization", ...]` in a list of headers."""
    match item:
        case [str(name), str()]:
            return is_secret_name(name)
    return False


def _json_in(text: str, nesting: int) -> Any:
    """The object or array that the text holds, or None."""
    return None if isinstance(value := parsed(text, nesting), str) else value


def last_names(paths: Iterable[Path]) -> frozenset[str]:
    """The folded name that ends each path. For a whole field, also what traces call it."""
    names: set[str] = set()
    for path in paths:
        name = next((step for step in reversed(path) if not step.isdecimal()), "")
        names.update(folded(name), _TRACE_NAMES.get(name, ()))
    return frozenset(names)


def without_names(value: Any, names: frozenset[str]) -> Any:
    """A copy with these names redacted at any depth, for a record whose shape is not known."""
    if isinstance(value, dict):
        return {
            key: without_names(item, names) if names.isdisjoint(folded(key)) else REDACTED
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [without_names(item, names) for item in value]
    if isinstance(value, str) and (match := _pattern_for(names).search(value)):
        # Text that ends with the name, as the tool `charge_card` does, has no value after it.
        return value if match.end() == len(value) else REDACTED
    return value


def cannot_be_cut(raw: bytes, paths: Collection[Path]) -> bool:
    """A row of CSV does not name its cells, and a trace has its own names for whole fields."""
    if paths and not raw.lstrip().startswith((b"{", b"[")):
        return True
    return any(len(path) == 1 and path[0] in JSON_FIELDS for path in paths)


def cut_before(raw: bytes, names: frozenset[str]) -> bytes:
    """For bytes that do not parse: drop everything from the first of the names."""
    text = raw.decode(errors="surrogateescape")
    if not (names and (match := _pattern_for(names).search(text))):
        return raw
    return (text[: match.start()] + REDACTED).encode(errors="surrogateescape")


@lru_cache(maxsize=1024)
def _pattern_for(names: frozenset[str]) -> re.Pattern[str]:
    """Where no letter follows, or else `ssn` would be found in `business_name`."""
    spellings = (f"{_SEPARATOR}*+".join(map(re.escape, name)) for name in sorted(names))
    return re.compile(f"(?:{'|'.join(spellings)})(?![a-z])", re.IGNORECASE)
