from amends.compensators.agenda import Agenda, Lane
from amends.ledger import limits
from amends.ledger.catalog import Catalog
from support.samples import action, after

CATALOG = Catalog.parse('[tools.throttled]\nclass = 2\nrate = "10/s"')


def agenda_with(count, tool):
    agenda = Agenda(CATALOG)
    for n in reversed(range(count)):
        agenda.queue(action(f"a{n}", n), Lane(tool, None))
    return agenda


def test_a_tool_gets_a_bounded_number_of_calls_at_once_oldest_first():
    agenda, live = (
        agenda_with(100, "reserve"),
        [Lane("reserve", None)] * (limits.CALLS_PER_TOOL - 2),
    )

    assert [key.action_id for key in agenda.to_start(live, after(0))] == ["a0", "a1"]


def test_a_tools_rate_is_kept():
    agenda = agenda_with(100, "throttled")

    started = [key for tick in range(300) for key in agenda.to_start([], after(tick / 100))]

    assert len(started) == 30


def test_an_agents_request_does_not_queue_behind_a_plan():
    agenda, plan = Agenda(CATALOG), Lane("throttled", "plan")
    agenda.answered(plan)
    for n in range(50):
        agenda.queue(action(f"a{n}", n), plan)
    agenda.queue(action("asked", 99), Lane("throttled", None))

    assert next(agenda.to_start([], after(0))).action_id == "asked"
