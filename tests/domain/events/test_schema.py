import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from amends.domain.catalog.model import Catalog
from amends.domain.errors import Unreadable
from amends.domain.events.models import encode
from amends.domain.events.parser import normalise
from amends.domain.events.schema import event_schema

PUBLISHED = json.loads((Path(__file__).parents[3] / "docs/events.schema.json").read_text())
VALIDATOR = Draft202012Validator(PUBLISHED)
ACTION = {"action_id": "a", "tool": "t"}
GOOD = [
    {"action_id": 7, "type": "action.proposed", "tenant_id": None, "status": None, "mine": [1]},
    {"ts": "2026-03-02T12:00:00.123456789+01:00", "window_until": "2026-03-02 12:00"},
    {"ts": 1772452800.5, "window_until": "1772452800000"},
    {"amount": "-84.10", "currency": "eur", "class": 3, "reversibility": "delayed"},
    {"amount": 84.1, "pivot": True, "args": "", "result": [None], "amends_version": 1},
    {"caused_by": "b", "observed_by": ["ana", 2], "inverse": {"op": "x", "params": {}}},
    {"kind": "internal", "timestamp": 1772452800, "run_id": 7, "inputs": [1]},
    {"undo": {"state": "reversed", "by": "ana"}},
    {"type": "action.updated", "tool": None, "status": "failed"},
    {"type": "undo.requested", "action_id": None, "call_id": "c"},
    {"type": "undo.reported", "outcome": "failed"},
]
BAD = [
    {"tool": None}, {"action_id": ""}, {"action_id": "x" * 513}, {"call_id": {}},
    {"ts": "05/11/2026"}, {"ts": "20261105"}, {"ts": -1}, {"ts": True},
    {"amount": "1,50"}, {"amount": 1e21}, {"class": 6}, {"class": 1.5}, {"status": "maybe"},
    {"pivot": "perhaps"}, {"caused_by": [[]]}, {"inverse": {"params": [1]}}, {"undo": "yes"},
    {"kind": "tool_call"}, {"timestamp": "x"}, {"window_seconds": "x"}, {"session_id": {}},
    {"amends_version": 2}, {"specversion": "1.0"}, {"type": "undo.decided"},
    {"type": "undo.requested", "action_id": None}, {"type": "undo.reported"},
    {"type": "undo.reported", "outcome": "kept"}, {"type": "action.updated", "status": 1},
]  # fmt: skip


def test_the_published_schema_is_valid_and_is_what_make_schema_writes():
    Draft202012Validator.check_schema(PUBLISHED)

    assert event_schema() == PUBLISHED


@pytest.mark.parametrize("fields", GOOD)
def test_a_good_event_meets_the_schema_as_it_is_sent_and_as_the_log_stores_it(fields):
    event = normalise(ACTION | fields, Catalog())

    VALIDATOR.validate(ACTION | fields)
    VALIDATOR.validate(json.loads(encode(event)))


@pytest.mark.parametrize("fields", BAD)
def test_a_bad_event_fails_both_the_schema_and_the_ledger(fields):
    assert not VALIDATOR.is_valid(ACTION | fields)
    with pytest.raises(Unreadable):
        normalise(ACTION | fields, Catalog())
