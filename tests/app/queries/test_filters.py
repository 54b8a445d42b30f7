"""Filters are trimmed, and a value that was never seen gets a warning."""

import asyncio

import pytest

from amends.app.gate import freezes, limits, proposals
from amends.app.queries import filters, many_actions, selection_params
from amends.app.review import review_queue
from amends.domain import bounds
from amends.domain.access.tokens import TokenHolder
from amends.domain.actions.selection import Selection
from amends.domain.errors import AmendsError, NotFound
from amends.domain.gate.controls import WriteFilter
from amends.projections.queries import filter_values
from support.samples import after, event

REAL = {
    "prompt_version": "p-412",
    "tool_version": "2026-03",
    "model": "large-4",
    "agent_id": "front-desk",
    "tenant_id": "store-117",
    "call_id": "call-1701",
}
QUESTIONS = (
    many_actions.blast_radius,
    many_actions.list_actions,
    many_actions.list_orphans,
    many_actions.stats,
    review_queue.list_reviews,
    review_queue.summarise_queue,
    proposals.list_proposals,
)
P412 = "The ledger has never seen the version 'p412'. The nearest is 'p-412'."
EXACT = "Only this exact spelling is matched."


def version(*names, **more):
    return Selection(prompt_version=names, **more)


@pytest.fixture
def searches(monkeypatch):
    """Record the time window of each search for a filter's value."""
    windows, present = [], filter_values.find_existing

    async def noting(database, field, values, tenants, window):
        windows.append(window)
        return await present(database, field, values, tenants, window)

    monkeypatch.setattr(filter_values, "find_existing", noting)
    return windows


async def test_every_question_trims_its_filters_and_warns_of_a_value_never_seen(ledger):
    await ledger.settle(event("a", "pay", **REAL), event("b", prompt_version="p-411"))

    for ask in QUESTIONS:
        right, padded, wrong, one_wrong = [
            await ask(ledger.ledger, version(*names))
            for names in (["p-412"], [" p-412 "], ["p412"], ["p-411", "p412"])
        ]
        assert padded | {"as_of": None} == right | {"as_of": None}, ask
        assert [each["warnings"] for each in (right, wrong, one_wrong)] == [[], [P412], [P412]], ask


async def test_each_filter_that_takes_any_text_is_trimmed_and_gets_its_nearest(either_database):
    ledger = either_database
    await ledger.settle(event("a", "reserve", **REAL))
    await ledger.undo("a", review=True, name="march-2")
    [item] = (await ledger.queue()).values()

    async def asked(**given):
        answer = await many_actions.list_actions(ledger.ledger, selection_params.from_json(given))
        return answer["total"], answer["warnings"]

    for name, real in (
        REAL | {"tool": "reserve", "owner": "desk", "reason": item["reason"]}
    ).items():
        assert await asked(**{name: f"\t{real} "}) == (1, []), name
        total, [warning] = await asked(**{name: real.upper() + "x"})
        assert (total, warning.endswith(f"The nearest is {real!r}.")) == (0, True), warning
    fixed = {"class": " 2", "status": "committed ", "undo_state": "review ", "incident": " march-2"}
    assert await asked(**fixed) == (1, [])
    assert await asked(where="prompt_version=p412") == (0, [P412])
    assert await asked(tenant_id=" ") == (0, ["The ledger has never seen the tenant ''."])
    assert "once for each value" in (await asked(prompt_version="p-411, p-412"))[1][0]
    with pytest.raises(NotFound, match="The nearest is 'march-2'"):
        await asked(incident="march2")


async def test_values_that_exist_get_no_warning_though_nothing_matches_them_together(ledger):
    await ledger.settle(event("a", "pay", **REAL), event("b", "sms"))

    answer = await ledger.radius(prompt_version=["p-412", "v2"], tool=["sms"], to=after(-60))

    assert (answer["actions"], answer["warnings"]) == (0, [])


async def test_an_undo_and_a_verdict_trim_and_warn_and_say_why_nothing_matches(ledger):
    await ledger.settle(event("a", "pay", **REAL))

    for refused in (
        ledger.plan(selection=version("p412")),
        ledger.judge("keep", selection=version("p412")),
    ):
        with pytest.raises(AmendsError) as error:
            await refused
        assert str(error.value) == f"No action matches. {P412}"
    typed = version("p-412 ", "p412")
    undone = await ledger.undo(selection=typed, review=True, name="nov-5")
    judged = await ledger.judge("reject", selection=typed)

    assert [(each["open"], each["warnings"]) for each in (undone, judged)] == [(1, [P412])] * 2
    [confirmed] = (await ledger.incident("nov-5"))["confirmations"]
    assert confirmed["selection"] == {"prompt_version": ["p-412", "p412"]}


