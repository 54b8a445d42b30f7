"""Reads and writes the controls topic. It needs only the log, so it works with no database."""

import logging
from datetime import UTC, datetime

from pydantic import ValidationError

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.catalog.shared_catalog import is_from_file, shared_text
from amends.domain.errors import Misuse
from amends.domain.format_versions import refuse_if_newer
from amends.domain.gate.checksums import CONTROLS_LOST, Checksum, ControlsHistory, freeze_for_loss
from amends.domain.gate.controls import CONTROL_ADAPTER, CatalogRecorded, ControlEntry, Controls
from amends.domain.offsets import CHECKSUMS, CONTROLS, Span
from amends.streams.log.protocol import FILLER, Log, PositionLost
from amends.streams.single_flight import SingleFlight

logger = logging.getLogger(__name__)  # Not structlog, because the SDK imports this module.


class ControlsLog:
    """Raises TooNew for a control written by a newer amends, because it may be a freeze. A
    `lenient` reader skips such a control instead, so that an agent still sees the freezes that
    follow.

    If the topic has lost records, no token works and every write is frozen. The next append puts
    that freeze into the log, the controls start anew from it, and a person has to lift it.
    """

    def __init__(self, log: Log, lenient: bool = False) -> None:
        self._log, self._lenient, self._reading = log, lenient, SingleFlight(self._read)
        self._history = ControlsHistory()
        self._seen = Checksum()  # The controls' checksum when they were last found intact.
        self._stored = Checksum()  # The latest checksum in the log.
        self._ends = (0, 0)  # The ends of the checksums and controls topics at the last read.
        self._is_lost = False
        self.last_read = self._history.controls

    @property
    def start(self) -> int:
        """The offset of the first control that counts."""
        return self._seen.start

    @property
    def lacks_catalog(self) -> bool:
        """Whether the controls were intact when last read, and had no catalog."""
        return not (self._is_lost or self.last_read.is_catalog_in_log)

    async def current(self, seconds_old: float = 0) -> Controls:
        await self._reading.run(seconds_old)
        return self.last_read

    async def append(self, *entries: ControlEntry) -> None:
        await self.record_loss()
        await self._log.append(CONTROLS.topic, [e.model_dump_json().encode() for e in entries])
        await self._record_checksum()

    async def record_catalog(self, catalog: Catalog, may_replace: bool = True) -> None:
        """Record a catalog file's rules for processes that lack it, unless the ledger has them.

        Call this on opening the ledger and when the file changes, but never because the record has
        changed: two processes with different files would overwrite each other for ever.
        """
        if not is_from_file(catalog):
            return
        controls, text = await self.current(), shared_text(catalog)
        recorded = controls.catalog if controls.is_catalog_in_log else None
        if recorded == text or not (recorded is None or may_replace):
            return
        entry = CatalogRecorded(text=text, at=datetime.now(UTC))
        if len(entry.model_dump_json()) > bounds.EVENT_BYTES:
            most = bounds.EVENT_BYTES // bounds.MB
            raise Misuse(f"The catalog's rules are larger than {most} MB.")
        await self.append(entry)
        await self.current()

    async def verify(self) -> None:
        """Read all controls again. Record a loss, or else their checksum if the log lacks it.

        A running process does not otherwise notice that a record it has read was deleted.
        """
        await self.record_loss()
        fresh_reader = ControlsLog(self._log, self._lenient)
        await fresh_reader.record_loss()
        await fresh_reader._record_checksum()

    async def record_loss(self) -> None:
        """If controls were lost, start the controls anew with a freeze of every write."""
        await self.current()
        if not self._is_lost:
            return
        history = ControlsHistory(self._ends[1], now := datetime.now(UTC))
        await self._log.append(CONTROLS.topic, [freeze_for_loss(now).model_dump_json().encode()])
        await self._follow(history, await self._log.end(CONTROLS))
        await self._store(history.checksum)

    async def _record_checksum(self) -> None:
        await self.current()
        if not self._is_lost and self._seen != self._stored:
            await self._store(self._seen)

    async def _store(self, checksum: Checksum) -> None:
        await self._log.append(CHECKSUMS.topic, [checksum.model_dump_json().encode()])

    async def _read(self) -> None:
        # Read in this order, so that no checksum covers controls beyond the end that was read.
        ends = await self._log.end(CHECKSUMS), await self._log.end(CONTROLS)
        if ends == self._ends:
            return
        history = await self._intact_history(*ends)
        catalog = self.last_read.catalog
        if history:
            self._history, self._seen, self.last_read = history, history.checksum, history.controls
        elif not self._is_lost:
            logger.error(
                "amends: %s, so every write is frozen. See `amends status`.", CONTROLS_LOST
            )
            self.last_read = Controls()
            self.last_read.apply(0, freeze_for_loss(datetime.now(UTC)))
        self.last_read.catalog = self.last_read.catalog or catalog  # Keep redacting after a loss.
        self._ends, self._is_lost = ends, not history

    async def _intact_history(self, checksums_end: int, end: int) -> ControlsHistory | None:
        """Read the controls. Return None if some are gone that a checksum or this process knew."""
        if not (stored := await self._last_checksum(checksums_end)):
            return None
        self._stored, history = stored, self._history
        has_restarted = (self._seen.start, self._seen.lost_at) != (stored.start, stored.lost_at)
        if self._is_lost or has_restarted:
            history = ControlsHistory(stored.start, stored.lost_at)
        try:
            await self._follow(history, end)
        except PositionLost:
            return None
        is_intact = history.includes(stored) and history.includes(self._seen)
        return history if is_intact and history.position == end else None

    async def _last_checksum(self, end: int) -> Checksum | None:
        """Return the last checksum: an empty one if there is none, or None if it is unreadable."""
        if not end:
            return Checksum()
        raw = b""
        try:
            async for batch in self._log.read(Span(CHECKSUMS, end - 1, end)):
                raw = b"".join(record.value or b"" for record in batch.records)
            return Checksum.model_validate_json(raw)
        except (PositionLost, ValidationError):
            refuse_if_newer(raw, "The checksum of the controls")
            return None

    async def _follow(self, history: ControlsHistory, end: int) -> None:
        async for batch in self._log.read(Span(CONTROLS, history.position, end)):
            for record in batch.records:
                if (raw := record.value or b"") != FILLER:
                    self._fold(history.controls, record.offset, raw)
                    history.add(record.offset, raw)
                history.position = record.offset + 1
            history.position = batch.end

    def _fold(self, controls: Controls, offset: int, raw: bytes) -> None:
        try:
            controls.apply(offset, CONTROL_ADAPTER.validate_json(raw))
        except ValidationError:
            if not self._lenient:
                refuse_if_newer(raw, f"The freeze, limit or token at {CONTROLS}@{offset}")
            logger.warning("a control cannot be read: %s@%d", CONTROLS, offset)
