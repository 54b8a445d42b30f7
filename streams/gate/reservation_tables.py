"""The SQLite tables for reservations, the answers to holds, and each limit's used budget."""

import sqlite3
from decimal import Decimal
from functools import reduce

from amends.domain.actions.action import Key
from amends.domain.gate.controls import Budget
from amends.domain.gate.holds import Grant, Hold, HoldsForgotten
from amends.domain.gate.reservations import Reservation
from amends.domain.values.money import EXACT

FORMAT = 4

_TABLES = {
    "bookings": "(tenant_id, action_id, offset, at, unused_terms, body, "
    "PRIMARY KEY (tenant_id, action_id))",
    # Ids whose hold ran as an approved action that has a different id.
    "aliases": "(tenant_id, action_id, ran_as, PRIMARY KEY (tenant_id, action_id))",
    "grants": "(offset INTEGER PRIMARY KEY, nonce, body)",
    # Amounts are text, and are added up in Python, exactly.
    "charges": "(account, at, tenant_id, action_id, currency, amount, effects, "
    "PRIMARY KEY (account, at, tenant_id, action_id)) WITHOUT ROWID",
    # Cached totals of an account's charges from `since` on: money, or a count if no currency.
    "sums": "(account, currency, since, total, PRIMARY KEY (account, currency)) WITHOUT ROWID",
    "progress": "(one INTEGER PRIMARY KEY, position, clock, last_offset, last_crc)",
}
_END_OF_TIME = 2**62


def create(db: sqlite3.Connection) -> None:
    for name, columns in _TABLES.items():
        db.execute(f"CREATE TABLE {name} {columns}")
    db.execute("CREATE INDEX unused ON bookings (unused_terms) WHERE unused_terms IS NOT NULL")
    db.execute("CREATE INDEX by_offset ON bookings (offset)")
    db.execute("CREATE INDEX by_run ON aliases (tenant_id, ran_as)")


