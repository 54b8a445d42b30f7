"""Decides from the beginning of a text whether it is JSON, and whether it is JSON Lines."""

import re
from itertools import pairwise

from amends.domain import bounds
from amends.domain.errors import Unreadable
from amends.domain.events.parser import parse
from amends.domain.events.truncation import without_deep_members
from amends.domain.values import exact_json

_FIRST_OBJECT = re.compile(r'[\s\[\ufeff]*+\{\s*+["}]')


def starts_with_object(head: str) -> bool:
    """Return whether the text starts with a JSON object, which a title above CSV never does."""
    return bool(_FIRST_OBJECT.match(head))


def may_be_json(head: str) -> bool:
    """Return whether the text may be JSON, allowing for a broken first line."""
    lines = _lines(head)
    if not lines or lines[0].startswith(("[", "{")):
        return True
    return any(line.startswith("{") and line.endswith("}") for line in lines)


def is_document(head: str) -> bool:
    """Return whether the text is an array or pretty-printed objects, and so not JSON Lines."""
    first, *rest = _lines(head) or [""]
    if not first.startswith(("[", "{")):
        return False
    if not rest:
        return first.startswith("[")
    if _parses(first):
        return first.startswith("[") and (rest[0] == "[" or not rest[0].startswith(("[", "{")))
    if first == "[" or _starts_with_valid_value("\n".join([first, *rest])):
        return True
    if first.startswith("[{") and first.endswith("},") and _parses(first[1:-1]):
        return True
    if first.endswith("[") and rest[0].endswith("},") and _parses(rest[0][:-1]):
        return True
    if _has_standalone_line(rest, is_whole=len(head) < bounds.PIECE_CHARS):
        return False
    continues = first.endswith(("{", "[", ":")) or rest[0].startswith(('"', "}", ","))
    return first.startswith("[") or continues


def _lines(head: str) -> list[str]:
    return list(filter(None, (line.strip(" \t\r\ufeff") for line in head.split("\n"))))


def _has_standalone_line(lines: list[str], is_whole: bool) -> bool:
    """Look for a value with no comma or closing bracket after it, which no document has."""
    return any(
        line.startswith(("[", "{")) and not after.startswith((",", "]", "}")) and _parses(line)
        for line, after in pairwise([*lines, ""] if is_whole else lines)
    )


def _parses(text: str) -> bool:
    try:
        parse(without_deep_members(text))
    except Unreadable:
        return False
    return True


def _starts_with_valid_value(text: str) -> bool:
    try:
        exact_json.scan(text, 0)
    except (ValueError, RecursionError):
        return False
    return True
