"""Admits or refuses writes: appends a hold, reads it back, and sees whether it was granted."""

import secrets
from collections.abc import Sequence

from amends.domain.catalog.model import Catalog
from amends.domain.catalog.shared_catalog import catalog_in_force
from amends.domain.errors import Blocked
from amends.domain.gate.holds import Grant, Hold, encode_hold
from amends.domain.gate.write_checks import GateRequest, hold_for
from amends.domain.offsets import HOLDS, Span
from amends.streams.gate.controls_log import ControlsLog
from amends.streams.gate.reservations import Reservations
from amends.streams.log.protocol import Log, batched


class Gate:
    def __init__(self, log: Log, reservations: Reservations, catalog: Catalog) -> None:
        self.log, self.reservations, self.catalog = log, reservations, catalog
        self.controls_log = ControlsLog(log)

    async def ask(self, asks: Sequence[GateRequest]) -> list[Grant]:
        """Answer each request. Only granted and queued writes are recorded, and those durably."""
        controls = await self.controls_log.current()
        rules, catalog = controls.rules, catalog_in_force(self.catalog, controls.catalog)
        nonce, grants, holds = secrets.token_hex(8), dict[int, Grant](), dict[int, Hold]()
        for n, ask in enumerate(asks):
            try:
                holds[n] = hold_for(ask, rules, catalog, f"{nonce}{n}")
            except Blocked as blocked:
                grants[n] = Grant.refusal(ask.subject.action_id, blocked.reason, blocked.detail)

        # Append only holds that can succeed, or an agent that keeps asking would fill the log.
        start = await self.follow()
        grants |= zip(holds, await self.reservations.dry_run(list(holds.values())), strict=True)
        skipped = {n for n in holds if asks[n].skip_if_stale and grants[n].may_be_stale}
        if to_append := [n for n in holds if grants[n].is_recorded and n not in skipped]:
            await self.append([encode_hold(holds[n], asks[n].record) for n in to_append])
            span = Span(HOLDS, start, await self.log.end(HOLDS))
            answers = await self.reservations.answers(span, [holds[n] for n in to_append])
            for n, answer in zip(to_append, answers, strict=True):
                grants[n] = answer.replace(may_be_stale=False) if answer.is_recorded else answer
        return [grants[n] for n in range(len(asks))]

    async def append(self, messages: Sequence[bytes]) -> None:
        for values in batched(messages):
            await self.log.append(HOLDS.topic, values)

    async def follow(self) -> int:
        """Bring the reservations up to the end of the holds topic, and return that offset."""
        await self.reservations.follow(end := await self.log.end(HOLDS))
        return end
