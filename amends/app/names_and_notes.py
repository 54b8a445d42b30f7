"""Validates the names and notes that people store in the ledger."""

from amends.domain import bounds
from amends.domain.errors import Misuse, quoted


def checked_name(text: str, flag: str) -> str:
    is_trimmed = text == text.strip().lstrip("-")
    if not (0 < len(text) <= bounds.NAME_CHARS and text.isprintable() and is_trimmed):
        raise Misuse(
            f"{flag}: {quoted(text)} should be 1 to {bounds.NAME_CHARS} printable characters, "
            "with no space at either end, and no dash in front."
        )
    return text


def checked_note(text: str | None, flag: str) -> str | None:
    if text and len(text) > bounds.NOTE_CHARS:
        raise Misuse(f"{flag} may have {bounds.NOTE_CHARS:,} characters at most.")
    return text or None
