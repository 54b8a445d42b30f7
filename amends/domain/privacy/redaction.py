"""Removes secrets from events and rejects.

It removes the catalog's `redact` paths, the values that `secret_names` treats as secret for every
tool, and copies of both. The catalog's `keep` paths are exempt from the last two.
"""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any, cast

from amends.domain import bounds
from amends.domain.catalog.model import Tool
from amends.domain.catalog.templates import Path
from amends.domain.events.models import JSON_FIELDS
from amends.domain.events.tool_results import parse_result
from amends.domain.privacy import secret_names
from amends.domain.privacy.paths import plain_path, split_name
from amends.domain.privacy.secret_copies import CopyFinder
from amends.domain.privacy.secret_names import REDACTED, is_secret_name
from amends.domain.values import exact_json, json_size

_SEPARATOR = r"[\s_-]"
_TRACE_NAMES = {"args": ("inputs", "input", "arguments"), "result": ("output", "content")}
# In a list of headers or of form fields, one of these members names the `value` beside it.
_NAMING_KEYS = ("name", "key", "header", "field", "Name", "Key")
_CHECK_OUTCOMES = ("pass", "fail", "unavailable", "unchecked")  # Results of a provider's CVC check.


def redacted(fields: dict[str, Any], tool: Tool) -> dict[str, Any]:
    """Return a copy of an event's data fields, without secrets."""
    copies, paths = CopyFinder(), [plain_path(path) for path in tool.redact]
    kept = [plain_path(path) for path in tool.keep]
    # An event with both `args` and `inputs` keeps `inputs` as an extra field.
    paths += [("inputs", *path[1:]) for path in paths if path[0] == "args"]

    def redact_part(part: dict[str, Any]) -> dict[str, Any]:
        for path in paths:
            part = _without_path(part, path, copies, "")
        part = _without_named_secrets(part, kept, copies, "", 0)
        if copies:  # The ledger needs what a template reads, even if it equals a redacted value.
            needed = kept + [plain_path(path) for path in tool.template_paths]
            part = _without_copies(part, needed, copies, "", 0)
        return cast(dict[str, Any], part)

    if "args" not in fields:  # An update has none, so a copy of them is recognised by its name.
        copies.add_names(path[-1] for path in tool.redact if path[0] == "args" and path[1:])
        return redact_part(fields)
    # Redact the args alone, so that they come out the same before and after the tool has run.
    args = redact_part({"args": fields["args"]})
    return fields | args | redact_part({name: fields[name] for name in fields if name != "args"})


def redacted_args(args: bytes, tool: Tool) -> bytes:
    """Redact a tool call's JSON arguments and sort their keys. Return `args` itself if clean."""
    if not (tool.redacts("args") or secret_names.may_hold_secret(args)):
        return args
    if json_size.why_too_large(text := args.decode(errors="replace")):
        return exact_json.dumps(REDACTED)  # Too deep or too large to search.
    whole = exact_json.dumps(value := exact_json.loads(text), sort_keys=True)
    clean = exact_json.dumps(redacted({"args": value}, tool)["args"], sort_keys=True)
    return args if clean == whole else clean


def contains_redacted(value: object) -> bool:
    """Return whether any part of a value was redacted, so that it is not what the tool saw."""
    return REDACTED in exact_json.as_text(value)


