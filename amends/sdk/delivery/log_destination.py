"""Writes events straight to Kafka or to the embedded log."""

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
from amends.domain.catalog.shared_catalog import catalog_in_force, is_from_file
from amends.domain.errors import AmendsError, NotStored, Unavailable, Unreadable
from amends.domain.events.models import ActionRecorded, CallAsked
from amends.domain.events.parser import read_event
from amends.domain.gate.controls import Controls
from amends.domain.gate.holds import Grant
from amends.domain.gate.write_checks import GateRequest, GateSummary, ledger_id
from amends.domain.offsets import DECISIONS, Span, Topic
from amends.domain.undo.decisions import Undos
from amends.domain.undo.promises import Standing
from amends.domain.undo.rulings import Policy
from amends.sdk.delivery.call_lookups import apply_decision, ask_decider, search_log
from amends.sdk.delivery.destinations import Describe
from amends.sdk.delivery.preparation import prepare
from amends.sdk.delivery.receipts import is_in_event_loop
from amends.streams.gate.controls_log import ControlsLog
from amends.streams.gate.gate import Gate
from amends.streams.log.protocol import Log
from amends.streams.log.sqlite_log import SqliteLog

T = TypeVar("T")

# aiokafka logs each retry as an error, which a program with no logging set-up would print.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())

# The catalogs that this process has recorded in an embedded log, as the log's path and a digest.
_recorded_catalogs: set[tuple[Path, str]] = set()


class _InlineLoop(asyncio.SelectorEventLoop):
    """Runs blocking work inline, because thread pools refuse work during the flush at exit."""

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        done = self.create_future()
        try:
            done.set_result(func(*args))
        except Exception as error:
            done.set_exception(error)
        return done


