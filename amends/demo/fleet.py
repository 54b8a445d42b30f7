"""A day of agents taking table bookings. They change the shop and report what they did."""

import sqlite3
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any

from amends.demo import shop

GOOD, BAD = "p-411", "p-412"
SHIPPED = datetime(2026, 11, 5, 14, 0, tzinfo=UTC)
NOTICED = datetime(2026, 11, 5, 17, 30, tzinfo=UTC)

_CALL_EVERY = timedelta(minutes=3)
_CARDS = {52: "closed", 61: "flaky", 94: "flaky"}
_SAME_GUEST = {74: 62}
_OPTS_OUT = 86

Event = dict[str, Any]


def simulate_day(db: sqlite3.Connection) -> Iterator[Event]:
    """Yield the day's events. The bad prompt books an hour late, with ten times the deposit."""
    bad_bookings = []
    for number in range(140):
        at = SHIPPED + (number - 40) * _CALL_EVERY
        is_bad = SHIPPED <= at < NOTICED
        guest = _SAME_GUEST.get(number, number)
        events = list(_booking_call(db, number, _Call(number, at, BAD if is_bad else GOOD, guest)))
        bad_bookings += [(guest, e) for e in events if is_bad and e["tool"] == "book_table"]
        yield from events

    # Some guests ring again in the evening, and the good prompt builds on the bad bookings.
    for number, (guest, booking) in enumerate(bad_bookings[3::8], 200):
        call = _Call(number, NOTICED + (number - 170) * _CALL_EVERY, GOOD, guest)
        args = {"booking_id": booking["result"]["booking_id"]}
        if number % 3:
            db.execute("INSERT INTO cakes VALUES (?, ?)", [f"cake-{number}", args["booking_id"]])
            yield call.record("order_cake", args, caused_by=booking["action_id"])
        else:
            db.execute("UPDATE bookings SET slot = '18:30' WHERE id = ?", [args["booking_id"]])
            states = {"prior_state": booking["new_state"], "new_state": {"slot": "18:30"}}
            yield call.record("move_booking", args | {"slot": "18:30"}, **states)

    # One guest who got a wrong text opts out of further texts.
    call = _Call(210, NOTICED + 40 * _CALL_EVERY, GOOD, _OPTS_OUT)
    db.execute("INSERT INTO opt_outs VALUES (?)", [_phone(_OPTS_OUT)])
    yield call.record("opt_out", {"to": _phone(_OPTS_OUT)})


def _phone(guest: int) -> str:
    return f"+120255501{guest % 100:02}"


class _Call:
    def __init__(self, number: int, at: datetime, version: str, guest: int) -> None:
        self.version, self.guest, self._at, self._steps = version, guest, at, count(1)
        self._shared = {
            "call_id": f"call-{number}",
            "tenant_id": ("harbour", "market", "uptown")[guest % 3],
            "subject": f"guest-{guest}",
            "agent_id": "front-desk",
            "prompt_version": version,
        }

    def record(self, tool: str, args: dict[str, Any], **fields: Any) -> Event:
        step, call_id = next(self._steps), self._shared["call_id"]
        event = {
            "action_id": f"{call_id}:{step}",
            "ts": self._at + timedelta(seconds=10 * step),
            "tool": tool,
            "args": args,
        }
        if tool != "check_availability":
            event["url"] = f"https://example.com/recordings/{call_id}"
        return event | self._shared | fields


def _booking_call(db: sqlite3.Connection, number: int, call: _Call) -> Iterator[Event]:
    slot, cents = ("20:00", 25_000) if call.version == BAD else ("19:00", 2_500)
    yield call.record("check_availability", {"slot": slot}, result={"free": number % 5 != 0})
    if number % 5 == 0:
        return

    booking, payment = f"bk-{number}", f"pay-{number}"
    yield call.record("book_table", **shop.book_table(db, booking, slot))

    if number % 3 == 1:
        card, hold = _CARDS.get(number, "good"), number % 4 == 3
        charged = shop.charge_deposit(db, payment, booking, cents, card=card, hold=hold)
        yield call.record("charge_deposit", **charged)

    if number % 12 == 2:
        to, body = _phone(call.guest), f"Your table is booked for {slot}."
        db.execute("INSERT INTO texts (phone, body) VALUES (?, ?)", [to, body])
        yield call.record(
            "send_text", {"booking_id": booking, "to": to, "slot": slot, "body": body}
        )
