"""The exports of Langfuse and LangSmith."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic.alias_generators import to_snake

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.privacy.secret_names import REDACTED
from support.reading import data
from support.spans import TRACE, pick, read, tool

TIME, ID = "2026-03-02T12:00:00", f"{1:016x}"
CALL = {
    "id": ID,
    "traceId": TRACE,
    "type": "TOOL",
    "name": "pay",
    "startTime": TIME,
    "endTime": TIME,
    "level": "DEFAULT",
    "input": '{"cents": 40}',
    "output": {"id": "ch_1"},
}
HEAD = {"id": TRACE, "timestamp": TIME, "sessionId": "s", "release": "r1", "bookmarked": False}
RUN = {
    "id": "run-2",
    "trace_id": "run-1",
    "session_id": "the project",
    "run_type": "tool",
    "name": "pay",
    "start_time": TIME,
    "inputs": {"cents": 40},
    "outputs": {"output": {"id": "ch_1"}},
}
ROOT = {
    "id": "run-1",
    "run_type": "chain",
    "inputs": {},
    "extra": {"metadata": {"thread_id": "s", "revision_id": "r1"}},
}
CHILD = RUN | {"parent_run_id": "run-1"}


def load(*records):
    return data("\n".join(map(json.dumps, records)))


def snake_case(record):
    return {to_snake(name): value for name, value in record.items()}


@pytest.mark.parametrize(
    "records",
    [
        [HEAD | {"observations": [CALL], "input": [{"role": "user", "content": "Pay."}]}],
        [{"trace": HEAD | {"observations": [CALL]}, "observations": [CALL | {"output": None}]}],
        [{"observations": [CALL | {"sessionId": "s", "release": "r1"}], "scores": []}],
        [{"data": [CALL], "meta": {"page": 1}}, HEAD],
        [snake_case(HEAD), snake_case(CALL)],
        [[CHILD, ROOT]],
        [ROOT, CHILD],
        [ROOT | {"child_runs": [RUN]}],
        [{"runs": [CHILD, ROOT], "cursors": {"next": None}}, {"runs": [], "cursors": {}}],
        [ROOT, CHILD | {"inputs": {"input": "{'cents': 40}"}}],
    ],
)
def test_each_shape_of_export_gives_the_tool_call_once(records):
    rows = load(*records)

    assert pick(rows, "tool", "args", "result", "status", "ts", "call_id", "prompt_version") == [
        ("pay", {"cents": 40}, {"id": "ch_1"}, "committed", TIME, "s", "r1")
    ]


def test_a_span_that_came_to_the_tracer_by_otlp_keeps_its_id():
    run = RUN | {"id": "00000000-0000-0000-0000-000000000001"}
    run["trace_id"] = "abababab-abab-abab-abab-abababababab"

    assert pick(load(CALL, run), "action_id") == pick(read(tool(1)), "action_id") * 2
    assert pick(load(RUN), "action_id") == [("run-2",)]


ERROR_MESSAGE = {"content": "no funds", "tool_call_id": "c", "status": "error"}


@pytest.mark.parametrize(
    ("record", "status"),
    [
        (CALL | {"output": None}, "committed"),
        (CALL | {"output": None, "level": "ERROR", "statusMessage": "no funds"}, "failed"),
        (CALL | {"output": None, "level": "ERROR", "statusMessage": "ReadTimeout"}, "started"),
        (CALL | {"output": None, "endTime": None}, "started"),
        (CALL | {"level": "WARNING", "statusMessage": "slow"}, "committed"),
        (RUN | {"outputs": None, "error": "ValueError('no funds')"}, "failed"),
        (RUN | {"outputs": None, "error": "TimeoutError()"}, "started"),
        (RUN | {"outputs": None, "error": "GraphInterrupt(())"}, "started"),
        (RUN | {"outputs": {"output": ERROR_MESSAGE}, "status": "success"}, "failed"),
        (RUN | {"outputs": None}, "started"),
        (RUN | {"outputs": None, "status": "pending"}, "started"),
    ],
)
def test_the_outcome_is_read(record, status):
    assert pick(load(record), "status") == [(status,)]


ASKED = {"tool_calls": [{"id": "c", "function": {"name": "pay", "arguments": "{}"}}]}
GENERATION = CALL | {"id": "g", "type": "GENERATION", "model": "m", "output": ASKED}


def test_the_prompts_version_is_better_than_the_traces_and_a_tool_has_its_own():
    trace = HEAD | {"version": "7", "observations": [CALL | {"version": "2"}]}
    names = ("prompt_version", "tool_version", "model")

    assert pick(load(trace), *names) == [("7", "2", None)]
    assert pick(load(trace, GENERATION | {"promptVersion": 3}), *names) == [("3", "2", "m")]


def test_an_observation_is_read_by_the_attributes_of_its_span():
    own = {
        "attributes": {"ai.toolCall.name": "sms"},
        "resourceAttributes": {"amends.tenant_id": "t"},
    }

    rows = load(CALL | {"type": "SPAN", "metadata": own})

    assert pick(rows, "tool", "tenant_id", "args") == [("sms", "t", {"cents": 40})]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (GENERATION, "a model asked for the tool 'pay'"),
        (RUN | {"run_type": "llm", "outputs": {"choices": [ASKED]}}, "a model asked for"),
        (HEAD | {"observations": [ID]}, "observations: "),
        (CALL | {"traceId": None}, "traceId: "),
        (CALL | {"name": None}, "tool: "),
        (RUN | {"id": None}, "id: "),
        (ROOT | {"child_runs": ["run-2"]}, "child_runs: "),
    ],
)
def test_what_cannot_be_loaded_is_rejected_with_its_cause(record, cause):
    assert [problem[: len(cause)] for problem in load(record)] == [cause]


@pytest.mark.parametrize(("name", "record"), [("runs", RUN), ("observations", CALL)])
def test_a_list_past_the_limit_of_a_record_is_read(monkeypatch, name, record):
    monkeypatch.setattr(bounds, "RECORD_CHARS", 2000)

    rows = load({name: [record | {"id": f"n{n}"} for n in range(30)]})

    assert len({row["action_id"] for row in rows}) == 30


KEYS = st.sampled_from(
    [*CALL, *RUN, "observations", "child_runs", "runs", "metadata", "attributes", "extra", "error"]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('{"[a', max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=5,
)


@given(st.sampled_from([CALL, GENERATION, HEAD, RUN]), st.dictionaries(KEYS, JSON, max_size=3))
def test_no_record_costs_its_neighbour(record, junk):
    assert ("last",) in pick(load(record | junk, RUN | {"id": "last"}), "action_id")


@pytest.mark.parametrize(
    ("root", "name", "child"), [(ROOT, "outputs", CHILD), (HEAD, "output", CALL)]
)
def test_a_root_with_tool_calls_is_rejected_only_if_it_comes_alone(root, name, child):
    asked = {"messages": [{"type": "ai", "tool_calls": [{"name": "pay", "id": "c1"}]}]}
    [problem] = load(root | {name: asked})
    assert "a call of the tool 'pay', but only the trace's root was read" in problem
    assert pick(load(root | {name: asked}, child), "status") == [("committed",)]
    assert load(root | {name: {"messages": []}}) == []


@pytest.mark.parametrize("inputs", [{"args": ["4111", 40]}, {"input": 4111}, {"input": ["4111"]}])
def test_a_runs_arguments_without_names_are_redacted_whole(inputs):
    catalog = Catalog.parse('[tools.pay]\nclass = 0\nredact = ["args.card"]')
    assert pick(data(json.dumps(RUN | {"inputs": inputs}), catalog), "args") == [(REDACTED,)]


def test_a_huge_download_is_not_read_from_its_list_without_payloads(monkeypatch):
    monkeypatch.setattr(bounds, "RECORD_CHARS", 2000)
    calls = [CALL | {"id": str(n), "output": {"error": "no" * 600}} for n in (1, 2)]
    bare = [call | {"output": None} for call in calls]
    [problem] = load({"trace": HEAD | {"observations": bare}, "observations": calls})
    assert isinstance(problem, str)
