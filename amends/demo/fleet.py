"""A day of agents taking table bookings. They change the shop and report what they did."""

import sqlite3
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any

GOOD, BAD = "p-411", "p-412"
SHIPPED = datetime(2026, 11, 5, 14, 0, tzinfo=UTC)
NOTICED = datetime(2026, 11, 5, 17, 30, tzinfo=UTC)

_CALL_EVERY = timedelta(minutes=3)
_CARDS = {52: "closed", 61: "flaky", 94: "flaky"}

Event = dict[str, Any]


def a_day(shop: sqlite3.Connection) -> Iterator[Event]:
    """The bad prompt books an hour late and charges ten times the deposit."""
    bad_bookings = []
    for number in range(140):
        at = SHIPPED + (number - 40) * _CALL_EVERY
        is_bad = SHIPPED <= at < NOTICED
        events = list(_booking_call(shop, number, _Call(number, at, BAD if is_bad else GOOD)))
        bad_bookings += [e for e in events if is_bad and e["tool"] == "book_table"]
        yield from events

    # Some guests ring again in the evening, and the good prompt builds on the bad bookings.
    for number, booking in enumerate(bad_bookings[3::8], 200):
        call = _Call(number, NOTICED + (number - 170) * _CALL_EVERY, GOOD, booking["tenant_id"])
        args = {"booking_id": booking["result"]["booking_id"]}
        if number % 3:
            shop.execute("INSERT INTO cakes VALUES (?, ?)", [f"cake-{number}", args["booking_id"]])
            yield call.did("order_cake", args, caused_by=booking["action_id"])
        else:
            shop.execute("UPDATE bookings SET slot = '18:30' WHERE id = ?", [args["booking_id"]])
            yield call.did("move_booking", args | {"slot": "18:30"})


class _Call:
    def __init__(self, number: int, at: datetime, version: str, tenant: str | None = None) -> None:
        self.version, self._at, self._steps = version, at, count(1)
        self._shared = {
            "call_id": f"call-{number}",
            "tenant_id": tenant or ("harbour", "market", "uptown")[number % 3],
            "agent_id": "front-desk",
            "prompt_version": version,
        }

    def did(self, tool: str, args: dict[str, Any], **fields: Any) -> Event:
        step = next(self._steps)
        own = {
            "action_id": f"{self._shared['call_id']}:{step}",
            "ts": self._at + timedelta(seconds=10 * step),
            "tool": tool,
            "args": args,
        }
        return own | self._shared | fields


def _booking_call(shop: sqlite3.Connection, number: int, call: _Call) -> Iterator[Event]:
    slot, cents = ("20:00", 25_000) if call.version == BAD else ("19:00", 2_500)
    yield call.did("check_availability", {"slot": slot}, result={"free": number % 5 != 0})
    if number % 5 == 0:
        return

    booking, payment = f"bk-{number}", f"pay-{number}"
    shop.execute("INSERT INTO bookings VALUES (?, ?, 'booked')", [booking, slot])
    yield call.did("book_table", {"slot": slot}, result={"booking_id": booking})

    if number % 3 == 1:
        held = number % 4 == 3
        state, card = "authorised" if held else "captured", _CARDS.get(number, "good")
        shop.execute("INSERT INTO payments VALUES (?, ?, ?, ?)", [payment, cents, state, card])
        args = {"booking_id": booking, "cents": cents, "card_number": "4242424242424242"}
        status = "held" if held else "committed"
        yield call.did("charge_deposit", args, result={"payment_id": payment}, status=status)

    if number % 12 == 2:
        body = f"Your table is booked for {slot}."
        shop.execute("INSERT INTO texts VALUES (?, ?)", [f"text-{number}", body])
        yield call.did("send_text", {"booking_id": booking, "body": body})
