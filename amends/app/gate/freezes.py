"""Sets, lifts and lists freezes: of agents' writes, of the executor, and of all undos."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field

from amends.app.arguments import Author, StrictMatch, checked_name, checked_note
from amends.app.gate import filter_matches, spellings
from amends.app.queries import filters
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.access.tokens import ADMIN, TokenHolder
from amends.domain.errors import Unreadable
from amends.domain.gate import controls
from amends.domain.gate.controls import WriteFilter
from amends.domain.incidents.pauses import Pauses
from amends.domain.offsets import DECISIONS, Span, Topic
from amends.domain.roles import Role
from amends.domain.undo.entries import UndoControl, encode_entry, read_entry
from amends.projections.queries import incidents
from amends.streams.gate.gate import Gate

_TYPED_STAYS = "What you typed is frozen too, in case it is about to ship. If it is not, lift it."

IsFrozen = Annotated[bool, Field(description="Pass false to lift the freeze.")]


class RuleFields(filters.WithWarnings):
    agent_id: str | None
    tool: str | None
    prompt_version: str | None
    tenant_id: str | None
    by: str
    note: str | None
    since: datetime


class Freeze(RuleFields):
    """Stops what matches `agent_id`, `tool`, `prompt_version` and `tenant_id`. Null matches any."""

    what: Literal["writes", "executor", "undo"]


class Freezes(filters.WithWarnings):
    freezes: list[Freeze]
    warning: NotRequired[str]


async def freeze(
    gate: Gate,
    matches: Annotated[Sequence[StrictMatch], Field(min_length=1, max_length=bounds.FILTER_VALUES)],
    executor: Annotated[bool, Field(description="Stop only the running of proposals.")] = False,
    frozen: IsFrozen = True,
    by: Author = ADMIN.name,
    note: str | None = None,
    asker: TokenHolder = ADMIN,
    ledger: Ledger | None = None,
) -> Freezes:
    """Stop the writes that match all fields of any of `matches`, or lift those freezes.

    This works without the database, so the answer does not list a freeze of all undos. If the
    database is available, the likely meaning of a value in the wrong letter case, or of a list with
    commas, is then frozen too.
    """
    entry = controls.Freeze(
        type="freeze.set" if frozen else "freeze.lifted",
        what="executor" if executor else "writes",
        match=WriteFilter(),
        at=datetime.now(UTC),
        by=checked_name(by, "--by"),
        note=checked_note(note, "--note"),
    )
    current = await gate.controls_log.current()
    in_force = [rule.match for rule in current.rules.freezes if rule.what == entry.what]
    resolved, unknown = list[WriteFilter](), list[WriteFilter]()
    if frozen:
        for match in matches:
            resolved += filter_matches.resolve_for_setting(match, asker, current.keyring)
    else:
        resolved, unknown = filter_matches.resolve_for_lifting(matches, in_force, asker)
    if resolved:
        await gate.controls_log.append(*(entry.replace(match=m) for m in dict.fromkeys(resolved)))
    meant, warnings = await spellings.check(ledger if frozen else None, resolved)
    if corrected := [match for match in meant if match not in resolved]:
        await gate.controls_log.append(*(entry.replace(match=match) for match in corrected))
        warnings.append(_TYPED_STAYS)
    answer = Freezes(freezes=await _list_write_freezes(gate, asker), warnings=warnings)
    if unknown:
        answer["warning"] = filter_matches.explain_missing(unknown, in_force, asker)
        answer["warnings"] = [answer["warning"]]
    return answer


async def freeze_undos(
    ledger: Ledger, frozen: IsFrozen = True, by: Author = ADMIN.name, note: str | None = None
) -> Freezes:
    """Stop all compensators, or lift that freeze. This works even while the workers are behind."""
    await append_control(ledger, "pause" if frozen else "resume", by, note)
    of_writes = await _list_write_freezes(ledger.gate, ledger.requester)
    return {"freezes": of_writes + await _list_undo_freeze(ledger)}


async def list_freezes(ledger: Ledger) -> Freezes:
    """List every freeze in force: of writes, of the executor and of all undos."""
    of_writes = await _list_write_freezes(ledger.gate, ledger.requester)
    warnings = await filters.check_listed_rules(ledger, of_writes)
    return {"freezes": of_writes + await _list_undo_freeze(ledger), "warnings": warnings}


def is_version_frozen(freezes: Iterable[Freeze], version: str, tenants: Sequence[str]) -> bool:
    """Return whether all the version's writes are frozen in `tenants`, or if empty, everywhere."""
    frozen_tenants = {
        rule["tenant_id"]
        for rule in freezes
        if (rule["what"], rule["agent_id"], rule["tool"]) == ("writes", None, None)
        and rule["prompt_version"] in (None, version)
    }
    return None in frozen_tenants or (bool(tenants) and frozen_tenants.issuperset(tenants))


def describe_freezes(freezes: Iterable[controls.Freeze]) -> list[Freeze]:
    return [{"what": rule.what, **rule_fields(rule.match, rule)} for rule in freezes]


def rule_fields(
    match: WriteFilter, entry: UndoControl | controls.Freeze | controls.Limit
) -> RuleFields:
    return RuleFields(
        agent_id=match.agent_id,
        tool=match.tool,
        prompt_version=match.prompt_version,
        tenant_id=match.tenant_id,
        by=entry.by,
        note=entry.note,
        since=entry.at,
    )


async def append_control(
    ledger: Ledger, act: Literal["pause", "resume", "close"], by: str, note: str | None, **more: Any
) -> None:
    """Pause, resume or close an `incident`. Without one, freeze or unfreeze all undos."""
    by, note = checked_name(by, "--by"), checked_note(note, "--note")
    entry = UndoControl(act=act, at=datetime.now(UTC), by=by, note=note, **more)
    await ledger.log.append(Topic.DECISIONS, [encode_entry(entry)])


async def load_pauses(ledger: Ledger) -> Pauses:
    """Read pauses and the undo freeze up to the log's end, and failures as far as projected."""
    result, positions = Pauses(), ledger.pipeline.positions
    await positions.refresh()
    projected = positions.known(Role.PROJECTOR).get(DECISIONS, 0)
    for query in (incidents.controls, incidents.failures):
        for offset, stored in await query(ledger.pipeline.database):
            result.apply(offset, stored)
    async for batch in ledger.log.read(Span(DECISIONS, projected, await ledger.log.end(DECISIONS))):
        for record in batch.records:
            with suppress(Unreadable):  # The projector stores such a record as a reject.
                if isinstance(entry := read_entry(record.value or b""), UndoControl):
                    result.apply(record.offset, entry)
    return result


async def _list_undo_freeze(ledger: Ledger) -> list[Freeze]:
    entry = (await load_pauses(ledger)).manual_pause(None)
    return [{"what": "undo", **rule_fields(WriteFilter(), entry)}] if entry else []


async def _list_write_freezes(gate: Gate, asker: TokenHolder) -> list[Freeze]:
    return describe_freezes((await gate.controls_log.current()).rules.within(asker.tenants).freezes)
