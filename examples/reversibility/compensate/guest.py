"""What a guest sees, on a card statement and in an inbox. Run it to print that."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

import amends

FILE = Path(__file__).parent / "state" / "guest.sqlite"


def sql(statement: str, *values: object) -> list[Any]:
    FILE.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(FILE)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS seen (key TEXT UNIQUE, place TEXT, line TEXT)")
        return db.execute(statement, values).fetchall()


def add(key: str, place: str, line: str) -> None:
    """Nothing is ever taken off, and a key that comes again adds nothing."""
    sql("INSERT OR IGNORE INTO seen VALUES (?, ?, ?)", key, place, line)


def refund(undo: amends.Undo) -> amends.Outcome:
    add(undo.key, "card", f"refund {undo.action['amount']} USD")
    return amends.Outcome(amount=undo.action["amount"])


def correct(undo: amends.Undo) -> None:
    add(undo.key, "inbox", undo.params["message"])


if __name__ == "__main__":
    for place, line in sql("SELECT place, line FROM seen ORDER BY rowid"):
        print(f"{place}: {line}")
