"""Guesses a tool's catalog entry from its name, and from the names in its args and results."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from amends.domain.catalog.findings import Usage
from amends.domain.catalog.templates import Path
from amends.domain.privacy.paths import has_secret_name

Keys = dict[str, str | list[str]]

_READS = frozenset(
    {"calculate", "check", "count", "describe", "fetch", "find", "get", "list", "look", "lookup"}
    | {"query", "read", "retrieve", "search", "show", "view"}
)
# A name that starts like a read is not one if it has such a word: get_or_create, check_in.
_MORE_THAN_A_READ = frozenset({"and", "or", "then", "in", "out"})
# Keywords by class, the most serious class first.
_WRITES = {
    5: "sign signature contract consent waiver legal",
    3: "charge refund pay payment payout capture transfer deposit credit debit invoice purchase",
    4: "send email mail sms text message notify reply publish tweet",
    2: "book reserve order cancel delete remove create schedule modify exchange return move",
    1: "note tag label draft log save set update add",
}
_DEFAULT_CLASS = 2

_REFS = ("id", "sid", "uuid", "ref", "reference")
_MINOR_UNITS = ("cents", "pence", "minor")
_AMOUNTS = (*_MINOR_UNITS, "amount", "total", "price")
# Names that may be secret. Those that are always redacted need no entry in a draft.
_SECRET = re.compile(
    r"\b(password|passwd|passcode|secret|token|authorization|cvv|cvc|pin|pan|ssn|iban|passport|dob"
    r"|(api|private|access) ?key|(card|account|routing) ?(number|num|no)|date of birth|card$)\b"
)

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# Any other key is probably data, such as an address, and may not fit in a template.
_NAME = re.compile(r"[A-Za-z_]([A-Za-z_ -]{0,60}[A-Za-z_])?\d?")
_DEPTH = 4


class _Leaf(NamedTuple):
    path: Path
    in_list: bool  # A template cannot name a value inside a list, though `redact` can.
    is_scalar: bool


def guess_class(name: str, usage: Usage) -> tuple[int, str]:
    """Return a class, and the reason for it."""
    if usage.class_ is not None:
        return usage.class_, "it is the highest class that its events state"
    words = _words(name)
    verb = next(iter(_words(re.split(r"__|[./:]", name)[-1])), "")
    if verb in _READS and _MORE_THAN_A_READ.isdisjoint(words):
        return 0, f"its name starts with '{verb}'"
    for class_, keywords in _WRITES.items():
        if word := next((word for word in words if word in keywords.split()), None):
            return class_, f"its name has '{word}'"
    return _DEFAULT_CLASS, "its name gives no hint, so it is assumed to write"


def guess_keys(name: str, class_: int, samples: Iterable[Mapping[str, Any]]) -> Keys:
    """Guess `ref`, `amount`, `currency` and `redact` from the key names in the samples."""
    counts = Counter(leaf for sample in samples for leaf in set(_leaves(sample)))
    leaves = sorted(counts, key=lambda leaf: (len(leaf.path), -counts[leaf], leaf.path))
    secrets = [leaf.path for leaf in leaves if _is_secret(leaf.path)]
    paths = [x.path for x in leaves if x.is_scalar and not x.in_list and x.path not in secrets]

    keys: Keys = {}
    if class_ and (ref := _guess_ref(name, paths)):
        keys["ref"] = _template(ref)
    if class_ and (amounts := _ending_in(_AMOUNTS, paths)):
        keys["amount"] = _template(amounts[0])
        keys["amount_unit"] = "minor" if _words(amounts[0][-1])[-1] in _MINOR_UNITS else "major"
        if currencies := _ending_in(["currency"], paths):
            keys["currency"] = _template(currencies[0])
    if to_redact := {".".join(path) for path in secrets if not has_secret_name(path)}:
        keys["redact"] = sorted(to_redact)
    return keys


def _guess_ref(name: str, paths: Sequence[Path]) -> Path | None:
    """Find an id that the tool returned. An id that was passed in belongs to another record."""
    argument_names = {path[-1] for path in paths if path[0] == "args"}
    expected = {*_words(name), *_REFS}
    ids = [path for path in _ending_in(_REFS, paths) if path[-1] not in argument_names]
    return min(
        ids, key=lambda path: (len(path), not expected.issuperset(_words(path[-1]))), default=None
    )


def _leaves(value: object, path: Path = (), in_list: bool = False) -> Iterator[_Leaf]:
    """Yield every key path in the value, without descending into secrets."""
    if len(path) > 1:
        yield _Leaf(path, in_list, value is not None and not isinstance(value, dict | list | bool))
    if len(path) >= _DEPTH or _is_secret(path):
        return
    for container in value if isinstance(value, list) else [value]:
        for key, item in container.items() if isinstance(container, dict) else ():
            if _NAME.fullmatch(key):
                yield from _leaves(item, (*path, key), in_list or container is not value)


def _ending_in(endings: Sequence[str], paths: Iterable[Path]) -> list[Path]:
    return [path for path in paths if any(word in endings for word in _words(path[-1])[-1:])]


def _is_secret(path: Path) -> bool:
    if len(path) < 2:
        return False
    return has_secret_name(path) or bool(_SECRET.search(" ".join(_words(path[-1]))))


def _template(path: Path) -> str:
    return "{" + ".".join(path) + "}"


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]