async def test_an_action_that_has_spaces_around_a_value_is_found_by_just_that_value(ledger):
    await ledger.send(
        event("padded", prompt_version="p-412 ", tenant_id="acme "),
        event("plain", tenant_id="acme"),
    )

    found = [
        [row["action_id"] for row in await ledger.actions(tenant_id=[typed])]
        for typed in ("acme ", "acme", " acme")
    ]

    assert found == [["padded"], ["plain"], ["plain"]]
    [warning] = (await ledger.radius(prompt_version=["p-412"]))["warnings"]
    assert warning.endswith("The nearest is 'p-412 '.")
    await freezes.freeze(ledger.ledger.gate, [WriteFilter(prompt_version="p-412")])
    assert (await freezes.list_freezes(ledger.ledger))["warnings"] == []


async def test_a_token_with_tenants_gets_the_same_warnings_whatever_other_tenants_have(ledger):
    own = ledger.ledger.for_requester(TokenHolder(name="ana", role="operator", tenants=("mine",)))
    theirs = REAL | {"subject": "ana", "target": "order/A", "tool": "print_ticket"}

    async def all_warnings():
        found = []
        for name, real in theirs.items():
            for typed in (real, real + "x", real + " "):
                selection = Selection(**{name: [typed]})
                # What an admin's query has found must not leak into the token's answer.
                await many_actions.blast_radius(ledger.ledger, selection)
                answer = await many_actions.blast_radius(own, selection)
                found.append((answer["selection"], answer["warnings"]))
        frozen = await freezes.freeze(
            own.gate, [WriteFilter(agent_id="front-desk")], asker=own.requester, ledger=own
        )
        return found, frozen["warnings"]

    await ledger.settle(event("own", tenant_id="mine", prompt_version="p-413"))
    before = await all_warnings()
    await ledger.settle(event("a", **theirs), event("b", **theirs | {"model": "large-4 "}))

    assert await all_warnings() == before
    assert "The nearest is 'p-413'" in before[0][0][1][0]
    assert "'print_ticket'" not in before[0][-2][1][0]


async def test_an_answer_that_matches_is_not_searched_again_or_only_in_its_window(ledger, searches):
    await ledger.settle(event("a", "pay", **REAL), event("b"))

    await ledger.radius(**{name: [value] for name, value in REAL.items()})
    assert searches == []
    for _ in range(2):
        await ledger.radius(prompt_version=["p-412", "v2"], from_=after(-60), to=after(60))
    assert searches == [(after(-60), after(60))]


async def test_a_freeze_or_limit_of_a_version_never_seen_is_kept_and_warns_until_it_ships(ledger):
    await ledger.send(event("a", **REAL))
    opened, match = ledger.ledger, WriteFilter(prompt_version=" p412")
    asked = limits.LimitRequest("canary", "ana", match, count=1)

    async def listed():
        rows = (await freezes.list_freezes(opened))["freezes"]
        rows += (await limits.list_limits(opened))["limits"]
        return [(row["prompt_version"], row.get("warnings")) for row in rows]

    frozen = await freezes.freeze(opened.gate, [match], ledger=opened)
    limited = await limits.set_limit(opened.gate, asked, ledger=opened)

    assert frozen["warnings"] == limited["warnings"] == [f"{P412} {EXACT}"]
    assert await listed() == [("p412", frozen["warnings"])] * 2
    await ledger.send(event("b", prompt_version="p412"))
    assert await listed() == [("p412", None)] * 2


async def test_a_large_ledger_is_not_searched_for_a_freezes_values_on_each_page(
    ledger, searches, monkeypatch
):
    monkeypatch.setattr(bounds, "REPORTS_SCANNED", 0)
    await ledger.settle(event("a", **REAL))
    await freezes.freeze(
        ledger.ledger.gate, [WriteFilter(prompt_version=v) for v in ("p-412", "p412")]
    )

    for _ in range(3):
        answer = await freezes.list_freezes(ledger.ledger)
        assert answer["warnings"] == [f"{P412} {EXACT}"]
    assert searches == [None]


async def test_a_freeze_is_in_force_before_a_busy_database_is_asked_and_then_answers(
    ledger, monkeypatch
):
    opened, in_force = ledger.ledger, []

    async def busy(*arguments):
        in_force.extend((await opened.gate.controls_log.current()).rules.freezes)
        await asyncio.Event().wait()

    await ledger.settle(event("a"))
    monkeypatch.setattr(filter_values, "find_existing", busy)
    monkeypatch.setattr(filters, "CHECK_SECONDS", 1)

    answer = await freezes.freeze(opened.gate, [WriteFilter(agent_id="desk")], ledger=opened)

    assert (len(in_force), answer["warnings"]) == (1, [filters.SPELLING_UNCHECKED])
