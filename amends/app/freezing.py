"""Freezes: of agents' writes, of the executor, and of every compensator."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from amends.app.arguments import Matching, Who
from amends.app.wiring import Ledger
from amends.ledger import controls, limits
from amends.ledger.brakes import Brakes
from amends.ledger.controls import Match
from amends.ledger.entries import Control, encode_entry
from amends.ledger.places import Topic
from amends.ledger.tokens import ADMIN, Holder
from amends.ledger.words import checked_name, checked_note
from amends.streams.gate import Gate

Frozen = Annotated[bool, Field(description="False lifts it.")]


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
    warning: NotRequired[str]


async def freeze(
    gate: Gate,
    matches: Annotated[Sequence[Matching], Field(min_length=1, max_length=limits.FILTER_VALUES)],
    executor: Annotated[bool, Field(description="Stop only the running of proposals.")] = False,
    frozen: Frozen = True,
    by: Who = ADMIN.name,
    note: str | None = None,
    asker: Holder = ADMIN,
) -> Freezes:
    """Stop the writes that have all the fields of any match, or lift that freeze.

    It needs the log alone, and so its answer does not list a freeze of the undos.
    """
    matches = [own for match in matches for own in match.within(asker)]
    entry = controls.Freeze(
        type="freeze.set" if frozen else "freeze.lifted",
        what="executor" if executor else "writes",
        match=Match(),
        at=datetime.now(UTC),
        by=checked_name(by, "--by"),
        note=checked_note(note, "--note"),
    )
    in_force = [(each.what, each.match) for each in (await gate.switchboard.now()).rules.freezes]
    unknown = [str(each) for each in matches if not frozen and (entry.what, each) not in in_force]
    await gate.switchboard.append(*(entry.but(match=match) for match in matches))
    answer = Freezes(freezes=await _of_writes(gate, asker))
    if unknown:
        answer["warning"] = f"There was no such freeze to lift: {'; '.join(unknown)}."
    return answer


async def freeze_undos(
    ledger: Ledger, frozen: Frozen = True, by: Who = ADMIN.name, note: str | None = None
) -> Freezes:
    """Stop every compensator, or lift that freeze.

    It waits for no worker, and runs nothing: a brake has to work when all else is behind.
    """
    await control(ledger, "pause" if frozen else "resume", by, note)
    return await list_freezes(ledger)


async def list_freezes(ledger: Ledger) -> Freezes:
    """Every freeze in force: of writes, of the executor and of the undos."""
    found = await _of_writes(ledger.gate, ledger.asker)
    if pause := (await brakes(ledger)).pause(None):
        found.append(_listed("undo", Match(), pause))
    return {"freezes": found}


def stops_version(freezes: Iterable[Freeze], version: str, tenants: Sequence[str]) -> bool:
    """Whether no write of it can run in these tenants, or with none, in any."""
    frozen = {
        each["tenant_id"]
        for each in freezes
        if (each["what"], each["agent_id"], each["tool"]) == ("writes", None, None)
        and each["prompt_version"] in (None, version)
    }
    return None in frozen or (bool(tenants) and frozen.issuperset(tenants))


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


async def _of_writes(gate: Gate, asker: Holder) -> list[Freeze]:
    return listed((await gate.switchboard.now()).rules.within(asker.tenants).freezes)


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
