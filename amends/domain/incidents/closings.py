"""Which closings of an incident count. An incident is closed once after each of its plans."""

from bisect import bisect
from collections.abc import Iterable, Sequence

from amends.domain.undo.entries import UndoControl


def closings_by_plan(
    seal_offsets: Sequence[int], closings: Iterable[tuple[int, UndoControl]]
) -> dict[int, UndoControl]:
    """Map a number of plans to the first closing that followed that many. Give both in log order.

    The log decides between two people who close at once, so no clock is compared.
    """
    first: dict[int, UndoControl] = {}
    for offset, closing in closings:
        first.setdefault(bisect(seal_offsets, offset), closing)
    return first
