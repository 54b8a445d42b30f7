"""The switch that stops every compensator."""

from datetime import UTC, datetime
from typing import Any, Literal

from typing_extensions import TypedDict

from amends.app.wiring import Ledger
from amends.ledger.brakes import Brakes
from amends.ledger.entries import Control, encode_entry
from amends.ledger.places import Topic
from amends.ledger.words import checked_name, checked_note


class Freeze(TypedDict):
    what: Literal["undo"]
    by: str
    note: str | None
    since: datetime


class Freezes(TypedDict):
    freezes: list[Freeze]


async def freeze_undos(ledger: Ledger, frozen: bool, by: str, note: str | None) -> Freezes:
    """It waits for no worker, and runs nothing: a brake has to work when all else is behind."""
    await control(ledger, "pause" if frozen else "resume", by, note)
    return {"freezes": freezes(await brakes(ledger))}


async def control(
    ledger: Ledger, act: Literal["pause", "resume", "close"], by: str, note: str | None, **more: Any
) -> None:
    by, note = checked_name(by, "--by"), checked_note(note, "--note")
    entry = Control(act=act, at=datetime.now(UTC), by=by, note=note, **more)
    await ledger.log.append(Topic.DECISIONS, [encode_entry(entry)])


async def brakes(ledger: Ledger) -> Brakes:
    """As of the log's end."""
    journal = await ledger.pipeline.journal()
    await journal.load_brakes()
    await journal.follow()
    return journal.brakes


def freezes(brakes: Brakes) -> list[Freeze]:
    pause = brakes.pause(None)
    return [Freeze(what="undo", by=pause.by, note=pause.note, since=pause.at)] if pause else []
