"""Keeps agents' text as text in a terminal and in a spreadsheet."""

import re

from amends.ledger.live_text import FORMULA, UNPRINTABLE

_NUMBER = re.compile(r"-\d+(\.\d+)?")


def plain(text: str) -> str:
    """Spell out the characters that could move the cursor, retitle a window or reorder a line."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def for_spreadsheet(cell: str) -> str:
    """Line breaks stay, since CSV can hold them. No cell becomes a formula."""
    cell = "\n".join(map(plain, cell.split("\n")))
    return f"'{cell}" if FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
