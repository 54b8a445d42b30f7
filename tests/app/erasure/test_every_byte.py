"""Plants a marker wherever a person's data can get, erases the person, and searches for it."""

import base64
import json
import re
import sqlite3
from contextlib import closing

import msgspec
import rocksdict

from amends import Ledger
from amends.streams.log.kafka.encryption import KeyBlock
from support.processes import eventually
from support.samples import event, request, update
from support.servers import Server

MARK, OTHER = "Zq7Wilhelmina4xKv", "Jy2Bartholomew9wPd"
HER = "guest-Hx83Lm"
TABLES = ("reports", "actions", "claims", "decisions", "plans", "rejects", "picks")
ENVELOPE = rb'"block":"(\w+)","key":(\d+),"placeholder":\{[^}]*"action_id":"by HTTP"'


def stay(name, guest=HER, mark=MARK, room=1, **fields):
    args = {"guest": guest, "name": mark, "room": room, "deposit": 25}
    return event(name, "stay", args=args, result={"id": f"ref-{name}", "for": mark}, **fields)


EVENTS = [
    stay("kept", call_id="c", prior_state=[MARK], new_state={"n": MARK}, room=2, extra=MARK),
    event("read", "search", 1, call_id="c", result={"name": MARK}, url=f"https://h/{MARK}"),
    update("read", observed_by=MARK),
    stay("undone", second=2, inverse={"params": {"name": MARK}}, room=3),
    stay("failed", second=3, room=4),
    stay("asked", second=4, call_id="d", room=5),
    stay("theirs", "guest-2", OTHER, second=5, room=2),
    {"action_id": "broken", "class": 99, "args": {"guest": HER, "name": MARK}},
]


def plant(amends, provider, work):
    """Return the number of her actions."""
    provider.script["failed"] = [(422, {"error": f"{MARK} has no card"})]
    amends.run("import", amends.write("in.jsonl", "\n".join(map(json.dumps, EVENTS))), status=3)
    amends.run("keep", "kept", "--note", f"{MARK} wants it")
    amends.run("undo", "undone", "--expect", 1, "--note", MARK, "--review", status=3)
    amends.run("review", "approve", "undone", "--params", json.dumps({"to": MARK}))
    amends.run("undo", "failed", "--expect", 1, status=3)
    amends.run("review", "done", "failed", "--note", f"paid {MARK} in cash")
    with agent(amends) as sdk:
        sdk.record(**request(call_id="d", reason=f"{MARK} changed her mind"))
    assert issue_voucher(amends) == {"code": MARK}
    work()
    eventually(lambda: amends.states()["asked"] == "reversed")
    return 6


def agent(amends):
    settings = {k: v for k, v in amends.env.items() if k.startswith("AMENDS_")}
    settings |= {"AMENDS_DATA": str(amends.folder / ".amends")}
    settings |= {"AMENDS_CATALOG": str(amends.folder / "amends.toml")}
    return closing(Ledger(settings=settings))


def issue_voucher(amends, code=MARK):
    with agent(amends) as sdk, sdk.call("v", step="1"):
        return sdk.tool(lambda guest, name: {"code": code}, name="voucher")(HER, MARK)


def found_in(data, mark):
    """Rejects are stored in base64, where the text may start at any of three positions."""
    encoded = (base64.b64encode(b" " * n + mark.encode())[4:-4] for n in range(3))
    return any(form in data for form in (mark.encode(), *encoded))


def places(amends, *folders, marks=(MARK, HER)):
    """Name the files that have a marker, and the stores that have one once decompressed."""
    amends.run("export", "now.jsonl")
    files = [p for f in (amends.folder / ".amends", *folders) for p in f.rglob("*") if p.is_file()]
    contents = {str(path): path.read_bytes() for path in [*files, amends.folder / "now.jsonl"]}
    dumps = (f"SELECT '{t}', toString(groupArray(tuple(*))) FROM {t}" for t in TABLES)
    for table, rows in amends.json("sql", " UNION ALL ".join(dumps))["rows"]:
        contents[table] = rows.encode()
    for current in (amends.folder / ".amends").rglob("CURRENT"):
        options, access = rocksdict.Options(raw_mode=True), rocksdict.AccessType.read_only()
        with closing(rocksdict.Rdict(str(current.parent), options, access_type=access)) as store:
            contents["store"] = b"".join(key + value for key, value in store.items())
    return {name for name, data in contents.items() for mark in marks if found_in(data, mark)}


def figures(amends):
    columns = "action_id, ts, tool, status, amount, undo_state, open, external_ref, caused_by"
    rows = amends.json("sql", f"SELECT {columns} FROM agent_actions ORDER BY action_id")["rows"]
    return rows, amends.json("blast-radius")["groups"]


