"""Compares what recording costs an agent with an OpenTelemetry span of the same content."""

import json
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

import amends
from benchmarks import workload
from benchmarks.results import Result, spread
from support.broker import any_broker
from support.drivers import Command
from support.fork_server import launch_afresh
from support.servers import Server

BURST, ROUNDS, WRITES = 100, 5, 500
Event = dict[str, Any]


class Cost(NamedTuple):
    """Microseconds for each event."""

    caller: float
    process: float  # The processor time of all threads, until everything is sent.


class Encoder(SpanExporter):
    """Does the OTLP exporter's work, and sends nothing."""

    count = 0

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        encode_spans(spans).SerializeToString()
        self.count += len(spans)
        return SpanExportResult.SUCCESS


def measure(reads: int = 20_000) -> list[Result]:
    events = [json.loads(raw) for raw in workload.events(reads)]
    for event in events:  # Make them reads, because only reads are buffered.
        del event["ts"]
        event |= {"tool": "look_up", "class": 0}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "amends.toml").write_text(workload.CATALOG)
        rounds = [(_record(folder, n, events), _span(events)) for n in range(ROUNDS)]
        writes = _writes(folder)

    ours, theirs = zip(*rounds, strict=True)
    callers = [cost.caller for cost in ours]
    ratios = [a.caller / b.caller for a, b in rounds]
    imports = _milliseconds("import amends")
    median = statistics.median
    return [
        Result("record, µs in the caller", spread(callers, ".1f"), "25", median(callers) <= 25),
        Result("a span, µs in the caller", spread([cost.caller for cost in theirs], ".1f")),
        Result("their ratio", spread(ratios, ".2f"), "a third", median(ratios) <= 1 / 3),
        Result("record, µs in all threads", spread([cost.process for cost in ours], ".1f")),
        Result("a span, µs in all threads", spread([cost.process for cost in theirs], ".1f")),
        Result("their ratio", spread([a.process / b.process for a, b in rounds], ".2f")),
        *writes,
        Result("import amends, ms", spread(imports, ".0f"), "under 150", median(imports) < 150),
        Result(
            "and amends.Ledger(), ms",
            spread(_milliseconds("import amends; amends.Ledger()"), ".0f"),
        ),
    ]


def _cost(
    events: list[Event], emit: Callable[[Event], object], flush: Callable[[], object]
) -> Cost:
    """Emit the events in bursts with pauses, as an agent does that waits for its model."""
    waited, used = 0.0, time.process_time()
    for start in range(0, len(events), BURST):
        burst, began = events[start : start + BURST], time.perf_counter()
        for event in burst:
            emit(event)
        waited += time.perf_counter() - began
        time.sleep(0.02)
    flush()
    return Cost(waited / len(events) * 1e6, (time.process_time() - used) / len(events) * 1e6)


def _record(folder: Path, number: int, events: list[Event]) -> Cost:
    with amends.Ledger(settings=_settings(folder, f"round{number}")) as ledger:
        cost = _cost(events, lambda event: ledger.record(**event), ledger.flush)
    with closing(sqlite3.connect(folder / f"round{number}.sqlite")) as log:
        assert log.execute("SELECT count(*) FROM actions").fetchone() == (len(events),)
    return cost


def _span(events: list[Event]) -> Cost:
    provider, encoder = TracerProvider(), Encoder()
    provider.add_span_processor(BatchSpanProcessor(encoder, max_queue_size=len(events)))
    tracer = provider.get_tracer("agent")

    def emit(event: Event) -> None:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": event["tool"],
            "gen_ai.conversation.id": event["call_id"],
            "gen_ai.agent.id": event["agent_id"],
            "gen_ai.request.model": event["model"],
            "gen_ai.tool.call.arguments": json.dumps(event["args"]),
            "gen_ai.tool.call.result": json.dumps(event["result"]),
            "amends.tenant_id": event["tenant_id"],
            "amends.prompt_version": event["prompt_version"],
        }
        tracer.start_span("execute_tool", attributes=attributes).end()

    cost = _cost(events, emit, provider.shutdown)
    assert encoder.count == len(events)
    return cost


def _writes(folder: Path) -> list[Result]:
    results, command = (
        [_write("the embedded log", _settings(folder, "writes"))],
        Command(folder, launch_afresh),
    )
    try:
        results.append(_write("a server", _settings(folder, "http") | Server(command).settings))
    finally:
        command.close()
    with any_broker() as kafka:
        on_kafka = _settings(folder, f"writes{time.time_ns()}") | {"AMENDS_KAFKA": kafka}
        return [*results, _write("Kafka", on_kafka)]


def _write(where: str, settings: dict[str, str]) -> Result:
    """Time a write whose tool does nothing, including its two durable reports."""
    times = []
    with amends.Ledger(on_unavailable="block", settings=settings) as ledger, ledger.call():
        book = ledger.tool(lambda slot: {"id": f"b-{slot}"}, name="book")
        for slot in range(2 * WRITES):
            began = time.perf_counter()
            book(slot)
            times.append((time.perf_counter() - began) * 1000)
    cuts = statistics.quantiles(times[WRITES:], n=100)
    return Result(f"a durable write to {where}, ms", f"{cuts[49]:.1f} (p99 {cuts[98]:.1f})")


def _settings(folder: Path, prefix: str) -> dict[str, str]:
    places = {"AMENDS_DATA": str(folder), "AMENDS_CATALOG": str(folder / "amends.toml")}
    return places | {"AMENDS_PREFIX": prefix, "AMENDS_URL": "", "AMENDS_KAFKA": ""}


def _milliseconds(code: str) -> list[float]:
    timed = f"import time; began = time.perf_counter(); {code}; print(time.perf_counter() - began)"
    return [1000 * float(subprocess.check_output([sys.executable, "-c", timed])) for _ in range(9)]
