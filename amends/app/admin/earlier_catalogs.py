"""Finds, for an audit, the events whose rows were made with an earlier catalog.

Only a catalog that the log has recorded can explain a row, so an edit of the database cannot bring
its own explanation with it.
"""

from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import ValidationError

from amends.domain.catalog.model import Catalog
from amends.domain.catalog.shared_catalog import read_shared, shared_text
from amends.domain.gate.controls import CatalogRecorded
from amends.domain.offsets import CONTROLS, Partition, Span
from amends.domain.roles import Role
from amends.projections.queries.differences import MASK_BITS, OffsetMasks, unmatched_events
from amends.projections.sinks import catalogs
from amends.streams.log.protocol import Log
from amends.streams.pipeline import Pipeline


@dataclass
class EarlierCatalogs:
    explained: list[tuple[Catalog, OffsetMasks]] = field(default_factory=list)
    has_unrecorded: bool = False  # Some rows were made with a catalog that the log lacks.

    @property
    def events(self) -> int:
        return sum(mask.bit_count() for _, masks in self.explained for mask in masks.values())

    def catalog_at(self, partition: Partition, offset: int) -> Catalog | None:
        word, bit = divmod(offset, MASK_BITS)
        matching = (c for c, masks in self.explained if masks.get((partition, word), 0) >> bit & 1)
        return next(matching, None)


async def find(live: Pipeline) -> EarlierCatalogs:
    """Project the events with each catalog, newest first, while some of their rows match none."""
    if not (used := await catalogs.other_digests(live.database, live.catalog)):
        return EarlierCatalogs()
    texts = {catalogs.text_digest(text): text for text in await _recorded_texts(live.log)}
    found = EarlierCatalogs(has_unrecorded=not used <= texts.keys())
    await live.positions.refresh()
    reached = dict(live.positions.known(Role.PROJECTOR))
    spans = [Span(partition, 0, end) for partition, end in reached.items()]
    unmatched = await _unmatched(live, live.catalog, spans)
    for digest in filter(used.__contains__, texts):
        if not unmatched:
            break
        catalog = read_shared(texts[digest])
        spans = [
            Span(partition, MASK_BITS * min(words), min(end, MASK_BITS * (max(words) + 1)))
            for partition, end in reached.items()
            if (words := [word for p, word in unmatched if p == partition])
        ]
        still = await _unmatched(live, catalog, spans)
        found.explained.append((catalog, {k: m & ~still.get(k, 0) for k, m in unmatched.items()}))
        unmatched = {k: left for k, m in unmatched.items() if (left := m & still.get(k, 0))}
    return found


async def _unmatched(live: Pipeline, catalog: Catalog, spans: list[Span]) -> OffsetMasks:
    async with live.draft("audit", [Role.PROJECTOR]) as model:
        model.use_catalog(catalog)
        await model.positions.store(Role.PROJECTOR, {s.partition: s.start for s in spans})
        await model.reach({s.partition: s.end for s in spans}, [Role.PROJECTOR])
        return await unmatched_events(live.database, model.database, spans)


async def _recorded_texts(log: Log) -> list[str]:
    """Return the newest first. Before the oldest, the ledger may have had no catalog."""
    texts = [shared_text(Catalog())]
    span = Span(CONTROLS, (await log.starts())[CONTROLS], await log.end(CONTROLS))
    async for batch in log.read(span):
        for record in batch.records:
            with suppress(ValidationError):
                texts.append(CatalogRecorded.model_validate_json(record.value or b"").text)
    return texts[::-1]