def test_an_embedded_ledger_has_nothing_of_an_erased_person_and_nothing_brings_them_back(
    amends, provider
):
    count = plant(amends, provider, lambda: amends.run("worker", "--until-idle"))
    before = figures(amends)
    assert places(amends) >= {"reports", "actions", "claims", "decisions", "plans", "rejects"}

    receipt = amends.json("erase", "--subject", HER, "--expect", count)["receipt"]

    assert places(amends) == set()
    assert "store" in places(amends, marks=[OTHER])
    assert (figures(amends), amends.json("audit")["ok"]) == (before, True)
    assert amends.json("erasures")["erasures"] == [receipt]
    assert amends.json("find", "ref-kept")["total"] == 1

    amends.run("import", "in.jsonl", status=3)
    assert issue_voucher(amends, "a second code") == {"amends_erased": True}
    amends.load(update("kept", result=MARK))
    with agent(amends) as sdk:
        sdk.record(**request("undone", reason=MARK))
    assert (figures(amends), amends.json("audit")["ok"]) == (before, True)
    amends.run("erase", "--subject", HER, "--expect", 0)  # The reject has no action of hers.
    amends.run("rebuild")
    assert (places(amends), figures(amends)) == (set(), before)

    amends.env["AMENDS_DATA"] = "restored"
    amends.run("restore", "now.jsonl")
    assert figures(amends) == before


def test_a_late_report_is_erased_from_the_embedded_log_as_soon_as_it_is_read(amends):
    amends.load(stay("a"))
    amends.run("erase", "--subject", HER, "--expect", 1)

    amends.load(stay("a"), stay("never seen"), update("a", new_state=MARK))
    amends.run("keep", "a", "--note", MARK)

    assert places(amends) == set()
    with closing(sqlite3.connect(amends.folder / ".amends/amends.sqlite")) as log:
        assert log.execute("SELECT count(*) FROM actions").fetchone() == (4,)
    assert {row["action_id"]: row["amount"] for row in amends.json("actions")["actions"]} == {
        "a": "25",
        "never seen": "25",
    }


def keys_in(files):
    """Return the block and number of every key that can be read from the files."""
    pattern = rb'\{"id":"\w+"(?:,"size":\d+,"seed":"[^"]+"|,"keys":\{[^}]*\})?\}'
    texts = (text for path in files for text in re.findall(pattern, path.read_bytes()))
    blocks = (msgspec.json.decode(text, type=KeyBlock) for text in texts)
    return {(block.id, number) for block in blocks for number in block.expand()}


def test_in_a_fleet_the_brokers_keep_neither_the_data_nor_its_keys(
    amends, provider, broker, prefix, front
):
    amends.env |= {"AMENDS_KAFKA": broker.address, "AMENDS_PREFIX": prefix}
    amends.env |= {"AMENDS_CLICKHOUSE": front.url, "AMENDS_PARTITIONS": "2"}
    amends.run("status")
    server = Server(amends)
    standby = amends.start("worker", "--role", "decider")
    count = plant(amends, provider, lambda: None)
    crowd = [event(f"other-{n}") for n in range(100)]  # So that the body gets keys of its own.
    assert server.ask("/v1/events", [*crowd, stay("by HTTP", room=6)]).json()["accepted"] == 101
    eventually(lambda: len(list((amends.folder / ".amends").rglob("CURRENT"))) == 2)
    before, topics = figures(amends), list((broker.folder / "data").glob(f"{prefix}.*"))

    def logs(topic):
        return [path for each in topics if topic in each.name for path in each.glob("*.log*")]

    [hers] = [m for p in logs("actions") for m in re.findall(ENVELOPE, p.read_bytes())]
    assert (hers[0].decode(), int(hers[1])) in keys_in(logs("keys"))

    receipt = amends.json("erase", "--subject", HER, "--expect", count + 1)["receipt"]

    assert (hers[0].decode(), int(hers[1])) not in keys_in(logs("keys"))
    assert {"the log", "the database", "the state stores"} <= set(receipt["checked"])
    assert places(amends, *topics, front.folder) == set()
    assert (figures(amends), amends.json("audit")["ok"]) == (before, True)
    assert standby.poll() is None


def test_the_receipt_names_what_a_producer_wrote_straight_to_kafka(on_kafka):
    amends = on_kafka
    amends.produce(
        "actions", [stay("plain"), b'{"guest": "%b", "name": "%b"' % (HER.encode(), MARK.encode())]
    )
    before = figures(amends)

    receipt = amends.json("erase", "--subject", HER, "--expect", 1)["receipt"]

    plain = [place for place in receipt["unreached"] if "unencrypted" in place["what"]]
    assert sum(int(place["what"].split()[0]) for place in plain) == 2
    assert all("never expire" in place["what"] for place in plain)
    again = amends.json("erase", "--subject", HER, "--expect", 0)["receipt"]
    assert again["unreached"] == receipt["unreached"]
    amends.run("rebuild")
    assert (places(amends), figures(amends)) == (set(), before)
