import json
import sqlite3
from contextlib import closing

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from amends.domain.proof.notes import VerifierKey
from support.processes import eventually
from support.samples import event
from support.servers import Server

VERIFY = ("verify", "--checkpoint", "kept.txt")


def keep_checkpoint(amends):
    text = amends.run("checkpoint").stdout
    amends.write("kept.txt", text)
    return text


def test_an_edit_that_an_audit_agrees_with_fails_verify(amends):
    amends.load(event("a", "pay", amount="84.10", currency="USD"))
    keep_checkpoint(amends)
    assert "The log extends the checkpoint" in amends.run(*VERIFY).stdout
    with closing(sqlite3.connect(amends.folder / ".amends/amends.sqlite")) as log, log:
        [(value,)] = log.execute("SELECT value FROM actions")
        log.execute("UPDATE actions SET value = ?", [value.replace(b"84.1", b"14.1")])
    amends.run("rebuild")

    assert amends.json("audit")["ok"]
    assert "actions/0, offset 0: changed." in amends.run(*VERIFY, status=3).stdout


def test_an_export_is_verified_with_no_ledger_and_a_pinned_key(amends, tmp_path_factory):
    amends.load(event("a"))
    signed = amends.json("checkpoint")
    key_file = amends.folder / ".amends/amends.checkpoint.pem"
    elsewhere = tmp_path_factory.mktemp("auditor")
    amends.run("export", elsewhere / "all.jsonl.gz")
    amends.folder = elsewhere
    amends.write("kept.txt", signed["checkpoint"].encode("utf-16"))
    verify, other = (*VERIFY, "all.jsonl.gz"), VerifierKey.of(Ed25519PrivateKey.generate())

    assert signed["key"] in amends.run(*verify).stdout
    assert amends.json(*verify, "--key", signed["key"])["pinned"]
    assert amends.json(*verify, "--key", other, status=3)["problems"][0]["change"] == "unsigned"
    amends.write("kept.txt", signed["checkpoint"].replace("actions/0 1", "actions/0 0"))
    assert "kept.txt: unsigned" in amends.run(*verify, status=3).stdout
    assert sorted(path.name for path in elsewhere.iterdir()) == ["all.jsonl.gz", "kept.txt"]
    assert key_file.stat().st_mode & 0o777 == 0o600


def test_bad_input_is_named(amends):
    amends.load(event("a"))
    assert "Cannot read the checkpoint kept.txt" in amends.run(*VERIFY, status=2).stderr
    text = keep_checkpoint(amends)
    assert "--key is wrong" in amends.run(*VERIFY, "--key", "", status=2).stderr
    assert "Cannot verify events.jsonl" in amends.run(*VERIFY, "events.jsonl", status=1).stderr
    for wrong in b"", b"\xff\x00", text.partition("\n\n")[0], text.replace("actions/", "other/"):
        amends.write("kept.txt", wrong)
        assert "is not what `amends checkpoint` prints" in amends.run(*VERIFY, status=2).stderr
    amends.env["AMENDS_CHECKPOINT_KEY_FILE"] = "events.jsonl"
    for command in ["checkpoint"], ["serve", "--port", 0]:
        assert "should be an Ed25519 private key" in amends.run(*command, status=2).stderr


def test_a_server_posts_checkpoints_with_the_operators_key(amends, receiver):
    amends.load(event("a"))
    key, before = Ed25519PrivateKey.generate(), amends.env
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    amends.env = before | {
        "AMENDS_CHECKPOINT_URL": receiver.url,
        "AMENDS_CHECKPOINT_KEY_FILE": amends.write("key.pem", pem),
    }
    server = Server(amends)
    amends.write("kept.txt", eventually(lambda: receiver.posts)[0].raw)
    amends.env = before
    assert amends.json(*VERIFY, "--key", VerifierKey.of(key))["records"] == 3

    server.ask("/v1/events", event("b"))
    amends.env = before | server.settings
    keep_checkpoint(amends)

    assert amends.json(*VERIFY, "--key", VerifierKey.of(key))["records"] == 4


def test_a_checkpoint_of_other_producers_transactions_holds_after_a_move(on_kafka, prefix):
    amends = on_kafka
    for abort in False, True, False:
        events = [json.dumps(event(f"a{n}", args={"n": n}), indent=1).encode() for n in range(9)]
        amends.produce("actions", [*events, b"\xff"], abort, transactional_id=prefix)
    amends.run("status")
    keep_checkpoint(amends)
    on_broker = amends.json(*VERIFY)
    amends.run("export", "all.jsonl")
    del amends.env["AMENDS_KAFKA"]

    amends.run("restore", "all.jsonl")

    assert (amends.json(*VERIFY), on_broker["complete"]) == (on_broker, True)
