import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amends.domain import bounds
from amends.formats.items import UnreadableFile
from support.reading import data, items

ROWS = [
    {
        "action_id": "01",
        "tool": "pay",
        "tenant_id": "Bäckerei",
        "amount": "7.5",
        "args": {"n": "a, b"},
    },
    {"action_id": "02", "tool": "sms"},
]
LINES = "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)
CSV = 'action_id,tool,tenant_id,amount,args\n01,pay,Bäckerei,7.5,"{""n"": ""a, b""}"\n02,sms,,,\n'
SEMICOLONS = (
    "Export\n\nAction ID; Tool;Tenant-ID;Amount;args.n\n01;pay;Bäckerei;7,5;a, b\n02;sms;;;\n;;;;\n"
)


@pytest.mark.parametrize(
    "text", [LINES, json.dumps(ROWS), json.dumps(ROWS, indent=2), CSV, SEMICOLONS]
)
@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("cp1252"),
        lambda text: gzip.compress(text.encode()),
        lambda text: b"".join(gzip.compress(part.encode()) + b"\0" for part in text.partition("1")),
    ],
    ids=["plain", "excel", "utf-16", "no-bom", "windows", "gzip", "joined-gzip"],
)
def test_a_file_reads_the_same_however_it_was_saved(text, save):
    assert data(save(text)) == ROWS


def test_pretty_printed_objects_are_read_one_after_the_other():
    assert data("\n".join(json.dumps(row, indent=1) for row in ROWS)) == ROWS


@pytest.mark.parametrize("broken", ['{"action_id": "x",', 'ool": "cut"}', "[1, 2"])
def test_a_broken_first_line_does_not_cost_the_others(broken):
    first, *rest = items(f"{broken}\n{LINES}")

    assert (first.place, first.text, first.problem[:8]) == ("line 1", broken, "not JSON")
    assert [item.data for item in rest] == ROWS


def test_an_array_larger_than_the_buffer_is_read_whole():
    rows = [{"action_id": n, "note": '"],{\\' * 50} for n in range(5000)]

    assert data(json.dumps(rows)) == rows


def test_an_array_that_was_cut_short_says_so():
    assert data(json.dumps(ROWS)[:-1]) == [
        *ROWS,
        "the array is not closed, so the file was cut short",
    ]


def test_an_overlong_line_is_refused_and_the_next_is_read(monkeypatch):
    monkeypatch.setattr(bounds, "RECORD_CHARS", 200)

    first, *rest = data(json.dumps({"x": "y" * 1000}) + "\n" + LINES)

    assert ("longer than" in first, rest) == (True, ROWS)


def test_a_result_that_is_too_deep_is_replaced_by_its_size_and_hash():
    [row] = data('{"action_id": "a", "result": %s, "args": [[1]]}' % ("[" * 3000 + "]" * 3000))

    assert (row["result"]["shortened"], row["result"]["bytes"], row["args"]) == (True, 6000, [[1]])


def test_an_amount_that_could_be_read_two_ways_is_not_guessed():
    assert data("action_id;amount\na;1,234") == [
        "amount: '1,234' is ambiguous: write it as 1234, or as 1.2340"
    ]


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        (
            "args",
            "{\u201cn\u201d: 1}",
            "args: starts as JSON and is not valid: it has curly quotes",
        ),
        ("result", '{"n":\xa01}', "it has a no-break space"),
        ("args.lines", "[{'n': 1}]", "it has single quotes"),
        ("caused_by", '["a", "b', "caused_by: starts as JSON"),
        ("external_ref", "1.23E+17", "external_ref: a spreadsheet has rounded it"),
        ("args.order", "1,23457E+11", "args.order: a spreadsheet has rounded it"),
        ("ts", "1.77E+09", "ts: a spreadsheet has rounded it"),
        ("timestamp", "46083,5", "timestamp: is a spreadsheet's day number"),
        ("amount", "1.234", "is ambiguous"),
        ("args.cents", "1,234", "is ambiguous"),
    ],
)
def test_a_cell_that_was_spoilt_is_rejected_with_the_cause(column, cell, cause):
    [item] = items(f"action_id;{column}\na;{cell}")

    assert cause in item.problem


