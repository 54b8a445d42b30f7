"""Reservations agree with a plain model, and are rebuilt from the log if their file is unusable."""

import sqlite3
import tempfile
from contextlib import closing
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

from hypothesis import example, given, settings
from hypothesis import strategies as st

from amends.domain.gate.controls import Budget
from amends.domain.gate.holds import Hold, HoldFinished, HoldSettled, encode_hold
from amends.domain.offsets import HOLDS, Span
from amends.streams.gate.reservations import Reservations
from amends.streams.log.protocol import Batch

FAR_AHEAD = 2**44  # In milliseconds. It is so late that the log's clock always counts.
BUDGETS = (
    Budget("budget", 0, Decimal("1.0"), "USD", None),
    Budget("burst", 1, Decimal("0.6"), "USD", 5),
    Budget("calls", 2, Decimal(2), None, 3),
)


@dataclass
class Write:
    asked: Decimal
    budgets: frozenset
    at: int
    offset: int
    attempts: list = field(default_factory=list)
    state: str = "open"
    left: Decimal | None = None


class Model:
    """A reference model. It writes the holds topic, and sums everything again for each answer."""

    def __init__(self):
        self.now, self.writes, self.answers = FAR_AHEAD, {}, {}
        self.records, self.used_after = [], []

    def used(self, budget):
        costs = [
            (write.asked if write.state == "open" else write.left) if budget.currency else 1
            for write in self.writes.values()
            if budget in write.budgets
            and (write.state == "open" or write.left)
            and (budget.per_ms is None or self.now - write.at < budget.per_ms)
        ]
        return sum(costs)

    def take(self, kind, name, amount, budgets, pause):
        self.now += pause
        about = {"tenant_id": "default", "action_id": name}
        value = getattr(self, kind)(about, self.writes.get(name), amount, budgets)
        self.records.append(
            SimpleNamespace(offset=len(self.records), timestamp=self.now, value=value)
        )
        self.used_after.append([self.used(budget) for budget in BUDGETS])

    def hold(self, about, write, amount, budgets):
        offset = len(self.records)
        if write and write.asked != amount:
            answer = "conflict"
        elif write and write.state == "undone":
            answer = "ended"
        elif write and write.state == "open":
            answer = "granted"
        elif any(self.used(r) + (amount if r.currency else 1) > r.cap for r in budgets):
            answer = "over_limit"
        else:
            answer = "granted"
            write = self.writes[about["action_id"]] = Write(amount, budgets, self.now, offset)
        if answer == "granted":
            write.offset = offset
            write.attempts.append(str(offset))
        self.answers[offset] = answer
        own = {"nonce": str(offset), "attempt": str(offset), "terms": str(amount)}
        money = {"amount": amount, "currency": "USD", "rooms": tuple(sorted(budgets))}
        return encode_hold(Hold(**about, **own, **money, provider_key=about["action_id"]))

    def ask_again(self, about, write, amount, budgets):
        return self.hold(about, write, write.asked if write else amount, budgets)

    def fail(self, about, write, amount, budgets):
        attempt = "unheard of"
        if write and write.state == "open":
            attempt = write.attempts.pop()
            write.state = "open" if write.attempts else "failed"
        return encode_hold(HoldFinished(**about, attempt=attempt, status="failed"))

    def undo(self, about, write, amount, budgets):
        if not write or write.state == "failed":
            return b"\xffgarbage"
        if write.state == "open":
            write.state, write.left = "undone", amount if amount < write.asked else None
        return encode_hold(HoldSettled(**about, of=write.offset, stage="ended", amount=write.left))

    def stale_undo(self, about, write, amount, budgets):
        return encode_hold(HoldSettled(**about, of=write.offset - 1 if write else 0, stage="ended"))


class MemoryLog:
    id = "memory"

    def __init__(self, records):
        self.records = records

    async def ends(self):
        return {HOLDS: len(self.records)}

    async def read(self, span):
        if span.start < span.end:
            yield Batch(HOLDS, span.start, span.end, self.records[span.start : span.end])


