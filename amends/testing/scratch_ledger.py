"""A temporary ledger with the real worker, whose calls to the compensator are recorded."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from amends.app.ingest.file_import import import_files
from amends.app.queries import one_action
from amends.app.runtime import workers
from amends.app.settings import Settings
from amends.app.undo import bulk_undo
from amends.app.wiring import Ledger, open_ledger
from amends.compensators.key_usage import WatchedUndo
from amends.compensators.registry import CompensatorRegistry
from amends.compensators.transports.user_code import stay_on_this_loop
from amends.compensators.worker import CompensatorWorker
from amends.domain.actions.selection import Selection
from amends.domain.catalog.model import Catalog
from amends.domain.errors import Misuse, Unavailable
from amends.domain.undo.attempts import Answer
from amends.domain.undo.compensation import Undo
from amends.domain.undo.decisions import UNDONE, State
from amends.domain.values import exact_json
from amends.testing.failures import NotProven
from amends.testing.subject import Event, Subject


@dataclass(frozen=True)
class UndoResult:
    """An undo's status in the ledger, and the attempts that one worker made."""

    state: State
    reason: str | None
    detail: str | None
    attempts: Sequence[Undo]
    answers: Sequence[Answer]
    read_key: bool  # Whether the compensator, if it is a function, has read `undo.key`.

    @property
    def undone(self) -> bool:
        return self.state in UNDONE

    def __str__(self) -> str:
        label = ": ".join(filter(None, [self.state, self.reason]))
        return f"`{label}`" + (f" ({self.detail})" if self.detail else "")


class ScratchLedger:
    """Opens the ledger anew in each method, because a process can have one chDB open at a time.

    So each method also acts as a restart: its worker knows only what is in the log.
    """

    def __init__(self, subject: Subject, folder: Path) -> None:
        path = Path(subject.catalog).resolve()
        self._folder, self._name = folder, subject.tool
        self._environment = {k: v for k, v in os.environ.items() if not k.startswith("AMENDS_")}
        overrides = {
            "AMENDS_CATALOG": str(path),
            "AMENDS_DATA": str(folder),
            "AMENDS_PATIENCE": "2s",
            "AMENDS_WEBHOOK_SECRET": subject.webhook_secret or "",
        }
        self._settings = Settings.from_environment(self._environment | overrides)
        self._catalog = self._settings.load_catalog()
        if subject.tool not in self._catalog.tools:
            raise Misuse(f"{path} has no tool {subject.tool!r}.")
        tool = self._catalog.tools[subject.tool]
        timeout = min(tool.timeout, timedelta(seconds=subject.timeout))
        self.tool = tool.model_copy(update={"timeout": timeout})
        self._clock_offset = timedelta()
        self._settings.add_catalog_folder_to_sys_path()

    async def undo(self, action: Event, *updates: Event, kill: bool = False) -> UndoResult:
        """Report the events, request the action's undo, and run the worker until it is idle.

        With `kill`, the worker dies when its first attempt is answered, and records no answer.
        """
        async with self._open() as ledger:
            await self._report(ledger, [action, *updates])
            tenant = Selection(tenant_id=[action["tenant_id"]])
            request = bulk_undo.UndoRequest(
                "amends.testing", [action["action_id"]], tenant, wait=False
            )
            planned = await bulk_undo.undo(ledger, request)
            await bulk_undo.undo(ledger, replace(request, expect=planned["open"]))
            return await self._work(ledger, action, kill)

    async def take_over(self, action: Event) -> UndoResult:
        """Start a new worker, with its clock set past the end of the killed worker's lease."""
        self._clock_offset += 10 * self.tool.timeout + timedelta(seconds=10)
        async with self._open() as ledger:
            return await self._work(ledger, action, kill=False)

    async def call_without_inspect(self, undo: Undo) -> Answer:
        """Call the compensator as the worker would if `inspect` had not seen an undo yet."""
        registry = self._registry(self._catalog_of_tool(inspect=None), kill=False)
        return await anext(registry.attempt(self._name, undo))

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[Ledger]:
        async with AsyncExitStack() as stack:
            try:
                ledger = await stack.enter_async_context(open_ledger(self._settings))
            except Unavailable as error:
                raise NotProven(
                    f"The test's ledger did not open: {error}",
                    "A process can have one chDB open at a time. Close any other embedded ledger "
                    "first, and run cases side by side only in separate processes.",
                ) from None
            yield replace(ledger, catalog=self._catalog_of_tool())

    def _catalog_of_tool(self, **changes: object) -> Catalog:
        """Drop the other tools, so that their functions are never imported or called."""
        tools = {self._name: self.tool.model_copy(update=changes)}
        return self._catalog.model_copy(update={"tools": tools})

    def _registry(self, catalog: Catalog, kill: bool) -> "_RecordingRegistry":
        secret, secrets = self._settings.webhook_secret, self._settings.secrets
        return _RecordingRegistry(catalog, secret, secrets, self._environment, kill=kill)

    async def _report(self, ledger: Ledger, events: Sequence[Event]) -> None:
        file = self._folder / "events.jsonl"
        file.write_bytes(b"".join(exact_json.dumps(event) + b"\n" for event in events))
        for reject in (await import_files(ledger, [str(file)], {}))["first_rejects"]:
            raise NotProven(
                f"The ledger rejected an event: {reject['reason']}.",
                "Have `act` and `observe` return events as your agents send them.",
            )

    async def _work(self, ledger: Ledger, action: Event, kill: bool) -> UndoResult:
        registry = self._registry(ledger.catalog, kill)
        worker = CompensatorWorker(
            ledger.pipeline, registry, ledger.policy, lambda: datetime.now(UTC) + self._clock_offset
        )
        if kill:
            await ledger.pipeline.catch_up()
            while not (registry.blocked_task or worker.idle):
                await worker.step()
                await worker.wait_for_wake(0.02)
            # Abandon the worker without calling `finish`, as if its process had been killed.
            if registry.blocked_task:
                await worker.step(start=False)  # First let it record that the key was read.
                registry.blocked_task.cancel()
                await asyncio.wait([registry.blocked_task])
        else:
            await workers.run_until_idle(ledger, worker)
        shown = await one_action.show(ledger, action["action_id"], action["tenant_id"])
        state, reason, detail = shown["undo_state"], shown["reason"], shown["detail"]
        read_key = any(isinstance(u, WatchedUndo) and u.watch.was_read for u in registry.attempts)
        return UndoResult(state, reason, detail, registry.attempts, registry.answers, read_key)


class _RecordingRegistry(CompensatorRegistry):
    """Records every attempt and answer. With `kill`, no answer but `busy` reaches the worker."""

    def __init__(self, *arguments: Any, kill: bool) -> None:
        super().__init__(*arguments)
        self._kill = kill
        self.blocked_task: asyncio.Task[Any] | None = None  # Its answer is withheld.
        self.attempts: list[Undo] = []
        self.answers: list[Answer] = []

    async def attempt(
        self, tool: str, undo: Undo, *more: Any, **named: Any
    ) -> AsyncIterator[Answer]:
        stay_on_this_loop.set(True)
        self.attempts.append(undo)
        async for answer in super().attempt(tool, undo, *more, **named):
            self.answers.append(answer)
            if self._kill and answer.kind != "busy":
                self.blocked_task = asyncio.current_task()
                await asyncio.Event().wait()
            yield answer
