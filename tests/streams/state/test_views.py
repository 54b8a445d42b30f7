"""The rules get the same answers from the store as from a `RelatedActions` of every action."""

import random
from collections import defaultdict
from datetime import timedelta

import pytest

from amends.domain.actions.fold import to_action
from amends.domain.actions.related import RelatedActions
from amends.domain.catalog.model import Catalog
from amends.domain.offsets import DECISIONS, Partition, Topic
from amends.domain.undo.decisions import Undos
from amends.domain.undo.entries import encode_entry
from amends.domain.undo.rulings import Policy
from amends.domain.undo.triage import rule_on
from amends.streams.log.protocol import Batch, PlainRecord
from amends.streams.projector import project
from amends.streams.state.state import State
from amends.streams.state.store import Store
from amends.streams.state.updates import apply_decisions, apply_facts
from amends.streams.state.views import StoredRelatedActions, StoredUndos
from support.drivers import as_bytes
from support.samples import CATALOG, NOON, after, event, key, undo

POLICY = Policy(Catalog.parse(CATALOG.format(url="http://127.0.0.1:9")), timedelta(minutes=1))
ACTIONS = Partition(Topic.ACTIONS)
STATES = ["requested"] * 4 + ["reversed", "kept", "failed", "review"]


@pytest.fixture
async def state(tmp_path):
    store = Store(tmp_path, is_shared=False)
    async with store.opened():
        yield State(store, POLICY.catalog)
    store.close()


def send(state, *events, second=0):
    start, received = state.offset(ACTIONS), int(1000 * after(second).timestamp())
    records = [PlainRecord(start + n, received, as_bytes(each)) for n, each in enumerate(events)]
    facts = project(Batch(ACTIONS, start, start + len(events), records), state.catalog).facts
    apply_facts(state, facts, {ACTIONS: facts.end}, {ACTIONS: facts.end})


def decide(state, *decisions):
    start = state.offset(DECISIONS)
    records = [PlainRecord(start + n, 0, encode_entry(each)) for n, each in enumerate(decisions)]
    apply_decisions(state, Batch(DECISIONS, start, start + len(records), records))


def some_report(dice, name, names, second):
    choices = {
        "call_id": ["c", "d"],
        "target": ["t", "t", "u"],
        "idempotency_key": ["k", None, None],
        "external_ref": ["r", "s", None],
        "new_state": [{"x": 1}, {"y": 1}, {"x": 2, "y": 2}],
        "prior_state": [{"x": 1}, {"x": 2}],
        "status": ["committed", "held", "failed"],
        "caused_by": names,
        "supersedes": [*names, *[None] * 20],
        "undoes": [*names, *[None] * 40],
        "undoes_ref": ["r", *[None] * 5],
        "pivot": [True, *[None] * 8],
        "args": [{"n": 1}, {"n": 1.0}, {"n": "r"}],
    }
    fields = {name: dice.choice(values) for name, values in choices.items() if dice.random() < 0.6}
    lateness = dice.choice([0, 0, 0, 0.5, 3, 30, -5])
    return event(name, dice.choice(["reserve"] * 5 + ["search"]), second - lateness, **fields)


async def test_both_lead_to_the_same_rulings(state):
    seen = set()
    for seed in range(250):
        dice, names = random.Random(seed), [f"a{n}" for n in range(7)]
        state.clear("")
        for second in range(10):
            name = dice.choice(names)
            send(state, some_report(dice, name, names, second), second=second)
            if dice.random() < 0.7:
                at = after(dice.choice([second, 60]))
                decide(state, undo(name, dice.choice(STATES), seq=second + 1, at=at))
        records = state.records([key(name) for name in names])
        actions = [to_action(folded) for each in records if (folded := each.fold())]
        dependants = defaultdict(list)
        for record in records:
            for cause in record.causes:
                dependants[key(cause)].append(record.key)
        undos = Undos(record.decision for record in records if record.decision)
        asked = [each for each in undos if undos[each].state == "requested"]

        whole = rule_on(
            asked, RelatedActions(actions, dependants, POLICY.catalog), undos, POLICY, NOON
        )
        stored = rule_on(
            asked, StoredRelatedActions(state, POLICY.catalog), StoredUndos(state), POLICY, NOON
        )

        assert stored == whole, seed
        seen |= {ruling.reason or bool(ruling.waits_for) for ruling in whole.values()}
    assert seen >= {"superseded", "same_effect", "past_pivot", "conflict", "uncertain", True, False}


@pytest.mark.parametrize(
    ("shared", "asked"),
    [("call_id", 0), ("call_id", 0.5), ("call_id", 1), ("target", 1), ("external_ref", 1)],
)
async def test_an_undo_reads_as_much_among_thousands_as_among_ten(
    state, monkeypatch, shared, asked
):
    def entries_read(count):
        state.clear("")
        for second in range(0, count, 5):
            names = (f"a{second + n}" for n in range(5))
            send(state, *(event(n, second=second, **{shared: "x"}) for n in names), second=second)
        decide(state, undo(name := f"a{round(asked * (count - 1))}"))
        read, page, get = [], Store._page, Store.get
        with monkeypatch.context() as patched:
            patched.setattr(Store, "get", lambda *a: read.append(a) or get(*a))
            patched.setattr(Store, "_page", lambda *a: read.extend(found := page(*a)) or found)
            afresh = State(state.store, POLICY.catalog)
            related = StoredRelatedActions(afresh, POLICY.catalog)
            [ruling] = rule_on([key(name)], related, StoredUndos(afresh), POLICY, NOON).values()
        assert ruling.verb == "reverse"
        return len(read)

    assert entries_read(3000) == entries_read(30) > 0
