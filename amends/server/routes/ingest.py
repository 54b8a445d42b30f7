"""The routes where agents and OpenTelemetry exporters send events."""

from fastapi import APIRouter, Request, Response
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from amends.app.ingest.receiver import EventReceiver, Received, RequestBody
from amends.server.access import Sender
from amends.server.answers import OTLP_ERRORS, PROTOBUF, Json, media_type_of, otlp_answer
from amends.server.bodies import BodyReader, cloudevent_attributes

_REASONS_SHOWN = 5


def routes(receiver: EventReceiver, bodies: BodyReader) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["events"])

    @router.post("/events", response_model=Received)
    async def send_events(request: Request, sender: Sender) -> Json:
        """Send one event, an array or JSON Lines. The response comes once they are durable."""
        async with bodies.read(request) as data:
            return Json(await receiver.receive(sender, _body(request, data)))

    @router.post("/traces", responses={200: {"content": {PROTOBUF: {}}}, **OTLP_ERRORS})
    async def send_traces(request: Request, sender: Sender) -> Response:
        """Send OTLP traces, as protobuf or JSON. Each tool span becomes an action."""
        async with bodies.read(request) as data:
            body = _body(request, data)
            rejected = (await receiver.receive(sender, body, is_trace=True))["rejected"]
        answer = ExportTraceServiceResponse()
        if rejected:
            answer.partial_success.rejected_spans = len(rejected)
            reasons = dict.fromkeys(refusal["reason"] for refusal in rejected)
            answer.partial_success.error_message = "; ".join(list(reasons)[:_REASONS_SHOWN])
        return otlp_answer(request, answer)

    return router


def _body(request: Request, data: bytearray) -> RequestBody:
    return RequestBody(data, media_type_of(request), cloudevent_attributes(request.headers))
