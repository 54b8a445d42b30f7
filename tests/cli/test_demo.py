import sqlite3
from contextlib import closing

from amends.demo.books import check_books


def test_the_demo_agrees_with_the_shop_and_its_check_can_fail(amends):
    amends.env["AMENDS_KAFKA"] = "never-reached.invalid:1"
    answer = amends.json("demo")
    assert answer["agree"]
    assert all(check["shop"] for check in answer["checks"])
    assert answer["undo"]["states"].keys() == {
        "reversed",
        "cancelled",
        "review",
        "failed",
        "requested",
    }

    del amends.env["AMENDS_KAFKA"]
    amends.folder /= "amends-demo"
    actions = amends.json("actions", "--limit", 1000)["actions"]
    with closing(sqlite3.connect(amends.folder / "shop.sqlite")) as shop, shop:
        shop.execute("INSERT INTO refunds SELECT 'again', payment_id, cents FROM refunds LIMIT 1")

    failed = [check["what"] for check in check_books(amends.folder, actions) if not check["agree"]]
    assert failed == ["deposits refunded, once each"]


def test_the_demo_does_not_write_into_a_folder_with_other_files(amends):
    assert "holds other files" in amends.json("demo", ".", status=1)["error"]