def _without_path(value: Any, path: Path, copies: CopyFinder, name: str) -> Any:
    """Redact `path` in a copy of the field `name`. A path through a list covers every item."""
    if not path:
        # A whole result or state is full of ids that other fields may rightly repeat.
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
    value: Any, kept: list[Path], copies: CopyFinder, name: str, depth: int, is_secret: bool = False
) -> Any:
    """Return a redacted copy of the field `name`. `kept` has the `keep` paths from here down."""
    if () in kept or value is None or value == "" or isinstance(value, bool):
        return value  # A flag such as `has_password` gives nothing away.
    if isinstance(value, dict) and (kept or not is_secret):
        label = _name_beside_value(value) if "value" in value or "Value" in value else ""
        members, parent = {}, "card" if secret_names.is_card(value) else name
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
            is_hidden = is_secret or (n > 0 and secret_names.is_secret_option(value[n - 1]))
            items.append(_without_named_secrets(item, below, copies, name, depth + 1, is_hidden))
        return items
    if value in _CHECK_OUTCOMES and "cv" in name.lower():
        return value
    if is_secret or secret_names.is_card_number(name, value):
        if isinstance(value, dict) and split_name(name) == ("authorization",) and "id" in value:
            # This is a record, such as a payment's authorization. Other fields may repeat its ids.
            _without_named_secrets(value, [], copies, name, depth)
        else:
            copies.add(name, value)
        return REDACTED
    if not isinstance(value, str):
        return value
    if (inner := _json_in(value, bounds.NESTING - depth)) is None:
        return secret_names.text_without_secrets(value, copies.add)
    clean = _without_named_secrets(inner, kept, copies, name, depth + 1)
    return value if clean == inner else exact_json.as_text(clean)


def _without_copies(value: Any, kept: list[Path], copies: CopyFinder, name: str, depth: int) -> Any:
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
    """Return the rest of each path that leads through this key."""
    if not paths:
        return paths
    steps = split_name(key)  # A flattened export has keys such as `args.card`.
    return [path[len(steps) :] for path in paths if steps[: len(path)] == path[: len(steps)]]


def _below_item(paths: list[Path], index: int) -> list[Path]:
    return [path[1:] if path[0] == str(index) else path for path in paths]


def _name_beside_value(member: dict[str, Any]) -> str:
    return next((label for key in _NAMING_KEYS if isinstance(label := member.get(key), str)), "")


def _is_secret_pair(item: object) -> bool:
    """Recognise a pair such as `["Authorization", ...]` in a list of headers."""
    match item:
        case [str(name), str()]:
            return is_secret_name(name)
    return False


def _json_in(text: str, nesting: int) -> Any:
    return None if isinstance(value := parse_result(text, nesting), str) else value


def last_names(paths: Iterable[Path]) -> frozenset[str]:
    """Return the last name of each path. For a whole field, add the names that traces use."""
    names: set[str] = set()
    for path in paths:
        name = next((step for step in reversed(path) if not step.isdecimal()), "")
        names.update(split_name(name), _TRACE_NAMES.get(name, ()))
    return frozenset(names)


def without_names(value: Any, names: frozenset[str]) -> Any:
    """Return a copy with these names redacted at any depth, for a record of unknown shape."""
    if isinstance(value, dict):
        return {
            key: without_names(item, names) if names.isdisjoint(split_name(key)) else REDACTED
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [without_names(item, names) for item in value]
    if isinstance(value, str) and (match := _pattern_for(names).search(value)):
        # If the text ends with the name, like the tool `charge_card`, no value follows the name.
        return value if match.end() == len(value) else REDACTED
    return value


def cannot_be_cut(raw: bytes, paths: Collection[Path]) -> bool:
    """A secret cannot be found by name in a CSV row, or in a trace that renames whole fields."""
    if paths and not raw.lstrip().startswith((b"{", b"[")):
        return True
    return any(len(path) == 1 and path[0] in JSON_FIELDS for path in paths)


def cut_before(raw: bytes, names: frozenset[str]) -> bytes:
    """Drop everything from the first of the names, for bytes that cannot be parsed."""
    text = raw.decode(errors="surrogateescape")
    if not (names and (match := _pattern_for(names).search(text))):
        return raw
    return (text[: match.start()] + REDACTED).encode(errors="surrogateescape")


@lru_cache(maxsize=1024)
def _pattern_for(names: frozenset[str]) -> re.Pattern[str]:
    """Match any of the names. No letter may follow, or `ssn` would match in `business_name`."""
    spellings = (f"{_SEPARATOR}*+".join(map(re.escape, name)) for name in sorted(names))
    return re.compile(f"(?:{'|'.join(spellings)})(?![a-z])", re.IGNORECASE)
