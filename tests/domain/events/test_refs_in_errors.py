"""An error that comes with the ref of something that was made is not `failed`."""

import io
import json

import pytest

from amends.domain.catalog.model import Catalog
from amends.domain.events.parser import normalise
from amends.formats.files import read_items
from amends.formats.text import TextSource, open_text

TOML = '[tools.book]\nclass = 2\nref = "{result.booking}"'
CASES = pytest.mark.parametrize(
    ("result", "status"),
    [({"booking": "B1", "error": "no receipt"}, "started"), ({"error": "full"}, "failed")],
)


def status_in(record):
    raw = io.BufferedReader(io.BytesIO(json.dumps(record).encode()))
    [item] = read_items(TextSource(open_text(raw)), Catalog.parse(TOML))
    return item.data["status"]


@CASES
@pytest.mark.parametrize("stated", [{}, {"status": "error"}])
def test_in_an_event(result, status, stated):
    event = {"action_id": "a", "tool": "book", "result": result, **stated}

    assert normalise(event, Catalog.parse(TOML)).status == status


@CASES
def test_in_a_conversation(result, status):
    messages = [
        {"role": "assistant", "tool_calls": [{"id": "x", "name": "book", "args": {}}]},
        {"role": "tool", "tool_call_id": "x", "content": json.dumps(result)},
    ]

    assert status_in({"messages": messages}) == status


@CASES
def test_in_a_span(result, status):
    values = {"gen_ai.tool.name": "book", "gen_ai.tool.call.result": json.dumps(result)}
    attributes = [{"key": key, "value": {"stringValue": text}} for key, text in values.items()]
    span = {"traceId": "1" * 32, "spanId": "2" * 16, "attributes": attributes}

    assert status_in({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}) == status


def test_an_errors_own_text_is_no_ref():
    catalog = Catalog.parse('[tools.book]\nclass = 2\nref = "{result}"')
    event = {"action_id": "a", "tool": "book", "result": "Error: full"}

    assert normalise(event, catalog).status == "failed"
    assert normalise(event | {"external_ref": "B1"}, catalog).status == "started"
