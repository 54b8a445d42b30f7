"""An undo or a verdict gives the same answer however its actions are sliced."""

import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial

import pytest
from msgspec.structs import replace

from amends.app.undo.scratch import open_scratch
from amends.domain import bounds
from amends.domain.actions.related import RelatedActions
from amends.domain.actions.selection import Selection
from amends.domain.catalog.model import Catalog
from amends.domain.errors import AmendsError
from amends.domain.review.verdicts import VerdictPlanner
from amends.domain.undo.decisions import Undos, is_open
from amends.domain.undo.plans import OrphanCounter, Plan
from amends.domain.undo.rulings import Policy
from amends.projections.queries import actions, related_actions
from support.samples import BY_A_PERSON, BY_AN_AGENT, action, event, key, undo

TOOLS = {
    "reserve": {"class": 2, "undo": "http://127.0.0.1/undo"},
    "sms": {"class": 4, "undo": "http://127.0.0.1/undo", "correction": "Sorry about {action_id}"},
}


def tangle(chance, size):
    """Yield the fields of actions that share calls, targets, keys, recipients and causes."""
    for n in range(size):
        other = f"a{chance.randrange(size)}"
        maybe = {
            "target": (0.5, chance.choice("st")),
            "new_state": (0.6, {chance.choice("xy"): n}),
            "call_id": (0.5, chance.choice("cd")),
            "idempotency_key": (0.25, chance.choice("kl")),
            "external_ref": (0.15, chance.choice("qr")),
            "amount": (0.7, Decimal(chance.randrange(1, 99))),
            "currency": (0.8, "USD"),
            "caused_by": (0.5, (other,)),
            "observed_by": (0.1, ("guest",)),
            "supersedes": (0.05, other),
            "undoes": (0.05, other),
            "pivot": (0.02, True),
            "status": (0.15, chance.choice(["held", "started", "failed"])),
        }
        fields = {name: value for name, (odds, value) in maybe.items() if chance.random() < odds}
        fields |= {"tool": "sms" if chance.random() < 0.3 else "reserve"}
        yield f"a{n}", fields | {"args": {"to": chance.choice(["ana", "ben"])}}


def situation(seed, states):
    chance, catalog = random.Random(seed), Catalog.model_validate({"tools": TOOLS})
    made = [
        replace(action(name, chance.randrange(40), **fields), place=n + 1)
        for n, (name, fields) in enumerate(tangle(chance, 14))
    ]
    dependants = {}
    for each in made:
        for cause in each.caused_by:
            dependants.setdefault(key(cause), []).append(each.key)
    undos = Undos(
        undo(each.action_id, state, chance.choice([BY_A_PERSON, BY_AN_AGENT]))
        for each in made
        if (state := chance.choice(states)) != "none"
    )
    chosen = {each.key: {} for each in made if chance.random() < 0.7}
    return (
        chosen,
        RelatedActions(made, dependants, catalog),
        undos,
        Policy(catalog, timedelta(hours=1)),
    )


def sliced(keys, related, size):
    newest_first = sorted(keys, key=lambda each: related.actions[each].order, reverse=True)
    return [{k: {} for k in newest_first[n : n + size]} for n in range(0, len(keys), size)]


def plan_in_slices(chosen, related, undos, policy, size, new_memory=dict):
    request = BY_A_PERSON.replace(id="new", incident="new", at=datetime.now(UTC))
    plan, orphans, rulings = (
        Plan(chosen, True, request, policy, new_memory),
        OrphanCounter(new_memory),
        {},
    )
    for edits in sliced(chosen, related, size):
        planned = plan.add(edits, related, undos)
        rulings |= planned.rulings
        roots = orphans.roots(planned)
        graph, frontier = {}, list(roots)
        for each in frontier:
            graph[each] = related.dependants.get(each, [])
            frontier += [k for k in graph[each] if k not in graph and k not in orphans.walked]
        orphans.add(roots, RelatedActions(related.actions.values(), graph), undos, chosen)
    return rulings, plan.steps(), plan.amounts.formatted(), orphans.count(), plan.digest


