"""The readers on large and hostile files, each in a process that has little memory."""

import gzip
import json
import subprocess
import sys

import pytest

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.events.parser import normalise
from amends.domain.events.truncation import encode_to_fit
from support.reading import data

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")

CAPPED = """
import json, resource, sys
from amends.formats.files import read_items
from amends.formats.text import TextSource, open_text

resource.setrlimit(resource.RLIMIT_AS, (300 << 20, 300 << 20))
for count, item in enumerate(read_items(TextSource(open_text(sys.stdin.buffer))), 1):
    pass
print(count, item.problem or json.dumps(item.data))
"""


def last_item_under_a_cap(content):
    done = subprocess.run([sys.executable, "-c", CAPPED], input=content, capture_output=True)
    assert done.returncode == 0, done.stderr[-1000:]
    return done.stdout.decode()


def action(result):
    return b'{"action_id": "a", "tool": "t", "result": %s}' % result


def test_a_result_of_millions_of_values_is_shortened_without_being_parsed():
    printed = last_item_under_a_cap(action(b"[" + b"[]," * 5_000_000 + b"0]"))

    assert '"result": {"shortened": true, "bytes": 15000003' in printed


def test_millions_of_values_in_another_field_are_refused():
    printed = last_item_under_a_cap(b'[{"other": [' + b"{}," * 5_000_000 + b"0]}]")

    assert printed == "1 the record has more than 1,000,000 values\n"


def test_a_row_of_millions_of_cells_is_refused():
    assert "1,000,000 values" in last_item_under_a_cap(b"action_id\n" + b"ab," * 8_000_000)


def test_an_export_larger_than_the_memory_is_streamed():
    rows = (action(b'"%s"' % (b"x" * 20_000)) + b",") * 16_000

    printed = last_item_under_a_cap(b'{"actions": [%s {"action_id": "z"}], "total": 1}' % rows)

    assert printed == '16001 {"action_id": "z"}\n'


@pytest.mark.parametrize(
    ("start", "filling"), [(b'{"tool": "t"}\n', b"\0"), (b"[", b" "), (b"action_id\n", b"\n")]
)
def test_a_gzip_bomb_of_gigabytes_is_given_up(start, filling):
    bomb = gzip.compress(start) + gzip.compress(filling * bounds.MB) * 8000

    assert "as a gzip bomb does" in last_item_under_a_cap(bomb)


def test_an_ordinary_large_result_still_fills_the_ref_and_is_then_shortened():
    catalog = Catalog.parse('[tools.t]\nclass = 2\nref = "{result.id}"')
    result = {"rows": [{"n": n, "name": "a, b, c"} for n in range(100_000)], "id": "r1"}

    [row] = data(action(json.dumps(result).encode()))

    stored = json.loads(encode_to_fit(normalise(row, catalog)))
    assert (stored["external_ref"], stored["result"]["shortened"]) == ("r1", True)


@pytest.mark.parametrize(("levels", "is_kept"), [(99, True), (100, False)])
def test_a_result_is_kept_up_to_the_last_level_that_an_event_may_have(levels, is_kept):
    [row] = data(b"[%s]" % action(b"[" * levels + b"]" * levels))

    assert isinstance(row["result"], list) == is_kept


def test_an_overlong_item_of_an_array_does_not_cost_the_next(monkeypatch):
    monkeypatch.setattr(bounds, "RECORD_CHARS", 200)

    problem, row = data(json.dumps([{"x": '"]}' * 100_000}, {"action_id": "a"}]))

    assert ("longer than" in problem, row) == (True, {"action_id": "a"})
