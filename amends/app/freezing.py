"""Freezes: of agents' writes, of the executor, and of every compensator."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

import structlog
from typing_extensions import TypedDict

from amends.app.wiring import Ledger
from amends.ledger import controls
from amends.ledger.brakes import Brakes
from amends.ledger.controls import Match
from amends.ledger.entries import Control, encode_entry
from amends.ledger.places import Topic
from amends.ledger.words import checked_name, checked_note
from amends.streams.gate import Gate

log = structlog.get_logger()


class Freeze(TypedDict):
    """It stops what has all of the four fields that are not None."""

    what: Literal["writes", "executor", "undo"]
    agent_id: str | None
    tool: str | None
    prompt_version: str | None
    tenant_id: str | None
    by: str
    note: str | None
    since: datetime


class Freezes(TypedDict):
    freezes: list[Freeze]


async def freeze(
    gate: Gate, matches: Sequence[Match], executor: bool, frozen: bool, by: str, note: str | None
) -> Freezes:
    """It needs the log alone, and so does not list a freeze of the undos."""
    entry = controls.Freeze(
        type="freeze.set" if frozen else "freeze.lifted",
        what="executor" if executor else "writes",
        match=Match(),
        at=datetime.now(UTC),
        by=checked_name(by, "--by"),
        note=checked_note(note, "--note"),
    )
    in_force = [(each.what, each.match) for each in (await gate.switchboard.now()).rules.freezes]
    for match in () if frozen else matches:
        if (entry.what, match) not in in_force:
            log.warning("there was no such freeze to lift", what=entry.what, of=str(match))
    await gate.switchboard.append(*(entry.but(match=match) for match in matches))
    return {"freezes": listed((await gate.switchboard.now()).rules.freezes)}


async def freeze_undos(ledger: Ledger, frozen: bool, by: str, note: str | None) -> Freezes:
    """It waits for no worker, and runs nothing: a brake has to work when all else is behind."""
    await control(ledger, "pause" if frozen else "resume", by, note)
    return await list_freezes(ledger)


async def list_freezes(ledger: Ledger) -> Freezes:
    found = listed((await ledger.gate.switchboard.now()).rules.freezes)
    if pause := (await brakes(ledger)).pause(None):
        found.append(_listed("undo", Match(), pause))
    return {"freezes": found}


def listed(freezes: Iterable[controls.Freeze]) -> list[Freeze]:
    return [_listed(each.what, each.match, each) for each in freezes]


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


def _listed(
    what: Literal["writes", "executor", "undo"], match: Match, said: Control | controls.Freeze
) -> Freeze:
    return Freeze(
        what=what,
        agent_id=match.agent_id,
        tool=match.tool,
        prompt_version=match.prompt_version,
        tenant_id=match.tenant_id,
        by=said.by,
        note=said.note,
        since=said.at,
    )
