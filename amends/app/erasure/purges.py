"""Removes erased records from each store's files, checks them, and says what it cannot reach."""

import asyncio
from collections.abc import Collection
from datetime import timedelta

from amends.app.wiring import Ledger
from amends.domain.actions.action import Key
from amends.domain.erasure import placeholders
from amends.domain.erasure.entries import Unreached
from amends.domain.erasure.span_sets import SpanSet
from amends.domain.errors import AmendsError
from amends.domain.offsets import HOLDS, Partition, Span
from amends.projections.clickhouse import generations
from amends.projections.sinks.log_rows import time_from_ms
from amends.streams.erasure import stores, tables
from amends.streams.log.protocol import Log, read_at
from amends.text.phrases import count

_COPIES = "Earlier exports, backups and imported files, and the spools and caches of agents"
_MILLISECOND = timedelta(milliseconds=1)
_AGAIN = "Run the same `amends erase` again, to check"


async def purge(
    ledger: Ledger, actions: Collection[Key], records: SpanSet
) -> tuple[list[str], list[Unreached]]:
    """The roles must have applied the erasures. Return the stores that were checked, and the rest.

    The log goes first, so that no store can read a record again after its purge.
    """
    pipeline, log, erasures = ledger.pipeline, ledger.log, ledger.pipeline.writer.erasures
    unencrypted = await erasures.erase(records)
    await _check_log(log, records, unencrypted)
    unreached = [await _expiry(log, *each) for each in unencrypted.items()]
    purging_log = asyncio.ensure_future(log.purge())  # On Kafka it is mostly a wait.
    try:
        done = {"the database": await tables.purge(pipeline, actions, records)}
        if ledger.settings.is_fleet:
            since = max(erasures.erased.receipts, default=0)
            behind = await stores.wait_for_fleet(pipeline.positions, since, erasures.position)
            what = "The state store {}, until its worker has caught up. If it is gone, delete it"
            unreached += [Unreached(what=what.format(store)) for store in behind]
            done |= {} if behind else {"the state stores": True}
        else:
            done["the state store"] = await _purge_store(ledger)
        if await log.end(HOLDS):
            await ledger.gate.follow()
            done["this machine's cache of the holds"] = await ledger.gate.reservations.purge()
        done = {"the log": await purging_log, **done}
    finally:
        purging_log.cancel()

    current, *others = await generations.all_names(ledger.database)
    if current != ledger.database.name:
        raise AmendsError(f"The database was rebuilt during the erasure. {_AGAIN} the new one.")
    what = "Old files of {}, which had not been removed in time. " + _AGAIN
    unreached += [Unreached(what=what.format(name)) for name in done if not done[name]]
    unreached += [Unreached(what=f"The database {name}, which is not in use") for name in others]
    if ledger.settings.clickhouse:
        unreached.append(Unreached(what="What people searched for, in ClickHouse's query log"))
    elif ledger.settings.kafka:
        what = "The embedded database of any other machine that reads this log. Erase there too"
        unreached.append(Unreached(what=what))
    return [name for name in done if done[name]], [*unreached, Unreached(what=_COPIES)]


async def _check_log(log: Log, records: SpanSet, unencrypted: dict[Partition, list[int]]) -> None:
    starts = await log.starts()
    for partition in records.edges:
        listed = records.offsets_in(Span(partition, starts[partition], await log.end(partition)))
        offsets = listed.difference(unencrypted.get(partition, ()))
        async for batch in read_at(log.read, partition, offsets):
            for record in batch.records:
                if placeholders.split(partition.topic, record.value or b"").personal:
                    raise AmendsError(f"{partition}@{record.offset} can still be read. {_AGAIN}.")


async def _expiry(log: Log, partition: Partition, offsets: Collection[int]) -> Unreached:
    what = (
        f"{count(len(offsets), 'record')} that Kafka has unencrypted in {partition}, from offset "
        f"{min(offsets)} to {max(offsets)}. amends shows and exports them as erased"
    )
    if (retention := await log.retention(partition.topic)) is None:
        return Unreached(what=f"{what}. They never expire")
    [last] = [r async for b in log.read(Span.at(partition, max(offsets))) for r in b.records]
    return Unreached(what=what, expires=time_from_ms(last.timestamp + retention // _MILLISECOND))


async def _purge_store(ledger: Ledger) -> bool:
    """The decider has done the tasks from before the erasure, in this process or another."""
    await ledger.pipeline.processor.reach_all_acknowledged()
    return await stores.purge(ledger.pipeline.processor)
