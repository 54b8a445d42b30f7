"""A small shop's database, its tools, and the compensators that amends.toml names."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import amends

SCHEMA = """
CREATE TABLE bookings (id TEXT PRIMARY KEY, slot TEXT, state TEXT);
CREATE TABLE payments (id TEXT PRIMARY KEY, cents INTEGER, state TEXT, card TEXT);
CREATE TABLE refunds (key TEXT PRIMARY KEY, payment_id TEXT, cents INTEGER);
CREATE TABLE texts (id INTEGER PRIMARY KEY, phone TEXT, body TEXT);
CREATE TABLE opt_outs (phone TEXT PRIMARY KEY);
CREATE TABLE cakes (id TEXT PRIMARY KEY, booking_id TEXT);
"""
FILE = "shop.sqlite"
UNDO_WINDOW = timedelta(days=90)

# Each payment's cents after refunds. A second refund would make them negative.
CHARGED = """
SELECT id, CASE state WHEN 'released' THEN 0 ELSE cents END
    - (SELECT coalesce(sum(cents), 0) FROM refunds WHERE payment_id = payments.id)
FROM payments
"""


@contextmanager
def records(folder: Path = Path(__file__).parent) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(folder / FILE, timeout=30)) as db, db:
        db.execute("PRAGMA synchronous = OFF")
        yield db


def book_table(db: sqlite3.Connection, booking: str, slot: str) -> dict[str, Any]:
    db.execute("INSERT INTO bookings VALUES (?, ?, 'booked')", [booking, slot])
    return {
        "args": {"slot": slot},
        "result": {"booking_id": booking},
        "prior_state": {"slot": None},
        "new_state": {"slot": slot},
        "window_until": datetime.now(UTC) + UNDO_WINDOW,
    }


def inspect_booking(action: dict[str, Any]) -> Mapping[str, Any]:
    if action.get("drill"):  # `amends drill` made it up, so the shop has no record of it.
        return {}
    with records() as db:
        query = "SELECT slot, state FROM bookings WHERE id = ?"
        slot, state = db.execute(query, [action["external_ref"]]).fetchone()
    return amends.compare(action, {"slot": None if state == "cancelled" else slot})


def cancel_booking(undo: amends.Undo) -> None:
    with records() as db:
        booking = undo.action["external_ref"]
        db.execute("UPDATE bookings SET state = 'cancelled' WHERE id = ?", [booking])


def charge_deposit(
    db: sqlite3.Connection,
    payment: str,
    booking: str,
    cents: int,
    card: str = "good",
    hold: bool = False,
) -> dict[str, Any]:
    state = "authorised" if hold else "captured"
    db.execute("INSERT INTO payments VALUES (?, ?, ?, ?)", [payment, cents, state, card])
    return {
        "args": {"booking_id": booking, "cents": cents, "card_number": "4242424242424242"},
        "result": {"payment_id": payment},
        "status": "held" if hold else "committed",
        "prior_state": {"cents": 0},
        "new_state": {"cents": cents},
        "window_until": datetime.now(UTC) + UNDO_WINDOW,
    }


def inspect_payment(action: dict[str, Any]) -> Mapping[str, Any]:
    if action.get("drill"):
        return {}
    with records() as db:
        _, cents = db.execute(f"{CHARGED} WHERE id = ?", [action["external_ref"]]).fetchone()
        query = "SELECT sum(cents) FROM refunds WHERE payment_id = ? AND key LIKE 'undo-%'"
        [refunded] = db.execute(query, [action["external_ref"]]).fetchone()
    if not refunded or cents < 0:
        return amends.compare(action, {"cents": cents})
    # amends compares the amount with the one it asked for, even if the refund's answer was lost.
    ref = f"refund-of-{action['external_ref']}"
    return {"undone": True, "ref": ref, "amount": _dollars(refunded)}


def refund(undo: amends.Undo) -> amends.Outcome:
    if undo.action.get("drill"):
        return amends.Outcome()
    payment = undo.action["external_ref"]
    with records() as db:
        query = "SELECT cents, card FROM payments WHERE id = ?"
        paid, card = db.execute(query, [payment]).fetchone()
        cents = int(Decimal(str(undo.params.get("amount", _dollars(paid)))) * 100)
        if undo.verb == "cancel":
            if cents != paid:
                raise amends.Failed("an authorisation can be released only as a whole")
            db.execute("UPDATE payments SET state = 'released' WHERE id = ?", [payment])
            return amends.Outcome()
        if card == "closed":
            raise amends.Failed("the card's account is closed")
        # As at a payment provider, only the key keeps a retry from making a second refund.
        key = f"undo-{undo.key}"
        db.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", [key, payment, cents])
    if card == "flaky" and undo.attempt == 1:
        raise ConnectionError("the refund went through, but its answer was lost")
    return amends.Outcome(ref=f"refund-of-{payment}", amount=_dollars(cents))


def _dollars(cents: int) -> Decimal:
    return Decimal(cents).scaleb(-2)


def send_text(task: amends.Undo) -> amends.Outcome:
    return amends.Outcome(ref=_send(task.action["args"]["to"], task.action["args"]["body"]))


def send_correction(undo: amends.Undo) -> amends.Outcome:
    sent = _send(undo.action["args"]["to"], undo.params["message"])
    return amends.Outcome("compensated", ref=sent)


def _send(to: str, body: str) -> str:
    """Send a text. Every call sends another, so the catalog says `idempotent = false`."""
    with records() as db:
        sent = db.execute("INSERT INTO texts (phone, body) VALUES (?, ?)", [to, body])
    return f"text-{sent.lastrowid}"
