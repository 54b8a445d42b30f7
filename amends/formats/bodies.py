"""Reads the body of an HTTP request: events, or an OTLP trace request."""

import io
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from amends.domain import bounds
from amends.domain.errors import Misuse, TooLarge, Unreadable
from amends.domain.events import cloudevents
from amends.domain.events.parser import parse
from amends.domain.values import json_size
from amends.formats.items import Item
from amends.formats.json.records import indexed_records, json_lines
from amends.formats.spans import otlp
from amends.formats.spans.protobuf_size import has_too_many_values
from amends.formats.text import TextSource, decoding_problem, open_text

_JSON_LINES = ("application/x-ndjson", "application/jsonl", "application/jsonlines")
_TOO_MANY_VALUES = f"The body has over {bounds.OTLP_BODY_VALUES:,} values. Send smaller batches."


class RequestBody(NamedTuple):
    data: bytes | bytearray
    media_type: str
    envelope: Mapping[str, str]  # The attributes of a CloudEvent in binary mode.

    @property
    def is_protobuf(self) -> bool:
        return "protobuf" in self.media_type


def read_events(body: RequestBody) -> Iterator[Item]:
    data = bytes(body.data)
    if data.startswith(b"\x1f\x8b"):
        raise Misuse("The body is gzipped. Send it with `Content-Encoding: gzip`.")
    if cloudevents.is_binary(body.media_type, body.envelope):
        data = cloudevents.to_structured(body.envelope, data)
    source = TextSource(open_text(io.BufferedReader(io.BytesIO(data))))
    return json_lines(source) if body.media_type in _JSON_LINES else indexed_records(source)


def parse_otlp_request(body: RequestBody) -> dict[str, Any]:
    data = bytes(body.data)
    if not body.is_protobuf:
        return _from_json(data)
    if has_too_many_values(memoryview(data), ExportTraceServiceRequest.DESCRIPTOR):
        raise TooLarge(_TOO_MANY_VALUES)
    try:
        return MessageToDict(ExportTraceServiceRequest.FromString(data))
    except DecodeError:
        raise Misuse("The body is not an OTLP request in protobuf.") from None


def _from_json(data: bytes) -> dict[str, Any]:
    text = data.decode("utf-8-sig", "surrogateescape")
    (size := json_size.JsonSize()).follow(text.lstrip())
    if size.values > bounds.OTLP_BODY_VALUES:
        raise TooLarge(_TOO_MANY_VALUES)
    try:
        request = parse(text)
    except Unreadable as error:
        raise Misuse(f"The body is {error}. For protobuf, set its Content-Type.") from None
    if problem := decoding_problem(text):
        raise Misuse(f"Nothing was stored, because {problem}.")
    if not isinstance(request, dict) or (request and not otlp.is_export(request)):
        raise Misuse("The body should be an OTLP request: an object with resourceSpans.")
    return request
