"""The route for `import`. A file of any size is read as it arrives, and never stored whole."""

import asyncio
import io
from functools import lru_cache
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request

from amends.app.ingest import file_import
from amends.app.ingest.file_import import SeenToolCalls
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.server.access import Operator
from amends.server.answers import RETRY_SOON, Json


def routes(ledger: Ledger) -> APIRouter:
    router, slots = APIRouter(), asyncio.Semaphore(bounds.IMPORTS_AT_ONCE)

    @lru_cache(bounds.IMPORTS_AT_ONCE)
    def repeats_of(token: str, batch: str) -> SeenToolCalls:
        return SeenToolCalls(ledger.catalog)

    @router.post("/v1/imports", response_model=file_import.Imported, tags=["events"])
    async def import_file(
        request: Request,
        operator: Operator,
        name: Annotated[str, Query(max_length=4096, description="Labels rejects.")] = "upload",
        fields: Annotated[
            list[str], Query(alias="set", description="FIELD=VALUE, for rows that lack it.")
        ] = [],  # noqa: B006 - FastAPI copies it
        batch: Annotated[
            str, Query(max_length=100, description="Files of one batch are read as one import.")
        ] = "",
    ) -> Json:
        """Load a file of ledger rows or traces. Loading it twice changes no count."""
        if slots.locked():
            raise HTTPException(429, "Other imports are under way. Nothing was stored.", RETRY_SOON)
        async with slots:
            file: io.BufferedReader = io.BufferedReader(_UploadStream(request), bounds.PIECE_CHARS)
            defaults = file_import.parse_defaults(fields)
            repeats = repeats_of(operator.name, batch) if batch else SeenToolCalls(ledger.catalog)
            scoped = ledger.for_requester(operator)
            return Json(await file_import.import_upload(scoped, name, defaults, file, repeats))

    return router


class _UploadStream(io.RawIOBase):
    """A request's body as a blocking file, to be read outside the event loop's thread."""

    def __init__(self, request: Request) -> None:
        self._chunks, self._loop = request.stream(), asyncio.get_running_loop()
        self._unread = bytearray()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill the whole buffer, as a file does, because the first read detects the encoding."""
        if len(self._unread) < len(buffer):
            asyncio.run_coroutine_threadsafe(self._fetch(len(buffer)), self._loop).result()
        data, self._unread[: len(buffer)] = self._unread[: len(buffer)], b""
        buffer[: len(data)] = data
        return len(data)

    async def _fetch(self, size: int) -> None:
        try:
            while len(self._unread) < size:
                async with asyncio.timeout(bounds.UPLOAD_PAUSE_SECONDS):
                    if not (chunk := await anext(self._chunks, b"")):
                        return
                self._unread += chunk
        except TimeoutError:
            raise HTTPException(408, "The upload stalled. Part of it may be stored.") from None
