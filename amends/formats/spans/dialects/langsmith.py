"""LangSmith: the spans of its SDKs, and its exported runs, which are read as such spans."""

from collections.abc import Iterator
from typing import Any

from amends.formats.spans.model_outputs import requests_in
from amends.formats.spans.payloads import arguments, as_object, from_langchain, without_wrapper
from amends.formats.spans.shapes import Attributes, Dialect, Request, Span, ToolCall, malformed

_KIND, _INPUTS, _OUTPUTS = "langsmith.span.kind", "gen_ai.prompt", "gen_ai.completion"
_METADATA = "langsmith.metadata"
_PADDING = "00000000-0000-0000-"  # LangSmith makes a UUID of an OpenTelemetry span id with this.


def _tool(span: Span) -> str | None:
    return span.name if span.attributes.text(_KIND).lower() == "tool" else None


def _read(span: Span) -> ToolCall:
    args = span.attributes.json(_INPUTS)
    # Older versions, and the JavaScript SDK, trace the arguments as one text.
    if isinstance(inner := without_wrapper(args, "input"), str):
        args = parsed if isinstance(parsed := arguments(inner), dict) else args
    output = without_wrapper(without_wrapper(span.attributes.json(_OUTPUTS), "output"), "outputs")
    return from_langchain(args, output)


def _requests(span: Span) -> Iterator[Request]:
    if span.attributes.text(_KIND).lower() == "llm":
        yield from requests_in(span.attributes.get(_OUTPUTS))


DIALECT = Dialect(tool=_tool, read=_read, requests=_requests, metadata=(_METADATA,))


def is_export(data: dict[str, Any]) -> bool:
    """Recognise a run, or a page of runs."""
    if "run_type" in data:
        return not data.keys().isdisjoint(("trace_id", "start_time", "inputs", "child_runs"))
    if not isinstance(runs := data.get("runs"), list):
        return False
    return "cursors" in data or any(isinstance(run, dict) and "run_type" in run for run in runs)


def can_split(path: tuple[str, ...], before: dict[str, Any]) -> bool:
    return path == ("runs",)


def spans(export: dict[str, Any]) -> Iterator[Span]:
    return _spans([export] if "run_type" in export else export["runs"], "runs", Span())


def _spans(runs: object, list_name: str, parent: Span) -> Iterator[Span]:
    for run in runs if isinstance(runs, list) else [None]:
        if isinstance(run, dict) and "run_type" in run:
            yield (span := _span(Attributes(run), parent))
            yield from _spans(run.get("child_runs") or [], "child_runs", span)
        else:
            yield malformed(f"{list_name}: should be a list of objects that have a run_type")


def _span(run: Attributes, parent: Span) -> Span:
    id_, parent_id = run.text("id", "run_id"), run.text("parent_run_id")
    trace = run.text("trace_id") or parent.trace or parent_id or id_
    if id_.startswith(_PADDING):
        trace = trace.replace("-", "")
    has_outcome = run.get("outputs") or run.get("error") or run.get("end_time")
    is_failure = run.get("error") or run.get("status") == "error"
    return Span(
        key=_key(trace, id_),
        trace=trace,
        parent=_key(trace, parent_id) or parent.key or None,
        name=run.text("name"),
        start=run.get("start_time") or run.get("end_time"),
        attributes=Attributes(
            {
                _KIND: run["run_type"],
                _INPUTS: run.get("inputs"),
                _OUTPUTS: run.get("outputs") or None,
                _METADATA: as_object(run.get("extra")).get("metadata") or run.get("metadata"),
            }
        ),
        error=str(run.get("error") or "") if is_failure else None,
        is_unfinished=run.get("status") in ("pending", "interrupted")
        or not (has_outcome or run.get("status")),
        trace_output=None if parent_id or parent.key else run.get("outputs"),
        problem=_problem(run) if id_ else "id: is required",
    )


def _problem(run: Attributes) -> str | None:
    elsewhere = (n for n in ("inputs", "outputs") if run.get(f"{n}_s3_urls") and not run.get(n))
    return next((f"{name}: the export has only a link to them" for name in elsewhere), None)


def _key(trace: str, run_id: str) -> str:
    """A run that came by OTLP gets its span's key. Any other run's id is unique by itself."""
    if run_id.startswith(_PADDING):
        return f"{trace}:{run_id.removeprefix(_PADDING).replace('-', '')}"
    return run_id
