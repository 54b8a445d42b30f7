"""No bytes crash a reader, and what was accepted comes back the same."""

import gzip
import io
import json
from contextlib import suppress
from unittest.mock import patch

from hypothesis import example, given, settings
from hypothesis import strategies as st

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.errors import Unreadable
from amends.domain.events.parser import normalise, read_event
from amends.domain.events.rejects import without_secrets
from amends.domain.events.truncation import encode_to_fit
from amends.domain.values.json_size import JsonSize
from amends.formats.gzip_streams import READ_ERRORS
from amends.formats.items import UnreadableFile
from amends.formats.json.records import json_records
from amends.formats.text import TextSource
from amends.text.spreadsheets import actions_as_csv
from support.reading import data, items

CATALOG = Catalog.parse('[tools.pay]\nclass = 3\nredact = ["args.card"]')
PIECES = [*"[]{}\",'\\ \n\r\t=+-1a\x85\u202e", "NULL", "1.2E+17", "é"]
TEXT = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)


def json_of(leaves, keys):
    return st.recursive(
        st.none() | st.booleans() | st.integers() | leaves,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=4),
        max_leaves=8,
    )


JSON = json_of(TEXT, TEXT)
ROWS = st.lists(st.fixed_dictionaries({"action_id": TEXT, "args": JSON}), min_size=1, max_size=3)
SEEDS = [
    b'{"action_id": "a", "tool": "pay", "args": {"card": 1.50}}\n{"action": "t", "effect_id": 1}',
    b'Action ID;tool;amount;args.card;caused_by\na;pay;1,5;"{""n"": 1}";{x,y}\n',
    b'{"data": [{"id": 1, "input": [{"type": "function_call", "name": "pay"}]}]}',
    b'[{"specversion": "1", "type": "action.updated", "data": "{\\"action_id\\": 1}"}]',
]
WORDS = st.sampled_from(
    [
        "messages", "input", "output", "choices", "message", "model", "role", "content", "type",
        "tool_calls", "function", "function_call", "tool_use", "tool_result", "mcp_call", "tool",
        "id", "name", "data", "data_base64", "specversion", "action.recorded", "batches", "pay",
        "parts", "contents", "candidates", "items", "call", "artifact", "response", "request",
        "kind", "part_kind", "state", "toolUse", "toolResult", "functionResponse", "tool-call",
        "transcript_with_tool_calls", "time_sec", "hosted_tool_call", "providerData", "timestamp",
    ]
)  # fmt: skip


def import_all(raw):
    """Do with each item what `import` does, and check that the log gives each event back."""
    found = []
    with suppress(UnreadableFile, *READ_ERRORS):
        found = items(raw)
    for item in found:
        without_secrets(item.raw(), CATALOG)
        try:
            event = normalise(None if item.problem else item.data, CATALOG)
        except Unreadable:
            continue
        assert read_event(encode_to_fit(event), CATALOG).model_dump() == event.model_dump()


@settings(max_examples=400)
@given(
    st.sampled_from([*SEEDS, gzip.compress(SEEDS[0], mtime=0)]),
    st.integers(0, 80),
    st.integers(0, 8),
    st.binary(max_size=4) | TEXT.map(str.encode),
)
@example(SEEDS[1], 3, 0, b"\r")
def test_no_damage_to_a_file_crashes_a_reader(seed, at, lost, put):
    import_all(seed[:at] + put + seed[at + lost :])


@settings(max_examples=300)
@given(st.dictionaries(WORDS, json_of(WORDS, WORDS), max_size=4))
def test_no_json_in_the_words_of_a_trace_crashes_a_reader(value):
    import_all(json.dumps(value))
    import_all(json.dumps({"messages": [{"role": "tool"} | value]}))


@given(ROWS, st.integers(40, 90))
def test_rows_come_back_the_same_in_any_layout_wherever_the_pieces_end(rows, size):
    layouts = [json.dumps(rows), json.dumps(rows, indent=1, ensure_ascii=False)]
    layouts += ["\ufeff" + "\r\n".join(map(json.dumps, rows))]
    layouts += ["\r\n".join(json.dumps(row, indent=1).replace("\n", "\r\n") for row in rows)]

    with patch.object(bounds, "PIECE_CHARS", size):
        for text in layouts:
            assert [item.data for item in json_records(TextSource(io.StringIO(text)))] == rows


@given(JSON)
def test_json_size_finds_a_values_end_even_one_character_at_a_time(value):
    text, gauge = json.dumps([value]), JsonSize()

    for character in text + "]":
        gauge.follow(character)

    assert (gauge.closed, gauge.length) == (True, len(text))


@settings(max_examples=300)
@given(TEXT.filter(bool), JSON.filter(lambda value: value is not None), TEXT)
def test_actions_printed_as_csv_are_read_back_as_they_were(text, value, note):
    row = {"action_id": text, "result": value, "caused_by": [text], "note": note}

    assert data(actions_as_csv([row])) == [row]