@pytest.mark.parametrize(
    ("column", "cell", "read"),
    [
        ("amount", "1.234,50", {"amount": "1234.50"}),
        ("amount", "1,234.50", {"amount": "1234.50"}),
        ("amount", "0,125", {"amount": "0.125"}),
        ("amount", "1.2845E+03", {"amount": "1.2845E+03"}),
        ("args.tip", "2,5", {"args": {"tip": 2.5}}),
        ("result", "[WARN] slow", {"result": "[WARN] slow"}),
        ("region", '{"n": 1}', {"region": {"n": 1}}),
    ],
)
def test_a_cell_with_one_meaning_is_read_so(column, cell, read):
    assert data(f"action_id;{column}\na;{cell}") == [{"action_id": "a"} | read]


def test_a_column_adds_to_a_cell_of_json_in_any_order_but_may_not_contradict_it():
    assert data('action_id;args.n;args\na;1;{"m": 2}\nb;1;{"n": 2}') == [
        {"action_id": "a", "args": {"n": 1, "m": 2}},
        "args.n: another column of the row says otherwise",
    ]


def test_excels_sep_line_names_the_separator():
    assert data("sep=^\r\naction_id^note\r\na^x,y;z") == [{"action_id": "a", "note": "x,y;z"}]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("name", ["actions", "data"])
def test_rows_inside_a_wrapper_are_read(name, indent):
    assert data(json.dumps({"page": 1, name: ROWS, "total": 2}, indent=indent)) == ROWS


def test_a_row_with_a_list_called_data_is_not_a_wrapper():
    row = {"data": ROWS, "action_id": "own"}

    assert data(json.dumps(row)) == [row]


def test_a_broken_row_inside_a_wrapper_does_not_cost_the_others():
    broken, *rest = items(json.dumps({"data": [{"n": 1}, *ROWS]}).replace("1}", "oops}"))

    assert (broken.place, broken.problem[:8]) == ("line 1, data 1", "not JSON")
    assert [item.data for item in rest] == ROWS


def test_a_row_with_a_stray_comma_is_not_read_into_the_wrong_columns():
    assert data("action_id,amount,currency\na,7,5,EUR") == [
        "the row has 4 cells, and the header has 3"
    ]


def test_a_stray_quote_costs_only_its_own_row():
    found = items('action_id,note\na,"rush\nb,plain\nc,"two\nlines"\nd,"open\ne,last\n')

    assert [(item.place, item.text if item.problem else item.data["note"]) for item in found] == [
        ("line 2", 'a,"rush\n'), ("line 3", "plain"), ("line 4", "two\nlines"),
        ("line 6", 'd,"open\n'), ("line 7", "last"),
    ]  # fmt: skip


def test_a_databases_export_is_read_with_its_nulls_arrays_and_nested_columns():
    header = "action_id,amount,caused_by,observed_by,target,args.card.number\n"

    assert data(header + 'a,\\N,"{x,""y z""}",{},NULL,42') == [
        {
            "action_id": "a",
            "caused_by": ["x", "y z"],
            "observed_by": [],
            "args": {"card": {"number": 42}},
        }
    ]


def test_a_row_with_a_role_is_not_taken_for_a_message():
    row = {"action_id": "a", "tool": "pay", "role": "assistant", "content": "x"}
    others = [{"id": 1, "role": "admin"}, {"tool": "pay", "role": "assistant", "content": "x"}]

    first, *problems = data("\n".join(map(json.dumps, [row, *others])))

    assert (first, [problem[:14] for problem in problems]) == (row, ["unknown format"] * 2)


def test_a_file_in_no_known_format_is_refused_whole():
    with pytest.raises(UnreadableFile, match="action_id column"):
        items("name,age\nana,3\n")


@given(st.text('{}[]",:\\ \n\r\x00a1', max_size=40), st.sampled_from(["", "[", "action_id,args\n"]))
def test_no_text_crashes_a_reader(text, start):
    try:
        found = items(start + text)
    except UnreadableFile:
        return

    assert all(isinstance(item.raw(), bytes) for item in found)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "name", ["é", "€5", "ÅÄÖ", "„Fuß“", "«\xa0café\xa0»", "x" + "é" * 70_000], ids=len
)
@pytest.mark.parametrize("rows_before", [0, 2000])
def test_a_few_accents_are_read_however_late_they_come(encoding, name, rows_before):
    text = "action_id\n" + ("a" * 100 + "\n") * rows_before + name

    assert data(text.encode(encoding))[-1] == {"action_id": name}


