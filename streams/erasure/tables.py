"""Replaces the rows that the database made from records before they were erased."""

from collections.abc import Collection

from amends.domain.actions.action import Key
from amends.domain.erasure.span_sets import SpanSet
from amends.domain.offsets import DECISIONS
from amends.projections.clickhouse.blocks import merge_by_table
from amends.projections.erasure import deletions
from amends.streams.log.protocol import read_at
from amends.streams.pipeline import Pipeline


async def purge(pipeline: Pipeline, actions: Collection[Key], records: SpanSet) -> bool:
    """The roles must have applied the erasures. Return whether the old files are gone too."""
    offsets = [n for s in records if s.partition == DECISIONS for n in range(s.start, s.end)]
    await project_decisions_again(pipeline, offsets)
    return await deletions.delete_replaced(pipeline.database.maintenance, actions, records)


async def project_decisions_again(pipeline: Pipeline, offsets: Collection[int]) -> None:
    """Insert the rows that erased entries of the decisions topic give now."""
    blocks = []
    async for batch in read_at(pipeline.log.read, DECISIONS, offsets):
        blocks += (await pipeline.writer.project(batch)).blocks
    await pipeline.database.maintenance.insert(*merge_by_table(blocks))
