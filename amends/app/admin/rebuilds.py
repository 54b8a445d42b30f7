"""Projects the log into a second database, to replace the one in use or to audit it."""

import asyncio
import time
from collections.abc import Awaitable
from contextlib import suppress
from datetime import UTC, datetime

from typing_extensions import TypedDict

from amends.app.admin import earlier_catalogs
from amends.app.gate import freezes
from amends.app.incidents import alerter
from amends.app.queries.freshness import AsOf, try_catch_up
from amends.app.undo.completion import Progress
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.erasure.span_sets import SpanSet
from amends.domain.errors import AmendsError, Misuse, Unavailable
from amends.domain.gate.controls import WriteFilter
from amends.domain.offsets import CRITICAL_TOPICS, ERASURES, KEYS, Offsets, Partition, count_behind
from amends.domain.roles import STREAM_ROLES, Role, ends_read_by
from amends.projections.clickhouse import generations
from amends.projections.clickhouse.connections import DatabaseDamaged, QueryError
from amends.projections.queries import differences
from amends.projections.queries.differences import Difference
from amends.projections.sinks import catalogs
from amends.streams.erasure import removals, stores, tables
from amends.streams.log.protocol import PositionLost
from amends.streams.pipeline import Pipeline


class Rebuilt(TypedDict):
    database: str
    events: int
    lost: list[str]  # The partitions that have lost records.
    frozen: bool  # True if undos and the executor were frozen, since a provider call could repeat.


class Audit(TypedDict):
    ok: bool
    problems: list[Difference]
    total: int  # The number of problems. Only the first ones are listed.
    events: int
    earlier_catalog: int  # The events whose rows agree with an earlier catalog, and not this one.
    catalog_changed: bool  # True if rows were made with a catalog that the log has no record of.
    as_of: AsOf


async def rebuild(ledger: Ledger, accept_loss: bool, progress: Progress) -> Rebuilt:
    """Project the log into a new database and switch to it. Workers and servers keep running."""
    old, log = ledger.pipeline, ledger.log
    with suppress(QueryError):
        if not ledger.catalog.tools and any(
            await catalogs.other_tool_counts(old.database, ledger.catalog)
        ):
            raise Misuse(
                "The ledger was projected with a catalog, and there is none here. A rebuild would "
                "forget its classes and redactions. Set AMENDS_CATALOG."
            )
    has_lost_keys = accept_loss and await log.give_up_lost_keys()
    starts = await old.writer.erasures.lost_starts()
    truncated = await _find_truncated(ledger, accept_loss)
    if starts and not accept_loss:
        raise PositionLost(min(starts), 0)
    if must_freeze := has_lost_keys or any(p.topic in CRITICAL_TOPICS for p in truncated):
        note = "A rebuild found that the log has lost decisions, holds, erasures or keys."
        await freezes.append_control(ledger, "pause", "amends", note)
        await freezes.freeze(ledger.gate, [WriteFilter()], executor=True, by="amends", note=note)

    async with old.draft("rebuild", STREAM_ROLES) as new:
        erased_before = dict((erased := await new.writer.erasures.follow()).people)
        # What retention removes from here on, or has not finished, is dealt with below.
        finished = old.positions.known(removals.RETENTION).get(ERASURES, 0)
        await new.positions.store(
            removals.RETENTION, {ERASURES: min(finished, erased.last_removal + 1)}
        )
        for role in STREAM_ROLES:
            await new.positions.store(role, starts)
        await _with_progress(new.catch_up(), new, await log.ends(), progress)
        await new.catch_up()  # Again, for the far fewer events that arrived meanwhile.
        if erased.people != erased_before:  # It may have read their records before their erasure.
            await tables.purge(new, erased.actions, erased.records)
            await stores.purge(new.processor)
        await removals.finish(new)
        with suppress(QueryError):
            await old.positions.refresh()
        await alerter.copy_positions(old, new)
        await generations.switch_to(new.database)
    if not must_freeze:  # Otherwise the old database has the only record of some provider calls.
        await asyncio.sleep(bounds.SWITCH_SECONDS)
        await generations.drop_older(new.database)
    return {
        "database": new.database.name,
        "events": count_behind(new.positions.known(Role.PROJECTOR), starts),
        "lost": sorted(map(str, {*starts, *truncated, *[KEYS] * has_lost_keys})),
        "frozen": must_freeze,
    }


