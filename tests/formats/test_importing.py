import gzip
import json
from pathlib import Path

import pytest

from amends.app.ingest.file_import import import_files
from amends.app.queries import many_actions
from amends.domain import bounds
from amends.domain.errors import AmendsError, Misuse
from support.samples import event, request

PUBLIC_DATA = Path(__file__).parents[3] / "shared" / "data"


@pytest.fixture
def load(tmp_path):
    async def load(driver, *events, **defaults):
        path = tmp_path / "events.jsonl"
        path.write_text("\n".join(map(json.dumps, events)))
        return await import_files(driver.ledger, [str(path)], defaults)

    return load


async def test_loading_a_file_twice_changes_no_count_not_even_of_rejects(ledger, load):
    for _ in range(2):
        answer = await load(ledger, event("a"), {"tool": "x"}, {"action_id": "b", "tool": "pay"})

    assert (answer["accepted"], answer["rejected"]) == (2, 1)
    assert (await ledger.radius())["actions"] == 2
    assert (await many_actions.list_rejects(ledger.ledger, 10))["total"] == 1


async def test_history_never_asks_for_an_undo_or_proposes_an_action(ledger, load, provider):
    answer = await load(ledger, event("a"), request("a"), event("b", type="action.proposed"))
    await ledger.work()

    assert (answer["rejected"], await ledger.states(), provider.calls) == (2, {"a": "none"}, [])


async def test_set_fills_only_what_a_row_lacks_under_any_name(ledger, load):
    own = {"action_id": "own", "tool": "pay", "policy_version": "v1"}
    await load(ledger, own, {"action_id": "bare", "tool": "pay"}, prompt_version="v9")

    assert [row["prompt_version"] for row in await ledger.actions()] == ["v1", "v9"]


async def test_a_wrong_set_is_a_misuse_and_not_a_file_full_of_rejects(ledger, load):
    with pytest.raises(Misuse, match="class"):
        await load(ledger, event("a"), **{"class": "high"})


async def test_a_write_that_uses_an_earlier_ref_of_its_call_gets_it_as_a_cause(ledger, load):
    uses = {"args": {"lines": [{"booking": "B7"}]}, "second": 1}
    await load(
        ledger,
        event("user", call_id="c", **uses),  # An export may list the newest first.
        event("maker", call_id="c", external_ref="B7"),
        event("reader", "search", call_id="c", **uses),
        event("stranger", call_id="other", **uses),
    )

    assert {row["action_id"]: row["caused_by"] for row in await ledger.actions()} == {
        "maker": [], "user": ["maker"], "reader": [], "stranger": [],
    }  # fmt: skip


async def test_only_what_is_oversized_is_shortened(ledger, load):
    await load(
        ledger, event("a", result="x" * 2_000_000), event("b", args="x" * 2_000_000, result=1)
    )

    row, other = await ledger.actions()
    assert (other["args"]["shortened"], other["result"]) == (True, 1)
    assert (row["result"]["bytes"], row["args"]) == (2_000_002, {"of": "a"})


async def test_a_redacted_field_reaches_no_stored_file(ledger, load, tmp_path):
    args = {"card": "4000056655665556", "note": "findable-text"}
    await load(ledger, event("a", "pay", args=args), event("b", "pay", args=args, ts="never"))

    stored = b"".join(p.read_bytes() for p in (tmp_path / "data").rglob("*") if p.is_file())
    [reject] = (await many_actions.list_rejects(ledger.ledger, 10))["rejects"]
    for place in (stored.decode("latin-1"), reject["raw"]):
        assert (args["note"] in place, args["card"] in place) == (True, False)


async def test_a_missing_file_stops_the_import_before_any_other_is_loaded(ledger, tmp_path):
    (tmp_path / "good.jsonl").write_text(json.dumps(event("a")))

    with pytest.raises(AmendsError, match=r"absent\.jsonl"):
        await import_files(ledger.ledger, [str(tmp_path / "good.jsonl"), "absent.jsonl"], {})

    assert await ledger.actions() == []


async def test_a_file_of_another_system_stops_the_import_and_leaves_nothing(ledger, tmp_path):
    files = {tmp_path / "good.json": event("a"), tmp_path / "package.json": {"name": "desk"}}
    for path, record in files.items():
        path.write_text(json.dumps(record))

    with pytest.raises(AmendsError, match=r"package\.json: unknown format"):
        await import_files(ledger.ledger, [*map(str, files)], {})

    await ledger.work()
    assert await ledger.states() == {}
    assert (await many_actions.list_rejects(ledger.ledger, 10))["total"] == 0


