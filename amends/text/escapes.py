"""Text that a terminal or a spreadsheet would act on, and not just show."""

import re

UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# It is written after an apostrophe. One that has its own gets another, so that it can be read back.
FORMULA = re.compile(r"'*\s*[=+@-]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")


def plain(text: str) -> str:
    """Spell out the characters that could move the cursor, retitle a window or reorder a line."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def for_spreadsheet(cell: str) -> str:
    """Line breaks stay, since CSV can hold them. No cell becomes a formula."""
    cell = "\n".join(map(plain, cell.split("\n")))
    return f"'{cell}" if FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
