from datetime import timedelta

from amends.compensators.scheduling.tool_queues import ToolQueue, ToolQueues
from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.incidents.pauses import Pauses
from amends.domain.undo import attempts
from amends.domain.undo.attempts import Answer
from amends.domain.undo.entries import UndoControl
from support.samples import BY_A_PERSON, BY_AN_AGENT, NOON, action, after, undo

CATALOG = Catalog.parse('[tools.throttled]\nclass = 2\nrate = "10/s"')
IN_AN_INCIDENT = BY_A_PERSON.model_copy(update={"incident": "nov-5"})
PLAN = ToolQueue("reserve", "plan", ("nov-5",))


def queues_with(count, tool="reserve", request=BY_AN_AGENT, pauses=None):
    queues = ToolQueues(CATALOG, pauses or Pauses())
    for n in reversed(range(count)):
        queues.add(action(f"a{n}", n, tool=tool), undo(f"a{n}", request=request))
    return queues


def started(queues, second=0, live=()):
    return [key.action_id for key in queues.take_startable(live, after(second))]


def answer(queues, names, kind, **fields):
    tool = CATALOG.tool("reserve")
    for name in names:
        running = attempts.start(undo(name), action(name), "reverse", tool, NOON)
        reply, timeout = Answer(kind, **fields), timedelta(hours=1)
        judged = attempts.judge_attempt(running, running.attempt, reply, tool, timeout, NOON)
        queues.note_answer(PLAN, judged)
    return len(names)


def test_a_tool_gets_a_bounded_number_of_calls_at_once_oldest_first():
    live = [ToolQueue("reserve")] * (bounds.CALLS_PER_TOOL - 2)

    assert started(queues_with(100), live=live) == ["a0", "a1"]


def test_a_tools_rate_is_kept():
    queues = queues_with(100, "throttled")

    assert sum(len(started(queues, tick / 100)) for tick in range(300)) == 30


def test_an_agents_request_does_not_queue_behind_a_plan():
    queues = queues_with(50, "throttled", BY_A_PERSON)
    queues.add(action("asked", 99, tool="throttled"), undo("asked", request=BY_AN_AGENT))

    assert started(queues)[0] == "asked"


def test_a_plan_starts_with_one_call_and_doubles_while_they_succeed():
    queues = queues_with(100, request=IN_AN_INCIDENT)

    assert [answer(queues, started(queues), "done") for _ in range(5)] == [1, 2, 4, 8, 16]


def test_no_more_start_once_enough_to_trip_the_breaker_await_their_second_attempt():
    queues = queues_with(100, request=IN_AN_INCIDENT)

    assert [answer(queues, started(queues), "failed") for _ in range(7)] == [1, 1, 1, 1, 1, 0, 0]


def test_a_throttled_provider_gets_a_pause_and_then_fewer_calls():
    queues = queues_with(100, request=IN_AN_INCIDENT)
    for _ in range(4):
        answer(queues, started(queues), "done")

    answer(queues, started(queues)[:1], "busy", retry_after=timedelta(seconds=30))

    assert (len(started(queues, 0.5)), len(started(queues, 1))) == (0, 8)


def test_a_paused_tool_queue_keeps_no_worker_busy_and_goes_on_when_resumed():
    queues = queues_with(3, request=IN_AN_INCIDENT, pauses=(pauses := Pauses()))

    pauses.apply(1, UndoControl(act="pause", incident="nov-5", at=NOON, by="ana"))
    assert (started(queues), queues.idle) == ([], True)

    pauses.apply(2, UndoControl(act="resume", incident="nov-5", at=NOON, by="ana"))
    assert (queues.idle, started(queues)) == (False, ["a0"])
