"""Merging reports, and the table `actions`, on random histories with no log and no role."""

import random
from datetime import timedelta
from itertools import permutations

import pytest
from msgspec.structs import astuple

from amends.domain import bounds
from amends.domain.actions.action import ATTRIBUTES, Key
from amends.domain.actions.clocks import last_write_place
from amends.domain.actions.fold import fold, merge, to_action
from amends.domain.actions.records import ActionRecord, after_decision
from amends.domain.actions.reports import Report, report_of
from amends.domain.actions.selection import Selection
from amends.domain.catalog.model import Catalog
from amends.domain.events.models import STATUSES, ActionRecorded, ActionUpdated
from amends.domain.undo.entries import encode_entry
from amends.domain.values.times import EPOCH, LATEST
from amends.projections.clickhouse.blocks import Block
from amends.projections.clickhouse.database import Database, QueryQuota
from amends.projections.queries import actions, decided_actions, incidents, links, radius
from amends.projections.sinks.action_rows import blocks
from amends.projections.sql import selections
from amends.projections.sql.selections import Scope
from support import sql_fold
from support.samples import BY_A_PERSON, NOON, after, event, key, undo

SECONDS = [0, 0, 0.5, 59.999999, 60, 3600, -86_400, 40 * 86_400]
OF_ANY_REPORT = {
    "result": ["ok", {"n": 1}],
    "external_ref": ["r1", "r2"],
    "target": ["t1", "t2", ["t2", "t3"]],
    "subject": ["ana", "ben"],
    "new_state": [{"a": 1}, {"b": 2}],
    "observed_by": [["b", "a", "b"], ["c"]],
    "amount": ["0", "1.50", "2"],
    "currency": ["USD", "EUR"],
    "undo": [{"state": "reversed"}],
    "status": STATUSES,
    "mine": [1, 2],
    "yours": ["x"],
}
OF_A_FULL_REPORT = {
    "tool": ["pay"],
    "type": ["action.proposed"],
    "class": [0, 2, 4],
    "reversibility": ["delayed"],
    "call_id": ["c1", "c2"],
    **{name: ["1", "2"] for name in ("agent_id", "model", "prompt_version", "tool_version")},
    "args": [{"n": 1}, {"n": 1.0}, {"n": 2}],
    "idempotency_key": ["k1", "k2"],
    "prior_state": [{"a": 0}, {"a": 5}],
    "inverse": [{"params": {}}],
    "window_until": [after(9).isoformat()],
    "window_seconds": [0, 1.5, 90],
    "caused_by": [["a1"], ["a2", "a3"]],
    "supersedes": ["a1"],
    "undoes": ["a2"],
    "undoes_ref": ["r1"],
    "pivot": [True, False],
    "caller_confirmed": [True, False],
    "url": ["https://example.com"],
    "amends_attempt": ["first", "second", "third"],
    "amends_took_key": [True, False],
}


@pytest.fixture
async def database(tmp_path):
    async with Database.open(tmp_path / "clickhouse", "amends", QueryQuota()) as database:
        yield database


def report(stated, offset=0, second=0, source=0):
    model = ActionUpdated if stated.get("type") == "action.updated" else ActionRecorded
    received_ms = (after(second) - EPOCH) // timedelta(milliseconds=1)
    return report_of(model.model_validate(stated), received_ms, source, offset)


def record_of(*stated, **more):
    reports = [report(each, offset) for offset, each in enumerate(stated)]
    return ActionRecord(reports[0].tenant_id, reports[0].action_id, reports, **more)


def some_reports(draw, name):
    """Yield reports with few values, so that they disagree, tie, and come from the future."""
    for n in range(draw.choice([1, 1, 2, 2, 3, 5])):
        if draw.random() < 0.25:
            stated, choices = {"type": "action.updated"}, OF_ANY_REPORT
        else:
            ts = draw.choice([None, *(after(second).isoformat() for second in SECONDS)])
            stated, choices = {"tool": "reserve", "ts": ts}, OF_ANY_REPORT | OF_A_FULL_REPORT
        stated |= {k: draw.choice(values) for k, values in choices.items() if draw.random() < 0.6}
        offset, second = 10 * int(name[1:]) + n, draw.choice([0, 0, 1, 61, 7200])
        yield report({"action_id": name, **stated}, offset, second, draw.randrange(2))


def values(action):
    return {
        name: getattr(action, name)
        for name in (*ATTRIBUTES, "key", "targets", "order", "has_effect")
    }


