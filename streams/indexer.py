"""The indexer: notes where an action's reports lie apart, which keeps a window's answer quick."""

from datetime import datetime

from amends.ledger.actions import Key
from amends.ledger.sweeps import Sweep
from amends.projections import spread
from amends.projections.database import Database
from amends.streams.journal import Rule


async def index(sweep: Sweep, database: Database, now: datetime) -> list[tuple[Key, Rule]]:
    """It decides nothing, so there are never any rules."""
    await spread.note(database, sweep)
    return []
