"""The demo's shop, with its own catalog and compensators, passes every case."""

import sys
from importlib import import_module

import pytest

from amends import Undo
from amends.demo.project_folder import create_demo_folder
from amends.testing import CASES, Subject, prove


@pytest.fixture
def shop(tmp_path, monkeypatch):
    create_demo_folder(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield import_module("shop")
    del sys.modules["shop"]


def subject(shop, tool, perform, edit, undoes_by):
    def act():
        with shop.records() as db:
            return perform(db)

    def state():
        with shop.records() as db:
            booked = db.execute("SELECT id, slot FROM bookings WHERE state = 'booked'").fetchall()
            charged = {payment: cents for payment, cents in db.execute(shop.CHARGED) if cents}
        return {"booked": dict(booked), "charged": charged}

    def sql(statement):
        def run(event):
            with shop.records() as db:
                db.execute(statement)

        return run

    trigger = f"CREATE TRIGGER fault BEFORE {undoes_by} BEGIN SELECT RAISE({{}}); END"
    return Subject(
        tool=tool,
        act=act,
        state=state,
        edit=sql(edit),
        fail=sql(trigger.format("ABORT, 'the disk is full'")),
        swallow=sql(trigger.format("IGNORE")),
    )


@pytest.mark.parametrize("case", CASES)
def test_a_booking_can_be_undone(shop, case):
    booking = subject(
        shop,
        "book_table",
        lambda db: shop.book_table(db, "bk-new", "20:00"),
        edit="UPDATE bookings SET slot = '18:30' WHERE id = 'bk-new'",
        undoes_by="UPDATE ON bookings",
    )
    prove(booking, case)


@pytest.mark.parametrize("case", CASES)
def test_a_deposit_can_be_undone(shop, case):
    deposit = subject(
        shop,
        "charge_deposit",
        lambda db: shop.charge_deposit(db, "pay-new", "bk-1", 2_500),
        edit="INSERT INTO refunds VALUES ('goodwill', 'pay-new', 500)",
        undoes_by="INSERT ON refunds",
    )
    prove(deposit, case)


def test_a_deposit_is_refunded_only_in_the_part_that_was_asked(shop):
    with shop.records() as db:
        action = shop.charge_deposit(db, "pay-new", "bk-1", 2_500) | {"external_ref": "pay-new"}

    answer = shop.refund(Undo("reverse", "key", 1, action, {"amount": "10.00"}))

    inspected = shop.inspect_payment(action)
    assert (answer.amount, inspected["amount"], inspected["undone"]) == (10, 10, True)
    with shop.records() as db:
        assert dict(db.execute(shop.CHARGED))["pay-new"] == 1_500


@pytest.mark.parametrize("case", ["round_trip", "kill_in_the_middle", "success_without_effect"])
def test_a_hold_on_a_card_can_be_released(shop, case):
    hold = subject(
        shop,
        "charge_deposit",
        lambda db: shop.charge_deposit(db, "pay-new", "bk-1", 2_500, hold=True),
        edit="UPDATE payments SET cents = 500 WHERE id = 'pay-new'",
        undoes_by="UPDATE ON payments",
    )
    prove(hold, case)
