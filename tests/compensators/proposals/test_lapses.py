"""A held action that nobody commits lapses."""

from datetime import UTC, datetime, timedelta

from amends.app.gate import limits
from amends.domain.events.parser import normalise
from amends.domain.gate.controls import WriteFilter
from amends.domain.gate.write_checks import GateRequest
from support.samples import event, request, update


def held(name, minutes_ago, tool="option", **fields):
    ts = datetime.now(UTC) - timedelta(minutes=minutes_ago)
    return event(name, tool, **{"status": "held", "ts": ts.isoformat()} | fields)


async def test_only_a_hold_that_is_old_and_still_open_lapses(either_database):
    ledger = either_database
    await ledger.send(held("cancelled", 1), request("cancelled"))
    await ledger.work()

    await ledger.send(
        held("cancelled", 11),
        held("old", 11),
        held("young", 9),
        held("committed", 11),
        update("committed", status="committed"),
        held("with no time limit", 11, "reserve"),
        held("held by an update", 1, status="started"),
        update("held by an update", status="held"),
        held("long held by an update", 11, status="started"),
        update("long held by an update", status="held"),
        event("dependant", caused_by="old"),
    )

    lapsed = {row["action_id"] for row in await ledger.actions(status=["lapsed"])}
    assert lapsed == {"old", "long held by an update"}
    assert (await ledger.states())["dependant"] == "orphaned"
    ends = await ledger.ledger.log.ends()
    await ledger.settle()
    assert await ledger.ledger.log.ends() == ends


async def test_a_lapse_gives_budget_back_once_and_a_late_commit_uses_it_again(ledger):
    opened = ledger.ledger

    async def used():
        return (await limits.list_limits(opened))["limits"][0]["used"]

    await limits.set_limit(opened.gate, limits.LimitRequest("cap", "ana", WriteFilter(), count=2))
    holds = [held("old", 11), held("young", 1)]
    await opened.gate.ask([GateRequest.of(normalise(each, opened.catalog)) for each in holds])
    assert await used() == 1

    await ledger.send(update("old", status="lapsed"), update("old", status="failed"))
    assert await used() == 1
    await ledger.send(update("old", status="committed"))
    assert await used() == 2


async def test_a_proposal_that_lapses_leaves_the_queue_and_never_runs(ledger, provider):
    await ledger.send(held("a", 11, "offer", type="action.proposed"))
    await ledger.work()

    [row] = await ledger.actions()
    assert (row["status"], await ledger.queue(), provider.calls) == ("lapsed", {}, [])
