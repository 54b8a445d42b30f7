"""Finds a redacted value where something else repeats it, such as a result or an error's text.

The shorter a value is, the likelier it turns up by chance, so the more narrowly it is matched:

- 8 characters or more, and not a plain word: anywhere, even inside a longer word or a key.
- 6 or more: as a whole word or number.
- 4 or more: as a field's whole text.
- Fewer, like a CVC of 123: only in a field of the same name, or just after that name in a text.
"""

import json
import re
from collections.abc import Iterable
from itertools import islice
from urllib.parse import quote, quote_plus

from amends.domain.privacy.secret_names import REDACTED

_ANYWHERE_CHARS = 8
_WHOLE_WORD_CHARS = 6
_WHOLE_FIELD_CHARS = 4
# This many values are searched for one by one. Any further values are found only as whole words.
_MAX_SEARCHED = 100
_LONG_WORD = re.compile(r"\w[\w.+@-]{4,}\w")
_NAME_DISTANCE = 24  # How far before a short value its name may end, as in "the PIN is now 1234".
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SCHEME = re.compile(r"(?:basic|bearer|token) +(\S+)", re.IGNORECASE)
_GROUPED_DIGITS = re.compile(r"\+?\d(?:[ -]?\d){8,18}", re.ASCII)


class CopyFinder:
    """The values that have been redacted from one event."""

    def __init__(self) -> None:
        self._names: dict[str, set[str]] = {}  # For each value, the last word of each of its names.
        self._fields: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._names or self._fields)

    def add_names(self, names: Iterable[str]) -> None:
        """Treat any field with one of these names as a copy, when the values are not known."""
        self._fields.update(map(_letters, names))

    def add(self, name: str, value: object) -> None:
        if isinstance(value, dict):
            for key, item in value.items():
                self.add(key, item)
        elif isinstance(value, list):
            for item in value:
                self.add(name, item)
        elif value is not None and not isinstance(value, bool):
            text = str(value).strip()
            is_worth_finding = len(text) >= _WHOLE_FIELD_CHARS or text.isalnum()
            if is_worth_finding and REDACTED not in text:
                for spelling in _spellings(text):
                    self._names.setdefault(spelling, set()).add(_last_word(name))

    def redact_value(self, value: object, name: str = "") -> object:
        """Return the text or number of the field `name`, without the secrets."""
        if value is None or isinstance(value, bool):
            return value
        text = str(value)
        if self._fields and _letters(name) in self._fields:
            return REDACTED
        if names := self._names.get(text):
            min_chars = _WHOLE_FIELD_CHARS if isinstance(value, str) else _WHOLE_WORD_CHARS
            if len(text) >= min_chars or _last_word(name) in names:
                return REDACTED
        if not isinstance(value, str):
            return value
        for secret in self._found_in(text):
            text = REDACTED.join(self._redact_secret(secret, part) for part in text.split(REDACTED))
        if len(self._names) > _MAX_SEARCHED:
            text = _LONG_WORD.sub(
                lambda word: REDACTED if word[0] in self._names else word[0], text
            )
        return text

    def redact_key(self, key: str) -> str:
        for secret in [key] if key in self._names else self._found_in(key):
            if _is_distinctive(secret) and not _is_like_a_name(secret):
                key = key.replace(secret, REDACTED)
        return key

    def _found_in(self, text: str) -> list[str]:
        """Return the secrets in the text, longest first, because one may contain another."""
        secrets = [secret for secret in islice(self._names, _MAX_SEARCHED) if secret in text]
        return sorted(secrets, key=len, reverse=True)

    def _redact_secret(self, secret: str, text: str) -> str:
        if _is_distinctive(secret):
            return text.replace(secret, REDACTED)
        pieces, kept_to, start = [], 0, text.find(secret)
        while start >= 0:
            end = start + len(secret)
            if _is_whole_word(text, start, end) and (
                len(secret) >= _WHOLE_WORD_CHARS or self._follows_its_name(secret, text, start)
            ):
                pieces += [text[kept_to:start], REDACTED]
                kept_to = end
            start = text.find(secret, end)
        return "".join([*pieces, text[kept_to:]])

    def _follows_its_name(self, secret: str, text: str, start: int) -> bool:
        words = _WORD.findall(text[max(0, start - _NAME_DISTANCE) : start])
        return not self._names[secret].isdisjoint(word.lower() for word in words)


def _spellings(text: str) -> list[str]:
    """Return the text, its URL and JSON escapes, its bare token and its regrouped digits."""
    spellings = [text]
    if credentials := _SCHEME.fullmatch(text):
        spellings.append(credentials[1])
    elif _GROUPED_DIGITS.fullmatch(text):
        digits = re.sub(r"\D", "", text)
        fours = [digits[at : at + 4] for at in range(0, len(digits), 4)]
        spellings += [digits, " ".join(fours), "-".join(fours)]
    if len(text) >= _WHOLE_WORD_CHARS and not (text.isascii() and text.isalnum()):
        raw = text.encode(errors="replace")
        spellings += [quote(raw, safe=""), quote_plus(raw), json.dumps(text)[1:-1]]
    return spellings


def _is_distinctive(secret: str) -> bool:
    is_word = secret.isalpha() and len(secret) < 2 * _ANYWHERE_CHARS
    return len(secret) >= _ANYWHERE_CHARS and not is_word


def _is_like_a_name(secret: str) -> bool:
    return secret.replace("_", "").isalpha()


def _is_whole_word(text: str, start: int, end: int) -> bool:
    return not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum())


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _last_word(name: str) -> str:
    return "".join(_WORD.findall(name)[-1:]).lower()
