"""Reads request bodies, with bounds on each body and on all the bodies in memory."""

import asyncio
import email.utils
import zlib
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import unquote

from fastapi import HTTPException, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from amends.domain import bounds
from amends.domain.errors import Misuse, TooLarge, quoted
from amends.domain.values import exact_json
from amends.server.answers import RETRY_SOON

_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_MAX_GZIP_MEMBERS = 1000
_DRAIN_SECONDS = 5


class BodyReader:
    """Answers 429 when too much is in memory, so that a slow log cannot exhaust it."""

    def __init__(self) -> None:
        self._requests = self._bytes = 0

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[bytearray]:
        """Yield the decompressed body, which counts against the bounds until the block ends."""
        if int(request.headers.get("content-length", 0)) > bounds.BODY_BYTES:
            raise _too_large()
        if self._requests >= bounds.REQUESTS_IN_FLIGHT:
            raise _too_busy()
        body = bytearray()
        self._requests += 1
        try:
            await self._fill(body, request)
            yield body
        finally:
            self._requests -= 1
            self._bytes -= len(body)

    async def _fill(self, body: bytearray, request: Request) -> None:
        encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
        if encoding not in ("identity", "gzip", "x-gzip", "deflate"):
            raise HTTPException(415, f"Content-Encoding {quoted(encoding)} is not gzip or deflate.")
        decompressor, received = None if encoding == "identity" else _Decompressor(), 0
        try:
            async with asyncio.timeout(bounds.BODY_SECONDS):
                async for chunk in request.stream():
                    received += len(chunk)
                    for piece in decompressor.feed(chunk) if decompressor else (chunk,):
                        self._add(body, piece)
                    if received > bounds.BODY_BYTES:
                        raise _too_large()
        except TimeoutError:
            raise HTTPException(408, f"The body took over {bounds.BODY_SECONDS} s.") from None
        if decompressor and not decompressor.is_complete:
            raise Misuse("The compressed body was cut short. Nothing was stored.")

    def _add(self, body: bytearray, piece: bytes) -> None:
        if len(body) + len(piece) > bounds.BODY_BYTES:
            raise _too_large()
        if self._bytes + len(piece) > bounds.BYTES_IN_FLIGHT:
            raise _too_busy()
        body += piece
        self._bytes += len(piece)


class _Decompressor:
    """Yields a megabyte at a time, so that a decompression bomb is refused before it expands."""

    def __init__(self) -> None:
        self._stream, self._members = zlib.decompressobj(_GZIP_OR_ZLIB), 1

    @property
    def is_complete(self) -> bool:
        return self._stream.eof

    def feed(self, data: bytes) -> Iterator[bytes]:
        while data:
            if self._stream.eof:  # Files that were gzipped one by one, and then joined.
                self._stream, self._members = zlib.decompressobj(_GZIP_OR_ZLIB), self._members + 1
                if self._members > _MAX_GZIP_MEMBERS:
                    raise TooLarge(f"The body is more than {_MAX_GZIP_MEMBERS} gzip files in one.")
            try:
                yield self._stream.decompress(data, bounds.MB)
            except zlib.error:
                raise Misuse("The body does not match its Content-Encoding.") from None
            data = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail


def cloudevent_attributes(headers: Mapping[str, str]) -> dict[str, str]:
    """Decode the `ce-` headers, which the HTTP binding allows to be quoted and percent-encoded."""
    # Escape invalid bytes, because replacing them would give different requests the same id.
    return {
        name.removeprefix("ce-"): unquote(
            email.utils.unquote(value) if value.startswith('"') else value,
            errors="backslashreplace",
        )
        for name, value in headers.items()
        if name.startswith("ce-")
    }


def parse_json_object(data: str | bytearray, name: str) -> dict[str, Any]:
    try:
        text = data if isinstance(data, str) else data.decode("utf-8-sig")
        value = exact_json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise Misuse(f"{name} is not JSON: {error}.") from None
    if not isinstance(value, dict):
        raise Misuse(f"{name} should be a JSON object.")
    return value


def _too_large() -> TooLarge:
    return TooLarge(
        f"The body is over {bounds.BODY_BYTES // bounds.MB} MB once unpacked. "
        "Nothing was stored. Send smaller batches."
    )


def _too_busy() -> HTTPException:
    return HTTPException(429, "The server cannot keep up. Nothing was stored.", RETRY_SOON)


class DrainBodyMiddleware:
    """Lets a client finish sending its body after an early response. Most clients read nothing
    until they have sent it all, and would see a broken connection instead of the error."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_more = True

        async def track_receive() -> Message:
            nonlocal has_more
            message = await receive()
            has_more = message.get("more_body", False)
            return message

        async def send_after_drain(message: Message) -> None:
            is_last = message["type"] == "http.response.body" and not message.get("more_body")
            if is_last and has_more:
                await send({**message, "more_body": True})
                with suppress(TimeoutError):
                    async with asyncio.timeout(_DRAIN_SECONDS):
                        while has_more:
                            await track_receive()
                message = {"type": "http.response.body"}
            await send(message)

        await self._app(scope, track_receive, send_after_drain)
