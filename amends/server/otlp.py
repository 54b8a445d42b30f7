"""OTLP's two encodings, of a request and of its answer."""

from collections.abc import Iterator
from typing import Any

from fastapi import Response
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from amends.app.receiving import Received
from amends.formats.items import Item
from amends.formats.otlp import tool_spans
from amends.ledger import gauging, limits
from amends.ledger.errors import Misuse, TooLarge, Unreadable
from amends.ledger.normalise import parse
from amends.server.answers import Json
from amends.server.protobuf_size import holds_too_many


def records(body: bytearray, is_protobuf: bool) -> Iterator[Item]:
    return tool_spans(_from_protobuf(body) if is_protobuf else _from_json(body))


def answer(received: Received, is_protobuf: bool) -> Response:
    message = ExportTraceServiceResponse()
    if rejected := received["rejected"]:
        message.partial_success.rejected_spans = len(rejected)
        message.partial_success.error_message = rejected[0]["reason"]
    if is_protobuf:
        return Response(message.SerializeToString(), media_type="application/x-protobuf")
    return Json(MessageToDict(message))


def _from_protobuf(body: bytearray) -> dict[str, Any]:
    if holds_too_many(memoryview(body), ExportTraceServiceRequest.DESCRIPTOR):
        raise _too_many()
    try:
        request = ExportTraceServiceRequest.FromString(bytes(body))
    except DecodeError:
        raise Misuse("The body is not an OTLP request in protobuf.") from None
    return MessageToDict(request)


def _from_json(body: bytearray) -> dict[str, Any]:
    text = body.decode("utf-8-sig", "replace")
    if gauging.excess(text, nesting=len(text)):
        raise _too_many()
    try:
        request = parse(text)
    except Unreadable as error:
        raise Misuse(f"The body is {error}. For protobuf, set its Content-Type.") from None
    if not isinstance(request, dict):
        raise Misuse("The body should be an OTLP request: an object with resourceSpans.")
    return request


def _too_many() -> TooLarge:
    return TooLarge(f"The body holds over {limits.RECORD_VALUES:,} values. Send smaller batches.")
