"""Checks what the ledger says against the shop's own records."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from amends.demo import fleet, shop
from amends.demo.live_agents import BAD_CALL, GOOD_CALL, GUEST, RIGHT_TEXT, WRONG_TEXT


class Check(TypedDict):
    what: str
    shop: int
    ledger: int
    agree: bool


def reconcile(folder: Path, actions: Sequence[Mapping[str, Any]]) -> list[Check]:
    """Compare the shop's records with the ledger's row by row, and not only by count."""

    def in_state(tool: str, state: str) -> list[Mapping[str, Any]]:
        return [a for a in actions if (a["tool"], a["undo_state"]) == (tool, state)]

    def refs(rows: Sequence[Mapping[str, Any]]) -> list[tuple[Any, ...]]:
        return [(row["external_ref"],) for row in rows]

    refunds = [
        (a["external_ref"], int(Decimal(a["undone_amount"]) * 100))
        for a in in_state("charge_deposit", "reversed")
    ]
    good_bookings = [a for a in in_state("book_table", "none") if a["prompt_version"] == fleet.GOOD]
    bookings = [a for a in actions if a["tool"] == "book_table" and a["call_id"] != BAD_CALL]
    proposed = [a for a in actions if a["call_id"] == GOOD_CALL]
    comparisons = {
        "bookings made, none since the freeze": ("SELECT id FROM bookings", refs(bookings)),
        "texts withdrawn and never sent": (
            f"VALUES ('{WRONG_TEXT}'), ('{RIGHT_TEXT}') EXCEPT SELECT body FROM texts",
            [(a["args"]["body"],) for a in proposed if a["undo_state"] == "cancelled"],
        ),
        "texts sent after their delay": (
            f"SELECT body FROM texts WHERE phone = '{GUEST}'",
            [(a["args"]["body"],) for a in proposed if a["status"] == "committed"],
        ),
        "bookings cancelled": (
            "SELECT id FROM bookings WHERE state = 'cancelled'",
            refs(in_state("book_table", "reversed")),
        ),
        "deposits refunded, once each": ("SELECT payment_id, cents FROM refunds", refunds),
        "card holds released": (
            "SELECT id FROM payments WHERE state = 'released'",
            refs(in_state("charge_deposit", "cancelled")),
        ),
        "good bookings untouched": (
            "SELECT id FROM bookings WHERE state = 'booked' AND slot = '19:00'",
            refs(good_bookings),
        ),
        "cakes for a cancelled booking": (
            "SELECT booking_id FROM cakes JOIN bookings ON bookings.id = booking_id "
            "WHERE state = 'cancelled'",
            [(a["args"]["booking_id"],) for a in in_state("order_cake", "orphaned")],
        ),
    }
    checks = []
    with shop.records(folder) as records:
        for what, (query, in_ledger) in comparisons.items():
            in_shop = records.execute(query).fetchall()
            agree = sorted(in_shop) == sorted(in_ledger)
            checks.append(Check(what=what, shop=len(in_shop), ledger=len(in_ledger), agree=agree))
    return checks