class LogDestination:
    """All events go to the actions topic, so that no undo request overtakes its action."""

    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self._settings, self._catalog = settings, catalog
        self._loop, self._stack = _InlineLoop(), AsyncExitStack()
        self._logs: dict[Topic, Log] = {}
        self._gate: Gate | None = None
        self._controls_log: ControlsLog | None = None
        self._undos = Undos()
        self._position: int | None = None

    def send(self, events: Sequence[bytes]) -> dict[int, str]:
        log = self._log(Topic.ACTIONS)
        if (catalog := self._catalog_in_force()) is not self._catalog:
            # The events may have been prepared before the agent knew what the ledger redacts.
            events = [prepare(event, catalog) for event in events]
        self._run(log.append(Topic.ACTIONS, events))
        return {}

    def identify(self) -> GateSummary:
        log = next(iter(self._logs.values()), None) or self._log(Topic.ACTIONS)
        return GateSummary(ledger_id=ledger_id(log.id, self._settings.prefix))

    def fetch_summary(self) -> GateSummary:
        controls = self._controls()
        summary = GateSummary.of(controls.rules, catalog_in_force(self._catalog, controls.catalog))
        return summary.replace(ledger_id=self.identify().ledger_id)

    def request_holds(self, actions: Sequence[bytes]) -> list[Grant | Exception]:
        catalog = self._catalog_in_force()
        parsed = [_read_request(action, catalog) for action in actions]
        requests = [item for item in parsed if isinstance(item, GateRequest)]
        grants = iter(self._run(self._open_gate().ask(requests)))
        return [next(grants) if isinstance(item, GateRequest) else item for item in parsed]

    def report_outcomes(self, outcomes: Sequence[bytes]) -> None:
        self._run(self._open_gate().append(outcomes))

    def undo_statuses(self, keys: Sequence[Key], describe: Describe) -> list[Standing]:
        self._run(self._read_decisions(self._log(Topic.DECISIONS), set(keys)))
        return [describe(key, self._undos) for key in keys]

    def call_writes(self, question: CallAsked) -> list[Standing]:
        log = self._log(Topic.DECISIONS)
        if isinstance(log, SqliteLog):
            policy = Policy(self._catalog_in_force(), self._settings.patience)
            return self._run(search_log(question, log, self._open_gate().reservations, policy))
        asking = ask_decider(question, self._log(Topic.ACTIONS), log)
        return self._run(asking, "No worker answered", "`amends worker` and AMENDS_KAFKA")

    def close(self) -> None:
        try:
            self._run(self._close())
        finally:
            self._loop.close()

    def _controls(self, max_age_seconds: float = 0) -> Controls:
        if not self._controls_log:
            self._controls_log = ControlsLog(self._log(Topic.CONTROLS), lenient=True)
            self._record_catalog(self._controls_log)
        return self._run_before_sending(self._controls_log.current(max_age_seconds))

    def _record_catalog(self, controls_log: ControlsLog) -> None:
        """On an embedded log, an agent may be the only process that has the catalog's file."""
        settings, catalog = self._settings, self._catalog
        if not settings.kafka and (settings.log_path, catalog.digest) not in _recorded_catalogs:
            with suppress(AmendsError):  # Freezes must be read even if the disk is full.
                self._run(controls_log.record_catalog(catalog, may_replace_catalog(settings)))
                _recorded_catalogs.add((settings.log_path, catalog.digest))

    def _catalog_in_force(self) -> Catalog:
        if is_from_file(self._catalog):
            return self._catalog
        return catalog_in_force(
            self._catalog, self._controls(bounds.CONTROLS_VALID_SECONDS).catalog
        )

    def _log(self, topic: Topic) -> Log:
        async def connect() -> Log:
            return await self._stack.enter_async_context(open_log(self._settings, topic))

        if topic not in self._logs:
            self._logs[topic] = self._run_before_sending(connect())
        return self._logs[topic]

    def _open_gate(self) -> Gate:
        if not self._gate:
            gate = open_gate(self._settings, self._catalog, Topic.CONTROLS, Topic.HOLDS)
            self._gate = self._run_before_sending(self._stack.enter_async_context(gate))
        return self._gate

    async def _close(self) -> None:
        await self._stack.aclose()
        # A producer that timed out leaves tasks behind, which would retry for ever.
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

    async def _read_decisions(self, log: Log, keys: set[Key]) -> None:
        end = await log.end(DECISIONS)
        if self._position is None:
            self._position = max(0, end - bounds.SDK_DECISIONS_BACK)
        async for batch in log.read(Span(DECISIONS, self._position, end)):
            for record in batch.records:
                apply_decision(self._undos, record.value or b"", keys)
            self._position = batch.end

    def _run_before_sending(self, job: Coroutine[Any, Any, T]) -> T:
        """Raise any failure as NotStored, because no event can have been stored yet."""
        try:
            return self._run(job)
        except NotStored:
            raise
        except AmendsError as error:
            raise NotStored(str(error)) from None

    def _run(
        self, job: Coroutine[Any, Any, T], fault: str = "The log did not answer", check: str = ""
    ) -> T:
        async def with_timeout() -> T:
            async with asyncio.timeout(bounds.SDK_SECONDS):
                return await job

        try:
            return _outside_any_loop(lambda: self._loop.run_until_complete(with_timeout()))
        except (TimeoutError, asyncio.CancelledError):  # aiokafka lets CancelledError escape.
            check = check or ("AMENDS_KAFKA" if self._settings.kafka else "AMENDS_DATA")
            raise Unavailable(f"{fault} in {bounds.SDK_SECONDS} s. Check {check}.") from None


def _read_request(action: bytes, catalog: Catalog) -> GateRequest | NotStored:
    try:
        return GateRequest.of(cast(ActionRecorded, read_event(action, catalog)))
    except Unreadable as error:
        return NotStored(f"It was rejected: {error}.")


def _outside_any_loop(job: Callable[[], T]) -> T:
    """Run the job on another thread if this one has an event loop, since loops cannot nest."""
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
