"""A small shop's own records, and the two compensators that amends.toml names."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import amends

SCHEMA = """
CREATE TABLE bookings (id TEXT PRIMARY KEY, slot TEXT, state TEXT);
CREATE TABLE payments (id TEXT PRIMARY KEY, cents INTEGER, state TEXT, card TEXT);
CREATE TABLE refunds (key TEXT PRIMARY KEY, payment_id TEXT, cents INTEGER);
CREATE TABLE texts (id TEXT PRIMARY KEY, body TEXT);
CREATE TABLE cakes (id TEXT PRIMARY KEY, booking_id TEXT);
"""
FILE = "shop.sqlite"


@contextmanager
def records(folder: Path = Path(__file__).parent) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(folder / FILE, timeout=30)) as db, db:
        db.execute("PRAGMA synchronous = OFF")
        yield db


def cancel_booking(undo: amends.Undo) -> None:
    with records() as db:
        booking = undo.action["external_ref"]
        db.execute("UPDATE bookings SET state = 'cancelled' WHERE id = ?", [booking])


def refund(undo: amends.Undo) -> amends.Outcome:
    payment = undo.action["external_ref"]
    with records() as db:
        query = "SELECT cents, card FROM payments WHERE id = ?"
        cents, card = db.execute(query, [payment]).fetchone()
        if undo.verb == "cancel":
            db.execute("UPDATE payments SET state = 'released' WHERE id = ?", [payment])
            return amends.Outcome()
        if card == "closed":
            raise amends.Failed("the card's account is closed")
        # As at a payment provider, only the key stands between a retry and a second refund.
        db.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", [undo.key, payment, cents])
    if card == "flaky" and undo.attempt == 1:
        raise ConnectionError("the refund went through, but its answer was lost")
    return amends.Outcome(ref=f"refund-of-{payment}", amount=undo.action["amount"])
