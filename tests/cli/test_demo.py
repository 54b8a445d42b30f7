import json
import sqlite3
from contextlib import closing
from functools import partial

from amends import Undo
from amends.demo import live_agents
from amends.demo import shop as demo_shop
from amends.demo.project_folder import EXPORT_FILE, create_demo_folder
from amends.demo.reconciliation import reconcile


def test_the_demo_agrees_with_the_shop_and_its_check_can_fail(amends):
    amends.env["AMENDS_KAFKA"] = "never-reached.invalid:1"
    amends.env["AMENDS_PREFIX"] = "real"
    answer = amends.json("demo")
    assert answer["agree"]
    assert all(check["shop"] for check in answer["checks"])
    [named] = answer["versions"]["versions"]
    assert (named["version"], named["comparison"]["verdict"]) == ("p-412", "different")
    [freeze] = answer["freeze"]["freezes"]
    assert (freeze["prompt_version"], freeze["by"]) == ("p-412", "operator")
    assert [(each["tool"], each["blocked"]) for each in answer["frozen_agent"]] == [
        ("check_availability", None),
        ("book_table", "frozen"),
    ]
    assert freeze["note"] in answer["frozen_agent"][1]["said"]
    counting = {each["action_id"] for each in answer["proposals"]["proposals"] if each["runs_at"]}
    assert counting == {each["action_id"] for each in answer["proposed"]}
    assert answer["withdrawal"]["states"] == {"cancelled": 1}
    assert answer["undo"]["states"].keys() == {
        "reversed",
        "cancelled",
        "review",
        "failed",
        "requested",
    }

    del amends.env["AMENDS_KAFKA"], amends.env["AMENDS_PREFIX"]
    amends.folder /= "amends-demo"
    actions = amends.json("actions", "--limit", 1000)["actions"]
    lost = amends.json("show", "call-61:3")
    assert lost["undo_state"] == "reversed"
    assert "unknown" in [moment["event"] for moment in lost["timeline"]]

    with closing(sqlite3.connect(amends.folder / "shop.sqlite")) as shop, shop:
        shop.execute("INSERT INTO refunds SELECT 'again', payment_id, cents FROM refunds LIMIT 1")
        sent = shop.execute(
            "SELECT body FROM texts WHERE phone = ?", [live_agents.GUEST]
        ).fetchall()
        assert sent == [(live_agents.RIGHT_TEXT,)]
        shop.execute(
            "INSERT INTO texts VALUES (NULL, ?, ?)", [live_agents.GUEST, live_agents.WRONG_TEXT]
        )
        demo_shop.book_table(shop, "bk-300", "20:00")

    failed = [check["what"] for check in reconcile(amends.folder, actions) if not check["agree"]]
    assert failed == [
        "bookings made, none since the freeze",
        "texts withdrawn and never sent",
        "texts sent after their delay",
        "deposits refunded, once each",
    ]


def test_the_demo_does_not_write_into_a_folder_with_other_files(amends):
    assert "holds other files" in amends.json("demo", ".", status=1)["error"]


def test_two_bad_texts_share_a_guest_and_another_guest_has_opted_out_since(tmp_path):
    create_demo_folder(tmp_path)
    events = [json.loads(line) for line in (tmp_path / EXPORT_FILE).read_text().splitlines()]

    texts = [e for e in events if (e["tool"], e["prompt_version"]) == ("send_text", "p-412")]
    [opt_out] = [e for e in events if e["tool"] == "opt_out"]

    assert [text["args"]["to"][-4:] for text in texts] == ["0162", "0162", "0186", "0198"]
    assert opt_out["args"]["to"] == texts[2]["args"]["to"]
    assert len({event["tenant_id"] for event in (*texts, opt_out)}) == 1
    assert opt_out["ts"] > "2026-11-05T17:30"


def test_a_correction_is_a_new_text_to_the_guest(tmp_path, monkeypatch):
    catalog = create_demo_folder(tmp_path).load_catalog()
    monkeypatch.setattr(demo_shop, "records", partial(demo_shop.records, tmp_path))
    action = {"args": {"to": "+12025550162", "slot": "20:00"}}
    message = catalog.tool("send_text").correction.fill(action)

    demo_shop.send_correction(Undo("compensate", "key", 1, action, {"message": message}))

    with demo_shop.records() as db:
        last = db.execute("SELECT phone, body FROM texts ORDER BY id DESC").fetchone()
    assert last == ("+12025550162", message)
    assert "20:00" in message