async def _find_truncated(ledger: Ledger, accept_loss: bool) -> list[Partition]:
    """Return the partitions of which the database has projected more than the log still has."""
    old, truncated = ledger.pipeline, []
    try:
        await old.positions.refresh()
    except QueryError as error:
        if not (accept_loss or isinstance(error, DatabaseDamaged)):
            raise AmendsError(
                f"{error}. So it is unknown whether the log still contains all that was "
                "projected. To rebuild all the same, give --accept-loss."
            ) from None
    for partition in old.positions.known(Role.PROJECTOR):
        try:
            await old.writer.check_history(partition)
        except PositionLost:
            if not accept_loss:
                raise
            truncated.append(partition)
    return truncated


async def audit(ledger: Ledger, progress: Progress) -> Audit:
    if starts := await ledger.pipeline.writer.erasures.lost_starts():
        raise AmendsError(
            f"Retention has deleted the start of {min(starts)}. An audit needs the whole log."
        )
    live = ledger.pipeline
    async with live.draft("audit", STREAM_ROLES) as fresh:
        if problems := await differences.compare_structure(live.database, fresh.database):
            as_of = AsOf(at=datetime.now(UTC), behind=0)
            total, events, earlier = len(problems), 0, earlier_catalogs.EarlierCatalogs()
        else:
            as_of = await try_catch_up(ledger)
            earlier = await earlier_catalogs.find(live)
            fresh.writer.earlier_catalog = earlier.catalog_at if earlier.events else None
            problems, total, events = await _compare_rows(live, fresh, progress)
    return Audit(
        ok=not total,
        problems=problems,
        total=total,
        events=events,
        earlier_catalog=earlier.events,
        catalog_changed=earlier.has_unrecorded,
        as_of=as_of,
    )


async def _compare_rows(
    live: Pipeline, fresh: Pipeline, progress: Progress
) -> tuple[list[Difference], int, int]:
    """Return the first differences, their total, and the number of events compared.

    The live projection keeps moving, so each difference is checked again at the log's end.
    """
    known = (await fresh.writer.erasures.follow()).last_removal + 1
    await _wait_for_retention(live)
    await live.positions.refresh()
    reached = dict(live.positions.known(Role.PROJECTOR))
    for partition, position in ends_read_by(Role.DECIDER, reached).items():
        reached[partition] = min(position, live.positions.known(Role.DECIDER).get(partition, 0))
    await _with_progress(fresh.reach(reached, STREAM_ROLES), fresh, reached, progress)
    suspects = await differences.mark_suspects(live.database, fresh.database)
    await _wait_for_retention(live)
    await fresh.reach(await live.log.ends(), STREAM_ROLES)
    if entries := (await fresh.writer.erasures.removals(known))[0]:
        await fresh.reach(await live.log.ends(), STREAM_ROLES)
        await removals.delete_rows(fresh, SpanSet(s for entry in entries for s in entry.spans))
        await _wait_for_retention(live)
    problems, total = await differences.confirm_suspects(live.database, fresh.database, suspects)
    return problems, total, sum(reached.values())


async def _wait_for_retention(live: Pipeline) -> None:
    """Until a pass is finished, the database has rows of records that it has listed."""
    if live.runs(Role.DECIDER):
        await removals.finish(live)
    deadline = time.monotonic() + bounds.COMPACTION_SECONDS
    while (await removals.unfinished(live))[0]:
        if time.monotonic() > deadline:
            raise Unavailable("Retention is removing rows. Try again when its pass is done.")
        await asyncio.sleep(bounds.WATCH_SECONDS)


async def _with_progress(
    job: Awaitable[None], pipeline: Pipeline, ends: Offsets, progress: Progress
) -> None:
    async def show() -> None:
        while True:
            done = total - sum(pipeline.lag(role, ends) for role in pipeline.own_roles)
            progress(done, total)
            await asyncio.sleep(0.2)

    total = sum(pipeline.lag(role, ends) for role in pipeline.own_roles)
    showing = asyncio.create_task(show())
    try:
        await job
    finally:
        showing.cancel()