@pytest.mark.parametrize("seed", range(2))
async def test_the_fold_gives_what_the_sql_fold_gave_in_any_order_and_with_repeats(database, seed):
    draw = random.Random(seed)
    histories = {key(f"a{n}"): list(some_reports(draw, f"a{n}")) for n in range(1500)}
    columns = [name.rstrip("_") for name in Report.__struct_fields__]
    rows = (astuple(each) for reports in histories.values() for each in reports)
    await database.insert(Block("reports", columns).with_rows(rows))

    expected = await sql_fold.actions(database)

    assert 1000 < len(expected) < len(histories)  # Some have only updates.
    for name, reports in histories.items():
        for _ in range(3):
            arrivals = [*reports, *draw.choices(reports, k=draw.randrange(3))]
            draw.shuffle(arrivals)
            cut = draw.randrange(len(arrivals) + 1)
            folded = fold(merge(merge([], arrivals[:cut]), merge([], arrivals[cut:])))
            assert (folded is not None) == (name in expected)
            if folded:
                action, times = expected[name]
                assert values(to_action(folded)) == values(action)
                assert {folded.ts, *folded.other_times} == times


def versions(name, reports, decisions, draw):
    """Yield an action's record after each of its events, which come in a random order."""
    steps = draw.sample([*reports, *[None] * len(decisions)], len(reports) + len(decisions))
    known, current, rest = [], None, iter(decisions)
    for step in steps:
        if step:
            known = merge(known, [step])
        else:
            decision = next(rest)
            current = after_decision(current, decision, encode_entry(decision), 0, 0)
        yield ActionRecord(*key(name), known, undo=current)


@pytest.mark.parametrize("seed", range(2))
async def test_rows_in_any_order_leave_one_right_row_that_each_of_its_times_finds(database, seed):
    draw, latest, written = random.Random(seed), {}, []
    for name in (f"a{n}" for n in range(300)):
        reports = list(some_reports(draw, name))
        states = ["requested", "running", "reversed"][: draw.choice([0, 0, 1, 3])]
        decisions = [undo(name, state, seq=seq) for seq, state in enumerate(states, 1)]
        # A replay after a crash may take the events in another order, and in other batches.
        both = [record for _ in range(2) for record in versions(name, reports, decisions, draw)]
        latest[key(name)] = both[-1]
        written += [both[-1], *draw.choices(both, k=len(both))]
    draw.shuffle(written)
    await database.command("SYSTEM STOP MERGES actions")
    for part in range(8):
        await database.insert(*blocks(written[part::8]))
    folded = {name: action for name, record in latest.items() if (action := record.fold())}

    async def check():
        rows = await database.rows("SELECT action_id, last_write_place FROM actions FINAL")
        assert sorted(rows) == sorted(
            (name.action_id, last_write_place(folded[name]) if name in folded else 0)
            for name, record in latest.items()
            if record.undo or name in folded
        )
        found, undos = await actions.load_with_undos(database, latest)
        assert {name: values(action) for name, action in found.items()} == {
            name: values(to_action(action)) for name, action in folded.items()
        }
        assert undos == {name: each.undo.decision for name, each in latest.items() if each.undo}
        for second in {*SECONDS, 1, 61, 7200}:
            start, end = after(second), after(second + 0.25)
            keys, _ = await selections.oldest_page(
                database, Scope(Selection(from_=start, to=end)), 999
            )
            assert keys == [
                name
                for name, action in sorted(folded.items(), key=lambda e: (e[1].ts, e[1].place))
                if any(start <= time < end for time in (action.ts, *action.other_times))
            ]

    await check()
    await database.command("SYSTEM START MERGES actions")
    await database.command("OPTIMIZE TABLE actions FINAL")
    await check()


async def test_the_earliest_and_the_latest_times_come_back(database):
    records = [
        record_of(event("first", ts=EPOCH.isoformat())),
        record_of(event("last", ts=LATEST.isoformat(), window_seconds=4e9)),
    ]
    await database.insert(*blocks(records))

    found = await actions.load(database, [record.key for record in records])

    assert [(found[r.key].ts, found[r.key].window_until) for r in records] == [
        (EPOCH, None),
        (LATEST, LATEST + timedelta(seconds=4e9)),
    ]


@pytest.mark.parametrize("at", ["0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59-12:00"])
async def test_a_decision_at_any_time_is_stored(database, at):
    decision = undo("a", "review", at=at, first_asked=at)
    current = after_decision(None, decision, encode_entry(decision), 0, 0)

    await database.insert(*blocks([ActionRecord(*key("a"), undo=current)]))

    assert await actions.load_with_undos(database, [key("a")]) == ({}, {key("a"): decision})
    [row], _ = await decided_actions.find_page(
        database, Scope(Selection()), Catalog(), ["review"], "deadline"
    )
    assert row.key == key("a")