@pytest.mark.parametrize(
    ("start", "row", "end"),
    [
        (b"action_id\n", b"%b\n", b""),
        (b"", b'{"action_id": "%b"}\n', b""),
        (b"[", b'{"action_id": "%b"},', b"]"),
        (b'{"actions": [\n', b'{"action_id": "%b"},\n', b"]}"),
    ],
)
@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (b"\xc3\xa9", b"\xe9"),
        (b"\xe9", b"\xc3\xa9"),
        (b"\xe9", "日本".encode()),
        (b"\xe9", b"\x81"),
    ],
)
def test_a_record_in_another_encoding_is_rejected_and_costs_no_other(start, row, end, good, bad):
    first, problem, last = data(start + row % good + b"\n" + row % bad + row % good + end)

    assert first == last == {"action_id": "é"}
    assert "another encoding" in problem


def test_a_line_that_mixes_encodings_is_not_garbled():
    [problem] = data(b"action_id,note\nCaf\xc3\xa9,\xe9")

    assert "another encoding" in problem


def test_broken_utf_16_is_rejected_and_costs_no_other_record():
    problem, row = data("action_id\na\ud800b\nc".encode("utf-16", "surrogatepass"))

    assert ("another encoding" in problem, row) == (True, {"action_id": "c"})


def test_a_header_that_cannot_be_decoded_refuses_the_file():
    with pytest.raises(UnreadableFile, match="another encoding"):
        items(b"action_id,n\x81te\na,b")


def test_a_line_that_stops_after_a_colon_does_not_take_the_next():
    assert data('{"action_id": "b", "tool":\n' + json.dumps(ROWS[1]))[1:] == ROWS[1:]


@pytest.mark.parametrize("broken", ['{"tool": "5" disk"},', '{"tool":', '{"args": {"n": 1},'])
@pytest.mark.parametrize("start", ["[\n", '{"actions": [\n'])
def test_a_broken_line_of_an_array_costs_only_itself(start, broken):
    first, last = map(json.dumps, ROWS)
    end = "]" if start == "[\n" else "]}"

    before, problem, after = data(f"{start}{first},\n{broken}\n{last}\n{end}")

    assert ([before, after], problem[:8]) == (ROWS, "not JSON")


def test_an_array_of_lines_without_commas_is_read():
    assert data(f"[\n{LINES}\n]") == ROWS


def test_a_wrapper_fills_what_its_rows_lack():
    rows = data(json.dumps({"tenant_id": "acme", "actions": ROWS, "run_id": "r"}))

    assert [(row["tenant_id"], row["call_id"]) for row in rows] == [
        ("Bäckerei", "r"),
        ("acme", "r"),
    ]


def test_a_tenant_that_comes_too_late_to_be_applied_is_reported():
    text = json.dumps({"data": [{"n": 1}, *ROWS], "tenant_id": "acme"}).replace("1}", "oops}")

    assert data(text)[-1] == "tenant_id: was not applied, since data came first"


def test_a_pretty_array_may_follow_one_on_a_single_line():
    assert data(json.dumps(ROWS[:1]) + "\n" + json.dumps(ROWS[1:], indent=1)) == ROWS


def test_a_wrapper_that_is_cut_short_after_an_item_keeps_its_rows_and_their_tenant():
    *rows, end = data('{"tenant_id": "t", "actions": [\n' + ",\n".join([json.dumps(ROWS[1])] * 3))

    assert (rows, "cut short" in end) == ([ROWS[1] | {"tenant_id": "t"}] * 3, True)


def test_a_row_that_only_mentions_action_id_is_no_header():
    rows = data("action_id,tool,args.sort\nb,book,x\n,book,action_id\nc,book,y\n")

    assert [row["args"]["sort"] for row in rows] == ["x", "action_id", "y"]


def test_three_decimals_between_pipes_are_no_thousands():
    assert data("action_id|tool|amount\na|pay|12.500\n")[0]["amount"] == "12.500"
