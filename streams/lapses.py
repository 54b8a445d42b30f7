"""Lets the holds that nobody has committed run out. It reports that as an agent would."""

from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

from amends.ledger import limits, runs
from amends.ledger.decisions import UNDONE, Decision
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

    lapsed, misfiled = set(), []
    for row in rows:
        action = found.get(row.key)
        if action and action.status == "held" and action.tool in cutoffs:
            if (since := min(row.since, action.ts)) > cutoffs[action.tool]:
                misfiled.append(row._replace(tool=action.tool, since=since))
            elif _can_lapse(journal.undos[row.key]):
                lapsed.add(row.key)
    await journal.apply((key, partial(runs.lapse, now=now)) for key in lapsed)
    updates = (ActionUpdated(type="action.updated", status="lapsed", **k._asdict()) for k in lapsed)
    for values in batched(map(encode, updates)):
        await pipeline.log.append(Topic.ACTIONS, values)
    # An update may come before its action, and is kept for a while.
    over = [row for row in rows if row.key in found or row.since < now - limits.EARLY_UPDATES]
    await held.file(database, waiting=misfiled, over=over)
    return bool(lapsed)


def _can_lapse(undo: Decision) -> bool:
    """What may have run is no hold any more, and what is undone has ended already."""
    may_have_run = (
        undo.run and not undo.is_unrun and undo.run.phase not in ("permitted", "reserved")
    )
    return not may_have_run and (undo.state not in UNDONE or undo.reason == "lapsed")