async def test_a_damaged_archive_gives_what_it_has_and_a_reject_for_the_rest(ledger, tmp_path):
    packed = gzip.compress("\n".join(json.dumps(event(f"a{n}")) for n in range(5000)).encode())
    (tmp_path / "cut.gz").write_bytes(packed[: len(packed) // 2])

    answer = await import_files(ledger.ledger, [str(tmp_path / "cut.gz")], {})

    assert answer["accepted"] > 2000
    assert "the rest of the file cannot be read" in answer["first_rejects"][-1]["reason"]


async def test_set_and_the_ban_on_undos_see_through_a_cloudevent(ledger, load):
    envelope = {"specversion": "1.0", "id": "1", "source": "/desk"}
    answer = await load(
        ledger,
        envelope | {"type": "action.recorded", "data": event("a", tenant_id="own")},
        envelope | {"type": "undo.requested", "data": {"action_id": "a"}},
        tenant_id="set",
        model="m",
    )

    [row] = await ledger.actions()
    assert (row["tenant_id"], row["model"]) == ("own", "m")
    assert "history never moves money" in answer["first_rejects"][0]["reason"]


def test_a_bomb_of_bad_lines_is_given_up_and_the_answer_says_why(amends):
    bomb = gzip.compress(b'{"tool": "sms"}\n' * 100_000)

    answer = amends.json("import", amends.write("bomb.gz", bomb * 3), status=3)

    assert answer["rejected"] < 2 * bounds.GZIP_SPARE_REJECTS
    assert "gzip bomb" in answer["first_rejects"][-1]["reason"]


async def test_an_export_that_is_packed_as_tightly_as_a_bomb_is_loaded(
    ledger, tmp_path, monkeypatch
):
    monkeypatch.setattr(bounds, "GZIP_SPARE_BYTES", bounds.MB)
    text = "\n".join(json.dumps(event(f"a{n}", result="x" * 100_000)) for n in range(50))
    (tmp_path / "tight.gz").write_bytes(packed := gzip.compress(text.encode()))

    answer = await import_files(ledger.ledger, [str(tmp_path / "tight.gz")], {})

    assert len(text) > bounds.GZIP_RATIO * len(packed)
    assert (answer["accepted"], answer["rejected"]) == (50, 0)


@pytest.mark.skipif(
    not PUBLIC_DATA.exists(), reason="the public traces are not beside the checkout"
)
@pytest.mark.parametrize("name", ["tau-airline/conversations.jsonl", "tau2/actions.jsonl"])
async def test_public_traces_of_real_models_are_counted_exactly(name, catalog_file, open_driver):
    folder = (PUBLIC_DATA / name).parent
    catalog_file.write_text((folder / "amends.toml").read_text())
    expected = json.loads((folder / "expected.json").read_text())
    ledger = await open_driver()

    await import_files(ledger.ledger, [str(PUBLIC_DATA / name)], {})

    groups = (await ledger.radius())["groups"]
    counts = [{k: v for k, v in group.items() if k not in ("amounts", "moved")} for group in groups]
    assert counts == expected["groups"]


@pytest.mark.parametrize("is_oldest_first", [True, False])
async def test_a_later_request_does_not_relabel_the_calls_that_it_repeats(
    ledger, load, is_oldest_first
):
    messages, lines = [], []
    for day, version in enumerate(["bad", "good"], 1):
        messages += [
            {"role": "assistant", "tool_calls": [{"id": "x", "name": version, "args": {}}]},
            {"role": "tool", "tool_call_id": "x", "content": "ok"},
        ]
        fields = {"ts": f"2026-03-0{day}T10:00:00Z", "prompt_version": version}
        lines.append(fields | {"messages": messages.copy()})

    for line in lines if is_oldest_first else reversed(lines):
        await load(ledger, line)

    assert [(row["tool"], row["prompt_version"]) for row in await ledger.actions()] == [
        ("bad", "bad"),
        ("good", "good"),
    ]


def turn(number, usd, result="ok"):
    call = {"id": f"call_Zq81kLm{number}", "name": "pay", "args": {"usd": usd, "cvc": "123"}}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": result},
    ]


async def test_a_conversation_that_dropped_its_old_turns_replaces_no_earlier_call(ledger, load):
    turns = [turn(1, 10), turn(2, 20), turn(3, 10, "paid again")]

    for version, messages in zip("abcxyz", turns * 2, strict=True):
        await load(ledger, {"id": "c", "prompt_version": version, "messages": messages})

    rows = [(row["prompt_version"], row["args"]["usd"]) for row in await ledger.actions()]
    assert sorted(rows) == [("a", 10), ("b", 20), ("c", 10)]


async def test_nor_does_a_log_that_has_its_newest_request_first(ledger, load):
    await load(ledger, {"id": "c", "messages": turn(1, 10)})

    await load(
        ledger,
        {"id": "c", "prompt_version": "new", "messages": turn(2, 20) + turn(3, 30)},
        {"id": "c", "prompt_version": "old", "messages": turn(2, 20)},
    )

    rows = {row["args"]["usd"]: row.get("prompt_version") for row in await ledger.actions()}
    assert (sorted(rows), rows[20]) == ([10, 20, 30], "old")
