"""Reads and writes the controls topic. It needs the log alone, so it works with no database."""

import logging

from pydantic import ValidationError

from amends.ledger.controls import CONTROL, ControlEntry, Controls
from amends.ledger.places import CONTROLS, Span
from amends.streams.log import Log
from amends.streams.sharing import Shared

logger = logging.getLogger(__name__)  # The SDK uses this too, and leaves structlog to its host.


class Switchboard:
    def __init__(self, log: Log) -> None:
        self._log, self._position, self._reading = log, 0, Shared(self._read)
        self.known = Controls()

    async def now(self, seconds_old: float = 0) -> Controls:
        await self._reading.run(seconds_old)
        return self.known

    async def append(self, *entries: ControlEntry) -> None:
        await self._log.append(CONTROLS.topic, [e.model_dump_json().encode() for e in entries])

    async def _read(self) -> None:
        end = await self._log.end(CONTROLS)
        async for batch in self._log.read(Span(CONTROLS, self._position, end)):
            for record in batch.records:
                try:
                    self.known.fold(record.offset, CONTROL.validate_json(record.value or b""))
                except ValidationError:
                    logger.warning("a control cannot be read: %s@%d", CONTROLS, record.offset)
            self._position = batch.end
