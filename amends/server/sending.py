"""The routes that agents and exporters send to."""

import io
from collections.abc import Iterator, Mapping
from functools import partial
from urllib.parse import unquote

from fastapi import APIRouter, Request, Response

from amends.app.receiving import Received, Reception
from amends.formats.items import Item
from amends.formats.json_files import json_lines, json_records
from amends.formats.text import Source, open_text
from amends.ledger import cloudevents
from amends.ledger.errors import Misuse
from amends.server import otlp
from amends.server.access import Sender
from amends.server.answers import Json
from amends.server.bodies import Bodies

_JSON_LINES = ("application/x-ndjson", "application/jsonl", "application/jsonlines")


def routes(reception: Reception, bodies: Bodies) -> APIRouter:
    router = APIRouter(prefix="/v1")

    @router.post("/events", response_model=Received)
    async def send_events(request: Request, sender: Sender) -> Json:
        """One event, an array or JSON Lines. It answers once they are durable."""
        async with bodies.read(request) as body:
            if body.startswith(b"\x1f\x8b"):
                raise Misuse("The body is gzipped. Say so, with `Content-Encoding: gzip`.")
            return Json(await reception.events(sender, partial(_events, body, request.headers)))

    @router.post("/traces")
    async def send_traces(request: Request, sender: Sender) -> Response:
        """OTLP over HTTP, as protobuf or JSON. Each GenAI tool span becomes an action."""
        is_protobuf = "protobuf" in _media_type(request.headers)
        async with bodies.read(request) as body:
            received = await reception.spans(sender, partial(otlp.records, body, is_protobuf))
        return otlp.answer(received, is_protobuf)

    return router


def _events(body: bytearray, headers: Mapping[str, str]) -> Iterator[Item]:
    data = bytes(body)
    if "ce-specversion" in headers:
        attributes = {n[3:]: unquote(v) for n, v in headers.items() if n.startswith("ce-")}
        data = cloudevents.structured(attributes, data)
    source = Source(open_text(io.BufferedReader(io.BytesIO(data))))
    return json_lines(source) if _media_type(headers) in _JSON_LINES else json_records(source)


def _media_type(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()
