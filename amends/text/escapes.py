"""Escapes text that a terminal or a spreadsheet would execute instead of showing."""

import re

UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A formula gets a leading apostrophe. If it has one already it gets another, so that it reads back.
FORMULA = re.compile(r"'*\s*[=+@-]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")


def escape_unprintable(text: str) -> str:
    """Escape the characters that could move the cursor, retitle a window or reorder a line."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def for_spreadsheet(cell: str) -> str:
    """Escape a cell so that it cannot become a formula. Line breaks stay, since CSV allows them."""
    cell = "\n".join(map(escape_unprintable, cell.split("\n")))
    return f"'{cell}" if FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
