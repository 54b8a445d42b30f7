"""A booking system whose holds run out by themselves. Run it to list what is taken."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import amends

FILE = Path(__file__).parent / "state" / "holds.sqlite"
IN_EFFECT = "(until IS NULL OR until > ?)"


def sql(statement: str, *values: object) -> list[Any]:
    FILE.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(FILE)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS holds (key TEXT PRIMARY KEY, what TEXT, until REAL)")
        return db.execute(statement, values).fetchall()


def place(key: str, what: str, seconds: float) -> None:
    sql("INSERT OR IGNORE INTO holds VALUES (?, ?, ?)", key, what, time.time() + seconds)


def confirm(key: str) -> None:
    statement = f"UPDATE holds SET until = NULL WHERE key = ? AND {IN_EFFECT} RETURNING key"
    if not sql(statement, key, time.time()):
        raise LookupError("The hold has run out.")


def release(undo: amends.Undo) -> None:
    sql("DELETE FROM holds WHERE key = ?", undo.action["idempotency_key"])


if __name__ == "__main__":
    for what, until in sql(f"SELECT what, until FROM holds WHERE {IN_EFFECT}", time.time()):
        print(what, "is held" if until else "is booked")