STEPS = st.tuples(
    st.sampled_from(["hold", "hold", "ask_again", "ask_again", "fail", "undo", "stale_undo"]),
    st.sampled_from("abcdef"),
    st.sampled_from([Decimal(each) for each in ("0", "0.1", "0.2", "0.3", "0.5", "0.7")]),
    st.frozensets(st.sampled_from(BUDGETS), min_size=1),
    st.integers(0, 2),
)


TWO_ATTEMPTS_FAIL = [
    (kind, "a", Decimal("0.5"), frozenset(BUDGETS), 0) for kind in ("hold", "hold", "fail", "fail")
]


@settings(max_examples=25)
@example(TWO_ATTEMPTS_FAIL, {3})
@given(st.lists(STEPS, min_size=15, max_size=30), st.sets(st.integers(1, 14)))
async def test_reservations_agree_with_a_plain_model_however_the_log_is_split(steps, cuts):
    model = Model()
    for step in steps:
        model.take(*step)

    for ends in ([len(steps)], [*sorted(cuts), len(steps)]):
        with tempfile.TemporaryDirectory() as folder:
            async with Reservations.open(
                MemoryLog(model.records), Path(folder), "t", 5
            ) as reservations:
                for start, end in pairwise([0, *ends]):
                    grants = await reservations.grants(Span(HOLDS, start, end))
                    used = await reservations.used(BUDGETS)

                    assert {n: grant.reason or grant.outcome for n, grant in grants.items()} == {
                        n: answer for n, answer in model.answers.items() if start <= n < end
                    }
                    assert used == model.used_after[end - 1]
                    assert all(
                        0 <= u <= budget.cap for u, budget in zip(used, BUDGETS, strict=True)
                    )


async def test_a_log_of_many_holds_in_one_batch_is_folded_whole(tmp_path):
    budget = Budget("calls", 0, Decimal(1001), None, None)
    holds = [
        Hold(nonce=str(n), tenant_id="t", action_id=str(n), terms="", rooms=(budget,))
        for n in range(1002)
    ]
    records = [
        SimpleNamespace(offset=n, timestamp=0, value=encode_hold(hold))
        for n, hold in enumerate(holds)
    ]

    async with Reservations.open(MemoryLog(records), tmp_path, "t", 5) as reservations:
        grants = await reservations.grants(Span(HOLDS, 0, len(records)))

    assert [grant.outcome for grant in grants.values()] == ["granted"] * 1001 + ["refused"]


def reservation_files(site):
    found = sorted(site.folder.glob(".amends/*.book-*"))
    assert found
    return found


def copy_log(source, target):
    with closing(sqlite3.connect(source)) as a, closing(sqlite3.connect(target)) as b:
        a.backup(b)


def test_a_reservations_file_that_was_deleted_is_filled_again_from_the_log(site):
    site.limit(amount="100")
    site.agent().pays(60)
    site.hang_up()

    for path in reservation_files(site):
        path.unlink()

    agent = site.agent()
    assert [agent.pays(41), agent.pays(40)] == ["over_limit", "ran"]


def test_a_reservations_file_that_is_damaged_is_filled_again_from_the_log(site):
    site.limit(amount="100")
    site.agent().pays(60)
    site.hang_up()

    reservation_files(site)[0].write_bytes(b"not a database" * 1000)

    agent = site.agent()
    assert [agent.pays(41), agent.pays(40)] == ["over_limit", "ran"]


def test_a_reservations_file_that_is_ahead_of_a_restored_log_starts_again(site):
    log, backup = site.folder / ".amends/amends.sqlite", site.folder / "backup"
    site.limit(amount="100")
    site.agent().pays(10)
    copy_log(log, backup)
    site.agent().pays(90)
    site.hang_up()

    copy_log(backup, log)

    assert site.used() == 10
    assert site.agent().pays(90) == "ran"


def test_a_reservations_file_of_another_history_of_the_same_log_starts_again(site):
    log, backup = site.folder / ".amends/amends.sqlite", site.folder / "backup"
    site.limit(amount="100")
    copy_log(log, backup)
    site.agent().pays(1)
    site.hang_up()
    old_files = {path: path.read_bytes() for path in reservation_files(site)}
    copy_log(backup, log)
    agent = site.agent()
    assert [agent.pays(90), agent.pays(5)] == ["ran", "ran"]
    site.hang_up()

    for path, content in old_files.items():
        path.write_bytes(content)

    assert site.used() == 95