class ReservationTables:
    """Begin a transaction before calling a method that writes."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    def empty(self) -> None:
        for name in _TABLES:
            self.db.execute(f"DELETE FROM {name}")

    def reservation(self, key: Key) -> Reservation | None:
        sql = "SELECT body FROM bookings WHERE tenant_id = ? AND action_id = ?"
        row = self.db.execute(sql, key).fetchone()
        return Reservation.model_validate_json(row[0]) if row else None

    def resolve(self, key: Key) -> Reservation | None:
        sql = "SELECT tenant_id, ran_as FROM aliases WHERE tenant_id = ? AND action_id = ?"
        return self.reservation(self.db.execute(sql, key).fetchone() or key)

    def alias(self, key: Key, ran_as: str) -> None:
        self.db.execute("INSERT OR IGNORE INTO aliases VALUES (?, ?, ?)", (*key, ran_as))

    def matching_unused(self, hold: Hold) -> Reservation | None:
        """Find the agent's unused request with equal terms: approved ones first, then oldest."""
        rows = self.db.execute("SELECT body FROM bookings WHERE unused_terms = ?", (hold.terms,))
        unused = (Reservation.model_validate_json(body) for (body,) in rows)
        of_agent = [r for r in unused if r.agent_id == hold.agent_id]
        return min(of_agent, key=lambda r: (r.stage == "asked", r.offset), default=None)

    def put(self, reservation: Reservation, before: Reservation | None) -> None:
        unused_terms = reservation.terms if reservation.is_unused else None
        charged_at = reservation.at if reservation.uses_budget else 0
        body = reservation.model_dump_json(exclude_defaults=True)
        row = (*reservation.key, reservation.offset, charged_at, unused_terms, body)
        self.db.execute("INSERT OR REPLACE INTO bookings VALUES (?, ?, ?, ?, ?, ?)", row)
        if _charge(before) != _charge(reservation):
            if before and before.uses_budget:
                self._apply_charge(before, -1)
            if reservation.uses_budget:
                self._apply_charge(reservation, 1)

    def used(self, budget: Budget, now: int, keep: bool = True) -> Decimal:
        """Return the used budget, adjusting the cached total by the charges since it was kept."""
        account, currency = budget.account, budget.currency or ""
        since = now - budget.per_ms + 1 if budget.per_ms else 0
        sql = "SELECT since, total FROM sums WHERE account = ? AND currency = ?"
        cached = self.db.execute(sql, (account, currency)).fetchone()
        old_since, total = cached or (_END_OF_TIME, 0)
        if since == old_since:
            return Decimal(total)
        between = self.db.execute(
            "SELECT currency, amount, effects FROM charges "
            "WHERE account = ? AND at >= ? AND at < ?",
            (account, min(since, old_since), max(since, old_since)),
        )
        change = reduce(EXACT.add, (_cost(currency, *charge) for charge in between), Decimal())
        total = (EXACT.add if since < old_since else EXACT.subtract)(Decimal(total), change)
        if keep:
            row = (account, currency, since, str(total))
            self.db.execute("INSERT OR REPLACE INTO sums VALUES (?, ?, ?, ?)", row)
        return total

    def put_grant(self, offset: int, nonce: str, grant: Grant) -> None:
        body = grant.model_dump_json(exclude_defaults=True, exclude={"result"})
        self.db.execute("INSERT INTO grants VALUES (?, ?, ?)", (offset, nonce, body))

    def grants(self, start: int, end: int) -> list[tuple[int, str, str]]:
        sql = "SELECT * FROM grants WHERE offset >= ? AND offset < ? ORDER BY 1"
        return self.db.execute(sql, (start, end)).fetchall()

    def forget(self, entry: HoldsForgotten, now: int) -> None:
        """A charge outlives its reservation for as long as its limit counts it."""
        # A proposal that has yet to run is charged at a time in the future, and so stays.
        old = "FROM bookings WHERE offset >= ? AND offset < ? AND at < ?"
        of_old = f"(tenant_id, ran_as) IN (SELECT tenant_id, action_id {old})"
        for span in entry.records:
            self.db.execute(f"DELETE FROM aliases WHERE {of_old}", (*span, now))
            self.db.execute(f"DELETE {old}", (*span, now))
            self.db.execute("DELETE FROM grants WHERE offset >= ? AND offset < ?", span)

        periods, account = {limit.account: limit.per_ms for limit in entry.limits}, ""
        following = "SELECT min(account) FROM charges WHERE account > ?"
        while entry.charged_before and (
            account := self.db.execute(following, (account,)).fetchone()[0]
        ):
            if (period := periods.get(account, 0)) is None:
                continue
            before = (account, min(entry.charged_before, now - period))
            if self.db.execute(
                "DELETE FROM charges WHERE account = ? AND at < ? AND NOT EXISTS (SELECT 1 FROM "
                "bookings WHERE (tenant_id, action_id) = (charges.tenant_id, charges.action_id))",
                before,
            ).rowcount:
                self.db.execute("DELETE FROM sums WHERE account = ? AND since < ?", before)

    def _apply_charge(self, reservation: Reservation, sign: int) -> None:
        amount = str(reservation.amount or 0)
        for account in reservation.accounts:
            charge_key = (account, reservation.at, *reservation.key)
            if sign > 0:
                row = (*charge_key, reservation.currency, amount, reservation.effects)
                self.db.execute("INSERT INTO charges VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            else:
                where = "(account, at, tenant_id, action_id) = (?, ?, ?, ?)"
                self.db.execute(f"DELETE FROM charges WHERE {where}", charge_key)
            sql = "SELECT currency, total FROM sums WHERE account = ? AND since <= ?"
            for currency, total in self.db.execute(sql, (account, reservation.at)).fetchall():
                cost = _cost(currency, reservation.currency, amount, reservation.effects)
                self.db.execute(
                    "UPDATE sums SET total = ? WHERE account = ? AND currency = ?",
                    (str(EXACT.fma(cost, sign, Decimal(total))), account, currency),
                )


def _charge(r: Reservation | None) -> object:
    if not (r and r.uses_budget):
        return None
    return r.accounts, r.at, r.currency, r.amount, r.effects


def _cost(limit_currency: str, currency: str | None, amount: str, effects: int) -> Decimal:
    """A charge from before its limit changed may be negative or in another currency: count 0."""
    if not limit_currency:
        return Decimal(effects)
    per_effect = max(Decimal(amount), Decimal()) if currency == limit_currency else Decimal()
    return EXACT.multiply(per_effect, effects)
