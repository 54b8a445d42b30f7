"""Freezes: of agents' writes, of the executor, and of every compensator."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field

from amends.app.arguments import Matching, Who
from amends.app.gate import filter_matches
from amends.app.names_and_notes import checked_name, checked_note
from amends.app.queries import filters
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.access.tokens import ADMIN, Holder
from amends.domain.errors import Unreadable
from amends.domain.gate import controls
from amends.domain.gate.controls import Match
from amends.domain.incidents.pauses import Pauses
from amends.domain.offsets import DECISIONS, Span, Topic
from amends.domain.roles import Role
from amends.domain.undo.entries import Control, encode_entry, read_entry
from amends.projections.queries import incidents
from amends.streams.gate.gate import Gate

Frozen = Annotated[bool, Field(description="False lifts it.")]


class Freeze(filters.Warned):
    """It stops what has all of the four fields that are not None."""

    what: Literal["writes", "executor", "undo"]
    agent_id: str | None
    tool: str | None
    prompt_version: str | None
    tenant_id: str | None
    by: str
    note: str | None
    since: datetime


class Freezes(filters.Warned):
    freezes: list[Freeze]
    warning: NotRequired[str]


async def freeze(
    gate: Gate,
    matches: Annotated[Sequence[Matching], Field(min_length=1, max_length=bounds.FILTER_VALUES)],
    executor: Annotated[bool, Field(description="Stop only the running of proposals.")] = False,
    frozen: Frozen = True,
    by: Who = ADMIN.name,
    note: str | None = None,
    asker: Holder = ADMIN,
    ledger: Ledger | None = None,
) -> Freezes:
    """Stop the writes that have all the fields of any match, or lift that freeze.

    It needs the log alone, and so its answer does not list a freeze of the undos. The spelling of
    its values is checked afterwards, if the database answers.
    """
    entry = controls.Freeze(
        type="freeze.set" if frozen else "freeze.lifted",
        what="executor" if executor else "writes",
        match=Match(),
        at=datetime.now(UTC),
        by=checked_name(by, "--by"),
        note=checked_note(note, "--note"),
    )
    known = await gate.controls_log.now()
    in_force = [each.match for each in known.rules.freezes if each.what == entry.what]
    if frozen:
        meant = [
            own for match in matches for own in filter_matches.to_set(match, asker, known.keyring)
        ]
        unknown: list[Match] = []
    else:
        meant, unknown = filter_matches.to_lift(matches, in_force, asker)
    if meant:
        await gate.controls_log.append(
            *(entry.replace(match=match) for match in dict.fromkeys(meant))
        )
    answer = Freezes(freezes=await _of_writes(gate, asker), warnings=[])
    if frozen:
        answer["warnings"] = await filters.warnings_of_new_rules(ledger, meant)
    elif unknown:
        answer["warning"] = filter_matches.nothing_to_lift(unknown, in_force, asker)
        answer["warnings"] = [answer["warning"]]
    return answer


async def freeze_undos(
    ledger: Ledger, frozen: Frozen = True, by: Who = ADMIN.name, note: str | None = None
) -> Freezes:
    """Stop every compensator, or lift that freeze.

    It waits for no worker, and runs nothing: a brake has to work when all else is behind.
    """
    await control(ledger, "pause" if frozen else "resume", by, note)
    return {"freezes": await _with_undos(ledger, await _of_writes(ledger.gate, ledger.asker))}


async def list_freezes(ledger: Ledger) -> Freezes:
    """Every freeze in force: of writes, of the executor and of the undos."""
    found = await _of_writes(ledger.gate, ledger.asker)
    warnings = await filters.warn_on_rows(ledger, found)
    return {"freezes": await _with_undos(ledger, found), "warnings": warnings}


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


async def pauses(ledger: Ledger) -> Pauses:
    """Pauses and freezes as of the log's end, and failures as far as they have been projected."""
    found, positions = Pauses(), ledger.pipeline.positions
    await positions.refresh()
    projected = positions.known(Role.PROJECTOR).get(DECISIONS, 0)
    for read in (incidents.controls, incidents.failures):
        for offset, stored in await read(ledger.pipeline.database):
            found.fold(offset, stored)
    async for batch in ledger.log.read(Span(DECISIONS, projected, await ledger.log.end(DECISIONS))):
        for record in batch.records:
            with suppress(Unreadable):  # The projector keeps it as a reject.
                if isinstance(entry := read_entry(record.value or b""), Control):
                    found.fold(record.offset, entry)
    return found


async def _with_undos(ledger: Ledger, others: list[Freeze]) -> list[Freeze]:
    pause = (await pauses(ledger)).pause(None)
    return [*others, _listed("undo", Match(), pause)] if pause else others


async def _of_writes(gate: Gate, asker: Holder) -> list[Freeze]:
    return listed((await gate.controls_log.now()).rules.within(asker.tenants).freezes)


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
