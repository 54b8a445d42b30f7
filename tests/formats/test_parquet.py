import gzip
import io
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pandas as pd
import pyarrow as pa
import pytest

from amends.app.ingest.file_import import import_files, read_id_list
from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.errors import AmendsError
from amends.domain.values import exact_json
from amends.formats.items import UnreadableFile
from amends.formats.parquet import open_parquet
from support.parquet import parquet_file
from support.samples import event

SECONDS = int(datetime(2026, 11, 5, 14, 2, tzinfo=UTC).timestamp())


def rows(file, catalog=None):
    with open_parquet(io.BufferedReader(io.BytesIO(file)), catalog or Catalog(), None) as items:
        return [item.problem or item.data for item in items]


def row(name, column, **options):
    [read] = rows(parquet_file(options, action_id=["a"], **{name: column}))
    return read if isinstance(read, str) else {k: v for k, v in read.items() if k != "action_id"}


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([SECONDS], pa.timestamp("s")), '"2026-11-05T14:02:00"'),
        (pa.array([SECONDS * 1000], pa.timestamp("ms", "Asia/Tokyo")), '"2026-11-05T14:02:00Z"'),
        (pa.array([SECONDS * 10**9 + 1999], pa.timestamp("ns")), '"2026-11-05T14:02:00.000001"'),
        ([date(2026, 11, 5)], '"2026-11-05"'),
        (pa.array([1500], pa.duration("ms")), "1.5"),
        ([Decimal("12345678901234567890.1234567890")], "12345678901234567890.1234567890"),
        (pa.array([84.1], pa.float32()), "84.1"),
        ([7.0], "7"),
        ([float("-inf")], '"-Infinity"'),
        (pa.array([2**64 - 1], pa.uint64()), str(2**64 - 1)),
        ([False], "false"),
        (["01234"], '"01234"'),
        (["{name} is due"], '"{name} is due"'),
        ([b'{"n": 1.10}'], '{"n":1.10}'),
        (pa.array(["[1.10]"], pa.json_()), "[1.10]"),
        (pa.array([b"EUR\0"], pa.binary(4)), '"EUR"'),
        (pa.array([UUID(int=1).bytes], pa.uuid()), f'"{UUID(int=1)}"'),
        (pa.array(["x"]).dictionary_encode(), '"x"'),
        (pa.array([[(1, "a"), (2, None)]], pa.map_(pa.int8(), pa.string())), '{"1":"a","2":null}'),
        ([[{"on": date(2026, 11, 5), "n": [1, None]}]], '[{"on":"2026-11-05","n":[1,null]}]'),
    ],
)
def test_a_value_of_any_type_becomes_json(column, expected):
    assert exact_json.as_text(row("args.x", column)["args"]["x"]) == expected


@pytest.mark.parametrize("column", [[None], [float("nan")], [""], pa.array([None], pa.float64())])
def test_a_gap_is_absent(column):
    assert row("amount", column) == {}


def test_sparks_far_future_does_not_wrap_around():
    never = [datetime(9999, 12, 31, tzinfo=UTC)]

    assert row("window_until", never, flavor="spark") == {"window_until": "9999-12-31T00:00:00"}


@pytest.mark.parametrize(
    ("name", "column", "cause"),
    [
        ("args", [b"\xff"], "args: is not UTF-8 text"),
        ("args", ["{'n': 1}"], "args: starts as JSON and is not valid"),
        ("args", [{"metadata": b"\x01", "value": b"\x0c"}], "it is a VARIANT"),
        ("took", pa.array([b"\0\x01"], pa.binary(2)), "took: is not UTF-8 text"),
        ("external_ref", [2.0**53], "external_ref: is a float too large to be exact"),
        ("ts", pa.array([2**62], pa.timestamp("us")), "ts: cannot be read"),
    ],
)
def test_a_row_that_cannot_be_read_exactly_is_rejected(name, column, cause):
    assert cause in row(name, column)


