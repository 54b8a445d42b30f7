"""Receives the events and traces that agents send to a server."""

import asyncio
import multiprocessing
import pickle
import signal
import time
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor

from typing_extensions import TypedDict

from amends.app.ingest import body_reader
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.access.tokens import TokenHolder
from amends.domain.errors import Unavailable
from amends.formats.bodies import RequestBody as RequestBody


class Received(TypedDict):
    accepted: int
    rejected: list[body_reader.Refusal]


class EventReceiver:
    """Sends request bodies to a child process, one at a time, and stores what it returns.

    Parsing and encrypting cost as much as projecting, so they get a core of their own. That also
    bounds the memory that parsing takes, and keeps a large body from blocking the compensators.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._log = ledger, ledger.log
        self._reader, self._last_progress = self._new_reader(), time.monotonic()

    async def receive(
        self, sender: TokenHolder, body: RequestBody, is_trace: bool = False
    ) -> Received:
        """Store each record of the body, as an event or a reject. All are durable on return."""
        read = await self._read(sender, body, is_trace)
        try:
            async with asyncio.timeout(bounds.ACKNOWLEDGE_SECONDS):
                for topic, values in read.appends:
                    await self._log.append(topic, values)
        except TimeoutError:
            raise Unavailable("The log did not take the events in time. Send them again.") from None
        return {"accepted": read.accepted, "rejected": read.refusals}

    def close(self) -> None:
        _kill(self._reader)

    async def _read(
        self, sender: TokenHolder, body: RequestBody, is_trace: bool
    ) -> body_reader.PreparedBody:
        reader = self._reader
        try:
            if self._catalog is not self._ledger.catalog:
                self._send_catalog(reader)
            job = reader.submit(body_reader.prepare, self._log.preparer, sender, body, is_trace)
            job.add_done_callback(self._note_progress)
            return await asyncio.wait_for(asyncio.wrap_future(job), bounds.READ_SECONDS)
        except (BrokenExecutor, TimeoutError) as error:
            is_stuck = time.monotonic() > self._last_progress + bounds.READ_SECONDS
            if reader is self._reader and (is_stuck or isinstance(error, BrokenExecutor)):
                _kill(reader)
                self._reader = self._new_reader()
            raise Unavailable(
                "The server could not read the body in time. Send it again."
            ) from None

    def _note_progress(self, job: Future[body_reader.PreparedBody]) -> None:
        if not job.cancelled():
            self._last_progress = time.monotonic()

    def _new_reader(self) -> ProcessPoolExecutor:
        spawn = multiprocessing.get_context("spawn")  # A fork would inherit the log and chDB.
        reader = ProcessPoolExecutor(1, spawn, body_reader.start_process)
        # The child inherits the signal mask, so Ctrl-C cannot reach it while it starts.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            self._send_catalog(reader)  # The first job starts the process.
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
        return reader

    def _send_catalog(self, reader: ProcessPoolExecutor) -> None:
        """Send the current catalog. Jobs run in order, so every later body is read with it."""
        self._catalog = self._ledger.catalog
        reader.submit(body_reader.use_catalog, pickle.dumps(self._catalog))


def _kill(reader: ProcessPoolExecutor) -> None:
    """Kill the process, which fails its jobs. Before Python 3.14 there is no public way."""
    for process in list((reader._processes or {}).values()):
        process.kill()
    reader.shutdown(wait=False)
