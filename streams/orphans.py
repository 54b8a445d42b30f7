"""The orphan detector: flags what descends from an undone action, whichever arrived first."""

from collections import defaultdict
from datetime import datetime
from functools import partial

from amends.ledger.actions import Key
from amends.ledger.decisions import UNDONE
from amends.ledger.orphans import causes, orphan
from amends.ledger.sweeps import Sweep
from amends.projections import actions, arrivals, links, undos
from amends.projections.database import Database
from amends.streams.journal import Rule


async def detect_orphans(sweep: Sweep, database: Database, now: datetime) -> list[tuple[Key, Rule]]:
    seeds = await arrivals.near_an_undo(database, sweep)
    below = await links.walk(database, seeds)
    suspects = {*seeds, *(key for dependants in below.values() for key in dependants)}
    await arrivals.add_to_shadow(database, suspects)

    # The shadow also holds undos that did not last, so the ancestors are asked how they stand.
    dependants = defaultdict(list)
    for key, above in (await links.walk(database, suspects, upward=True)).items():
        for cause in above:
            dependants[cause].append(key)
    family = {*dependants, *(key for keys in dependants.values() for key in keys)}
    scene = await actions.with_undone(database, await actions.load(database, family), dependants)
    states = await undos.load(database, dependants)
    undone = {key for key, undo in states.items() if undo.state in UNDONE}
    undone |= {key for key, action in scene.actions.items() if action.status == "lapsed"}

    return [
        (key, partial(orphan, action=scene.actions.get(key), cause=cause, now=now))
        for key, cause in causes(undone, scene).items()
    ]