def test_only_the_oversized_row_is_rejected(monkeypatch):
    monkeypatch.setattr(bounds, "RECORD_CHARS", 1000)

    assert rows(parquet_file(action_id=["a" * 2000, "b"])) == [
        "the row has more than 1,000 bytes",
        {"action_id": "b"},
    ]


def test_a_data_frame_comes_back_as_its_rows():
    records = [
        {"Action ID": 1, "promptVersion": 7, "args": {"slot": "19:00"}},
        {"Action ID": 2, "promptVersion": None, "args": {"cents": 400}},
    ]

    assert rows(pd.DataFrame(records, index=["x", "y"]).to_parquet()) == [
        {"action_id": 1, "promptVersion": 7, "args": {"slot": "19:00"}},
        {"action_id": 2, "args": {"cents": 400}},
    ]


def test_a_column_takes_the_catalogs_spelling():
    catalog = Catalog.parse('[tools.pay]\nclass = 3\nredact = ["args.pin_code"]')
    file = parquet_file(action_id=["a"], tool=["pay"], **{"ARGS.Pin Code": [1]})

    assert rows(file, catalog)[0]["args"] == {"pin_code": 1}


def test_a_null_amount_in_an_id_list_is_not_a_full_refund(tmp_path):
    params = [{"amount": Decimal("1.50")}, {"amount": None}]
    (path := tmp_path / "ids").write_bytes(parquet_file(action_id=["a", "b"], params=params))

    assert [each.params for each in read_id_list(str(path)).rows] == [
        {"amount": 1.5},
        {"amount": None},
    ]


def test_a_table_of_something_else_is_refused_with_its_columns():
    with pytest.raises(UnreadableFile, match=r"no action_id column.*\['city'\]"):
        rows(parquet_file(city=["Oslo"]))


@pytest.mark.parametrize(
    "damage", [lambda file: file[:-20], lambda file: file.replace(b"middle", b"muddle", 1)]
)
def test_a_damaged_file_is_refused_before_its_first_row(tmp_path, damage):
    options = {"row_group_size": 50, "write_page_checksum": True, "compression": "none"}
    file = parquet_file(options, action_id=[*"a" * 99, "middle", "z"])
    (path := tmp_path / "ids").write_bytes(damage(file))

    with pytest.raises(AmendsError, match="starts as Parquet, and is damaged"):
        read_id_list(str(path))


@pytest.mark.parametrize(
    "content", [gzip.compress(parquet_file(action_id=["a"])), b"PAR1 rack\naction_id\na"]
)
def test_parquet_is_recognised_inside_gzip_and_not_in_a_title(tmp_path, content):
    (path := tmp_path / "ids").write_bytes(content)

    assert [each.action_id for each in read_id_list(str(path)).rows] == ["a"]


async def test_the_ledgers_own_view_comes_back_from_clickhouses_parquet(ledger, tmp_path):
    fields = {"args": {"n": 1.5}, "result": "done", "amount": "84.10", "caused_by": ["z"]}
    await ledger.settle(event("a", call_id="c", **fields), event("b", status="failed"))
    view = "SELECT * REPLACE ('copy' AS tenant_id) FROM agent_actions"
    file = await ledger.ledger.database.run_job(
        lambda client: client.raw_query(view, fmt="Parquet")
    )
    (path := tmp_path / "view").write_bytes(file)

    await import_files(ledger.ledger, [str(path)], {})

    originals, copies = [await ledger.actions(tenant_id=[name]) for name in ("default", "copy")]
    for original, copy in zip(originals, copies, strict=True):
        assert {name: copy[name] for name in original} == original | {"tenant_id": "copy"}


def test_the_libraries_are_loaded_only_for_a_file_that_needs_them():
    code = "import sys, amends.app.ingest.file_import; print(*sys.modules)"

    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert {"amends.formats.files"} == {"amends.formats.files", "pyarrow", "dateutil"} & {*loaded}
