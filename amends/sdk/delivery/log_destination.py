"""Writes events straight to the log: Kafka, or the embedded one."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from amends.app.settings import Settings
from amends.app.wiring import may_replace_catalog, open_gate, open_log
from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.catalog.model import Catalog
from amends.domain.catalog.shared_catalog import in_force, is_own
from amends.domain.errors import AmendsError, NotTaken, Unavailable, Unreadable
from amends.domain.events.models import ActionRecorded, CallAsked
from amends.domain.events.parser import read_event
from amends.domain.gate.controls import Controls
from amends.domain.gate.holds import Grant
from amends.domain.gate.write_checks import Ask, Notice, ledger_id
from amends.domain.offsets import DECISIONS, Span, Topic
from amends.domain.undo.decisions import Undos
from amends.domain.undo.promises import Standing
from amends.domain.undo.rulings import Policy
from amends.sdk.delivery.call_lookups import ask_decider, note_decision, search_log
from amends.sdk.delivery.preparation import prepare
from amends.sdk.delivery.receipts import is_in_event_loop
from amends.streams.gate.catalog_records import record_catalog
from amends.streams.gate.controls_log import ControlsLog
from amends.streams.gate.gate import Gate
from amends.streams.log.protocol import Log
from amends.streams.log.sqlite_log import SqliteLog

T = TypeVar("T")

# It logs each retry as an error, which a program that has set up no logging would print.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())

# The catalogs that this process has recorded in an embedded log, as the log's path and a digest.
_recorded_catalogs: set[tuple[Path, str]] = set()


class _Loop(asyncio.SelectorEventLoop):
    """Does blocking work on the spot. Nothing else runs here, and thread pools refuse work once
    the interpreter has begun to exit, which is when the last events are sent."""

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        done = self.create_future()
        try:
            done.set_result(func(*args))
        except Exception as error:
            done.set_exception(error)
        return done


class ToLog:
    """All events go to the actions topic, so that no request overtakes what it is about."""

    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self._settings, self._catalog = settings, catalog
        self._loop, self._stack = _Loop(), AsyncExitStack()
        self._logs: dict[Topic, Log] = {}
        self._gate: Gate | None = None
        self._controls_log: ControlsLog | None = None
        self._undos = Undos()
        self._position: int | None = None

    def send(self, events: Sequence[bytes]) -> dict[int, str]:
        log = self._logs.get(Topic.ACTIONS) or self._connect(self._log(Topic.ACTIONS))
        if (catalog := self._catalog_in_force()) is not self._catalog:
            # They may have been prepared before the agent had heard what its ledger redacts.
            events = [prepare(event, catalog) for event in events]
        self._run(log.append(Topic.ACTIONS, events))
        return {}

    def identify(self) -> Notice:
        log = next(iter(self._logs.values()), None) or self._connect(self._log(Topic.ACTIONS))
        return Notice(ledger_id=ledger_id(log.id, self._settings.prefix))

    def hear(self) -> Notice:
        controls = self._controls()
        notice = Notice.of(controls.rules, in_force(self._catalog, controls.catalog))
        return notice.replace(ledger_id=self.identify().ledger_id)

    def ask(self, actions: Sequence[bytes]) -> list[Grant | Exception]:
        catalog = self._catalog_in_force()
        read = [_as_ask(action, catalog) for action in actions]
        asks = [each for each in read if isinstance(each, Ask)]
        grants = iter(self._run(self._open_gate().ask(asks)))
        return [next(grants) if isinstance(each, Ask) else each for each in read]

    def tell(self, ends: Sequence[bytes]) -> None:
        self._run(self._open_gate().append(ends))

    def follow(
        self, keys: Sequence[Key], in_words: Callable[[Key, Undos], Standing]
    ) -> list[Standing]:
        self._run(self._read_decisions(set(keys)))
        return [in_words(key, self._undos) for key in keys]

    def writes(self, question: CallAsked) -> list[Standing]:
        decisions = self._connect(self._log(Topic.DECISIONS))
        if isinstance(decisions, SqliteLog):
            policy = Policy(self._catalog_in_force(), self._settings.patience)
            return self._run(
                search_log(question, decisions, self._open_gate().reservations, policy)
            )
        asking = ask_decider(question, self._connect(self._log(Topic.ACTIONS)), decisions)
        return self._run(asking, "No worker answered", "`amends worker` and AMENDS_KAFKA")

    def close(self) -> None:
        try:
            self._run(self._close())
        finally:
            self._loop.close()

    def _controls(self, seconds_old: float = 0) -> Controls:
        if not self._controls_log:
            self._controls_log = ControlsLog(self._connect(self._log(Topic.CONTROLS)), lenient=True)
            self._record_catalog(self._controls_log)
        return self._connect(self._controls_log.now(seconds_old))

    def _record_catalog(self, controls_log: ControlsLog) -> None:
        """On an embedded log, an agent may be the only process that has the catalog's file."""
        settings, catalog = self._settings, self._catalog
        if not settings.kafka and (settings.log_path, catalog.digest) not in _recorded_catalogs:
            with suppress(AmendsError):  # Freezes must be heard even if the disk is full.
                self._run(record_catalog(controls_log, catalog, may_replace_catalog(settings)))
                _recorded_catalogs.add((settings.log_path, catalog.digest))

    def _catalog_in_force(self) -> Catalog:
        if is_own(self._catalog):
            return self._catalog
        return in_force(self._catalog, self._controls(bounds.OBEY_SECONDS).catalog)

    def _open_gate(self) -> Gate:
        if not self._gate:
            gate = open_gate(self._settings, self._catalog, Topic.CONTROLS, Topic.HOLDS)
            self._gate = self._connect(self._stack.enter_async_context(gate))
        return self._gate

    def _connect(self, opening: Coroutine[Any, Any, T]) -> T:
        try:
            return self._run(opening)
        except NotTaken:
            raise
        except AmendsError as error:
            raise NotTaken(str(error)) from None

    async def _close(self) -> None:
        await self._stack.aclose()
        # A producer that was given up leaves tasks behind that would retry for ever.
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

    async def _read_decisions(self, keys: set[Key]) -> None:
        log = await self._log(Topic.DECISIONS)
        end = await log.end(DECISIONS)
        if self._position is None:
            self._position = max(0, end - bounds.SDK_DECISIONS_BACK)
        async for batch in log.read(Span(DECISIONS, self._position, end)):
            for record in batch.records:
                note_decision(self._undos, record.value or b"", keys)
            self._position = batch.end

    async def _log(self, topic: Topic) -> Log:
        if topic not in self._logs:
            self._logs[topic] = await self._stack.enter_async_context(
                open_log(self._settings, topic)
            )
        return self._logs[topic]

    def _run(
        self, job: Coroutine[Any, Any, T], fault: str = "The log did not answer", check: str = ""
    ) -> T:
        async def timed() -> T:
            async with asyncio.timeout(bounds.SDK_SECONDS):
                return await job

        try:
            return _outside_any_loop(lambda: self._loop.run_until_complete(timed()))
        except (TimeoutError, asyncio.CancelledError):  # aiokafka lets the second escape.
            where = "AMENDS_KAFKA" if self._settings.kafka else "AMENDS_DATA"
            raise Unavailable(
                f"{fault} in {bounds.SDK_SECONDS} s. Check {check or where}."
            ) from None


def _as_ask(action: bytes, catalog: Catalog) -> Ask | NotTaken:
    try:
        return Ask.of(cast(ActionRecorded, read_event(action, catalog)))
    except Unreadable as error:
        return NotTaken(f"It was rejected: {error}.")


def _outside_any_loop(job: Callable[[], T]) -> T:
    """A thread that runs one event loop cannot run a second."""
    if not is_in_event_loop():
        return job()
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(job())
        except BaseException as error:
            outcome.set_exception(error)

    (thread := threading.Thread(target=run, name="amends")).start()
    thread.join()
    return outcome.result()
