"""Lets the holds that nobody has committed run out. It reports that as an agent would."""

from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

from amends.ledger import limits, runs
from amends.ledger.decisions import CLOSED, UNDONE, Decision
from amends.ledger.events import ActionUpdated, encode
from amends.ledger.places import Topic
from amends.ledger.roles import Role
from amends.projections import actions, held
from amends.streams.log import batched

if TYPE_CHECKING:
    from amends.streams.pipeline import Pipeline


async def lapse_holds(pipeline: "Pipeline") -> bool:
    """Returns whether any has lapsed."""
    catalog, database, now = pipeline.catalog, pipeline.database, datetime.now(UTC)
    cutoffs = {name: now - tool.hold for name, tool in catalog.tools.items() if tool.hold}
    if not (cutoffs and (rows := await held.since_before(database, cutoffs))):
        return False
    await pipeline.reach(await pipeline.log.ends(), [Role.PROJECTOR])  # A commit may be in the log.
    found, journal = await actions.load(database, {r.key for r in rows}), await pipeline.journal()
    await journal.load(found)
    await journal.follow()

    expired, misfiled = {}, []
    for row in rows:
        action = found.get(row.key)
        if action and action.status == "held" and action.tool in cutoffs:
            if (since := min(row.since, action.ts)) > cutoffs[action.tool]:
                misfiled.append(row._replace(tool=action.tool, since=since))
            else:
                expired[row.key] = action
    await journal.apply((k, partial(runs.lapse, action=a, now=now)) for k, a in expired.items())
    undecided = {key for key in expired if _may_have_run(journal.undos[key])}
    lapsed = [key for key in expired if key not in undecided and _can_lapse(journal.undos[key])]
    updates = (ActionUpdated(type="action.updated", status="lapsed", **k._asdict()) for k in lapsed)
    for values in batched(map(encode, updates)):
        await pipeline.log.append(Topic.ACTIONS, values)
    # An update may come before its action, and is kept for a while.
    over = [row for row in rows if row.key in found or row.since < now - limits.EARLY_UPDATES]
    await held.file(database, misfiled, [row for row in over if row.key not in undecided])
    return bool(lapsed)


def _may_have_run(undo: Decision) -> bool:
    if not undo.run or undo.is_unrun or undo.state in CLOSED:
        return False
    return undo.run.phase not in ("permitted", "reserved")


def _can_lapse(undo: Decision) -> bool:
    """What is undone has ended already, and a run in doubt that a person has closed is theirs."""
    if undo.run and undo.state in CLOSED:
        return undo.reason == "lapsed"
    return undo.state not in UNDONE