def verdict_in_slices(chosen, related, undos, policy, verdict, size, new_memory=dict):
    proposer = VerdictPlanner(BY_A_PERSON.replace(id="new", verdict=verdict), policy, new_memory)
    keys, proposals = set(chosen), {}
    for edits in sliced(chosen, related, size):
        keys.update(duplicate.key for duplicate in proposer.add_actions(edits, related, undos))
    for edits in sliced(keys, related, size):
        proposer.set_terms(edits, related, undos)
    for edits in sliced(keys, related, size):
        proposals |= proposer.rule(edits, related, undos)
    return proposals


def test_a_plan_is_the_same_however_it_is_sliced():
    for seed in range(200):
        plan = partial(plan_in_slices, *situation(seed, ["none"] * 9 + ["requested", "kept"]))
        with open_scratch() as scratch:
            assert plan(99) == plan(1) == plan(3, scratch.new_map), seed


@pytest.mark.parametrize("verdict", ["approve", "retry", "keep"])
def test_a_verdict_is_the_same_however_it_is_sliced(verdict):
    for seed in range(80):
        given = situation(seed, ["review"] * 5 + ["failed", "requested", "reversed", "none"])
        propose = partial(verdict_in_slices, *given, verdict)
        with open_scratch() as scratch:
            assert propose(99) == propose(1) == propose(3, scratch.new_map), seed


async def test_what_is_loaded_for_a_slice_gives_the_answers_of_the_whole_ledger(
    add_tool, open_driver, monkeypatch
):
    add_tool("mail", 4, 'correction = "Sorry about {action_id}"')
    ledger, chance, events = await open_driver(), random.Random(5), []
    for name, fields in tangle(chance, 40):
        fields |= {"prompt_version": chance.choice(["v1", "v2", "v2"]), "amends_attempt": name}
        fields |= {"tool": fields["tool"].replace("sms", "mail"), "amount": chance.randrange(1, 99)}
        events.append(event(name, second=chance.randrange(900), **fields))
    await ledger.settle(*events)
    database, policy = ledger.ledger.database, ledger.ledger.policy
    found, undos = await actions.load_with_undos(
        database, [key(each["action_id"]) for each in events]
    )
    graph = (await related_actions.load(database, found, policy.catalog))[0].dependants
    chosen = {k: {} for k, a in found.items() if a.prompt_version == "v2" and is_open(a, undos[k])}
    whole = RelatedActions(found.values(), graph, policy.catalog)

    async def both_ways(ask):
        answers = [await ask()]
        with monkeypatch.context() as patch:
            for name, value in ("SLICE_ACTIONS", 7), ("LATER_WRITES", 1), ("SUBJECTS_AT_ONCE", 9):
                patch.setattr(bounds, name, value)
            answers.append(await ask())
        assert answers[0] | {"as_of": None} == answers[1] | {"as_of": None}
        return answers[0]

    planned = await both_ways(ledger.plan)
    _, *expected = plan_in_slices(chosen, whole, undos, policy, 99)
    assert [planned[name] for name in ("steps", "amounts", "orphans", "digest")] == expected

    monkeypatch.setattr(bounds, "CHUNK_CHARS", 200)
    assert (await ledger.plan(review=True, expect=len(chosen)))["states"] == {"review": len(chosen)}
    v2 = Selection(prompt_version=["v2"])
    judged = await both_ways(partial(ledger.judge, "approve", selection=v2))
    assert judged["texts"]
    assert judged["obstacles"]

    monkeypatch.setattr(bounds, "SLICE_ACTIONS", 15)
    kept = await ledger.judge("reject", selection=v2, expect=len(chosen))
    assert (kept["states"], kept["obstacles"]) == ({"kept": len(chosen)}, [])


async def test_a_dry_run_of_one_action_loads_little_of_a_long_call_or_a_busy_target(ledger):
    steps = [event(f"a{n}", second=n, call_id="c", target="t") for n in range(300)]
    await ledger.settle(*steps, event("end", second=400, call_id="c", pivot=True))

    related, _ = await related_actions.load_for_rulings(
        ledger.ledger.database, [key("a150")], ledger.ledger.catalog, later=2
    )

    assert related.actions.keys() == set(map(key, ["a149", "a150", "a151", "a152", "end"]))


async def test_too_many_actions_are_refused_before_any_is_loaded(ledger, monkeypatch):
    await ledger.settle(event("a"), event("b"), event("c"))
    monkeypatch.setattr(bounds, "PLAN_ACTIONS", 2)

    with pytest.raises(AmendsError, match="3 actions are open, and one request takes 2"):
        await ledger.plan(expect=3)
