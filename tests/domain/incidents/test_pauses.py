from hypothesis import given
from hypothesis import strategies as st

from amends.domain.incidents.pauses import Pauses
from amends.domain.undo.entries import UndoControl
from support.samples import BY_A_PERSON, BY_AN_AGENT, NOON, undo

PLAN = BY_A_PERSON.model_copy(update={"incident": "nov-5", "max_failures": 2})
RETRY = PLAN.model_copy(update={"id": "retry", "verdict": "retry"})
OTHER = PLAN.model_copy(update={"id": "other", "incident": "nov-6"})
REQUESTS = {"plan": PLAN, "retry": RETRY, "other": OTHER, "agent": BY_AN_AGENT}


def control(act, incident="nov-5", **fields):
    return UndoControl(act=act, incident=incident, at=NOON, by="ana", **fields)


def failed(name, request=PLAN, **fields):
    return undo(name, "failed", request, **fields)


def halted(*entries, begun=False, order=None):
    pauses = Pauses()
    for offset in order or range(len(entries)):
        pauses.apply(offset, entries[offset])
    state = "running" if begun else "requested"
    return {name for name, asked in REQUESTS.items() if pauses.is_paused(undo("x", state, asked))}


def test_a_breaker_trips_at_its_count_and_stops_only_its_own_incident():
    assert halted(failed("a"), failed("a")) == set()
    assert halted(failed("a"), undo("b", "unknown", PLAN)) == {"plan"}
    assert halted(failed("a"), failed("b"), begun=True) == set()


def test_a_verdict_has_its_own_breaker_which_stops_the_plan_too():
    assert halted(failed("a", RETRY), failed("b", RETRY)) == {"plan", "retry"}


def test_what_fails_long_after_its_call_does_not_count():
    late = [failed("a", reason="did_not_hold"), undo("b", "unknown", PLAN, reason="not_confirmed")]

    assert halted(*late, failed("c", event="noted"), failed("d")) == set()


def test_resuming_starts_the_count_again_and_can_raise_it():
    tripped = failed("a"), failed("b")

    assert halted(*tripped, control("resume"), failed("c")) == set()
    assert halted(*tripped, control("resume"), *tripped) == {"plan"}
    assert halted(*tripped, control("resume", max_failures=3), *tripped) == set()


def test_a_person_stops_second_attempts_too_and_a_freeze_stops_everyone():
    assert halted(control("pause"), begun=True) == {"plan", "retry"}
    assert halted(control("pause", None), control("resume"), begun=True) == set(REQUESTS)
    assert halted(control("pause"), control("resume", None)) == {"plan", "retry"}


ENTRIES = st.sampled_from(
    [control(act, name) for act in ("pause", "resume") for name in ("nov-5", None)]
    + [failed(name, request) for name in "abc" for request in (PLAN, RETRY)]
)


@given(st.lists(ENTRIES, min_size=1, max_size=12), st.data())
def test_the_order_and_repeats_of_reading_change_nothing(entries, data):
    order = data.draw(st.permutations(list(range(len(entries))) * 2))

    assert halted(*entries, order=order) == halted(*entries)