async def test_a_cause_that_any_report_names_links_and_one_that_was_withdrawn_does_not(database):
    reports = [event("b", caused_by="a"), event("b", caused_by="x")]
    await database.insert(*blocks([record_of(*reports, inferred_causes=("guess",))]))
    causes = [key(name) for name in ("a", "x", "guess")]
    assert await links.walk(database, causes) == {cause: [key("b")] for cause in causes}

    await database.insert(*blocks([record_of(*reports)]))

    assert await links.walk(database, causes) == {cause: [key("b")] for cause in causes[:2]}
    assert await links.nearest_links(database, key("b"), True, 9) == [("b", "a"), ("b", "x")]


async def test_a_late_insert_of_a_decider_that_was_replaced_restores_no_older_cause(database):
    newer = blocks([record_of(event("a"), inferred_causes=("nearer",))], events_read=9)
    older = blocks([record_of(event("a"), inferred_causes=("further",))], events_read=8)

    for rows in (newer, older):
        await database.insert(*rows)

    assert await database.rows("SELECT caused_by FROM actions FINAL") == [(["nearer"],)]


async def test_a_value_that_an_update_replaced_no_longer_finds_the_action(database):
    reports = [
        event("a", target="old"),
        {"type": "action.updated", "action_id": "a", "target": "new"},
    ]
    await database.insert(*blocks([record_of(reports[0]), record_of(*reports)]))

    for tenant, target, found in [("default", "new", 1), ("default", "old", 0), ("x", "new", 0)]:
        scope = Scope(Selection(tenant_id=[tenant], target=[target]))
        assert await selections.oldest_page(database, scope, 9) == ([key("a")] * found, found)


async def test_a_short_and_a_long_list_find_the_same(database):
    linked = {"call_id": "c", "undoes": "a", "caused_by": "a", "external_ref": "r"}
    records = [record_of(event("a", external_ref="r")), record_of(event("b", **linked))]
    await database.insert(*blocks(records))

    for size in (0, bounds.PAIRS_INLINE):
        absent = [key(f"x{n}") for n in range(size)]
        found = await actions.load(database, [key("a"), *absent])
        assert list(found) == [key("a")]
        assert list(await actions.add_duplicates(database, found.values())) == [key("a"), key("b")]
        assert await actions.keys_with_ids(database, ["b", *(name for _, name in absent)]) == {
            key("b")
        }
        assert await links.walk(database, [key("a"), *absent]) == {key("a"): [key("b")]}
        for values in ({"call": [key("c")], "undoes": absent}, {"call": absent, "undoes": found}):
            assert await actions.keys_sharing(database, values) == [key("b")]


@pytest.mark.parametrize("link_is_selected", [True, False])
async def test_one_effect_under_several_ids_is_one_amount_in_any_order(database, link_is_selected):
    money = {"tool": "pay", "amount": "10", "currency": "USD"}
    ids = {
        "a": {"idempotency_key": "k", "args": {"n": 1}},
        "b": {"idempotency_key": "k", "external_ref": "r", "args": {"n": 1}},
        "c": {"external_ref": "r", "args": {"n": 1.0}},
    }
    ids["b"]["prompt_version"] = "v2" if link_is_selected else "v1"
    others = {
        "same args": {"external_ref": "s", "args": {"n": 1}},
        "same ref": {"external_ref": "r"},
    }
    await database.insert(
        *blocks(
            record_of(event(name, second=n, tenant_id="".join(order), **money, **stated))
            for order in permutations(ids)
            for n, (name, stated) in enumerate(({i: ids[i] for i in order} | others).items())
        )
    )

    scope = Scope(Selection(prompt_version=["v2"]))
    found = await radius.blast_radius(database, scope, ["tenant_id"])

    assert [group["amounts"] for group in found["groups"]] == [{"USD": "30.00"}] * 6
    assert found["amounts"] == {"USD": "180.00"}


async def test_a_failure_that_lost_its_seq_is_no_failure(database):
    asked = BY_A_PERSON.replace(incident="night")
    steps = [("lost", "reversed"), ("lost", "failed"), ("won", "failed"), ("won", "reversed")]
    rows = [
        [*key(name), 1, offset, NOON, state, encode_entry(undo(name, state, asked)).decode()]
        for offset, (name, state) in enumerate(steps)
    ]
    columns = ["tenant_id", "action_id", "seq", "offset", "received", "state", "body"]
    await database.insert(Block("decisions", columns).with_rows(rows))

    failures = await incidents.failures(database)

    assert [(offset, each.key) for offset, each in failures] == [(2, Key("default", "won"))]
