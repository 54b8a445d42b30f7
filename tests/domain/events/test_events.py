import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.errors import Unreadable
from amends.domain.events.models import ActionRecorded, encode
from amends.domain.events.parser import (
    ALIASES,
    normalise,
    normalise_logged,
    parse,
    read_event,
    read_tidy_action,
)
from amends.domain.events.rejects import without_secrets
from amends.domain.values import exact_json

CATALOG = Catalog.parse("""
[tools.pay]
class = 3
ref = "{result.id}"
target = "order/{args.lines.0.order}"
amount = "{args.minor}"
amount_unit = "minor"
currency = "{args.currency}"
window = "2h"
pivot = true
redact = ["args.card", "args.lines.note", "subject.line"]

[tools.mail]
class = 4
redact = ["subject"]
""")


def read(**fields):
    return read_event(json.dumps({"action_id": "a", "tool": "t"} | fields).encode(), CATALOG)


def test_another_systems_names_are_read_as_ours():
    raw = b"""{"decision_id": 7, "action": "t", "decided_at": "2026-03-02 12:00", "run_id": "r",
        "policy_version": 1.10, "kind": "Internal", "inputs": {"x": 1}, "status": "PENDING"}"""

    event = read_event(raw, CATALOG)

    assert (event.action_id, event.tool, event.call_id) == ("7", "t", "r")
    assert (event.prompt_version, event.reversibility) == ("1.10", "reversible")
    assert (event.args, event.status, event.model_extra) == ({"x": 1}, "held", {})


def test_a_fields_own_name_beats_an_alias_which_is_then_kept():
    event = read(call_id="ours", session_id="theirs", region="eu")

    assert (event.call_id, event.model_extra) == ("ours", {"session_id": "theirs", "region": "eu"})


def test_a_letter_in_class_is_a_reversibility():
    event = read(**{"class": "X"})

    assert (event.class_, event.reversibility) == (None, "irreversible")


def test_the_status_undone_is_a_commit_with_a_reported_undo():
    event = read(status="undone")

    assert (event.status, event.undo.state) == ("committed", "reversed")


def test_null_and_empty_fields_are_absent_but_an_empty_result_is_a_result():
    event = read(tenant_id=None, status="", call_id="", result="", caused_by=["", "b"])

    assert (event.tenant_id, event.status, event.call_id) == ("default", "committed", None)
    assert (event.result, event.caused_by) == ("", ("b",))


@pytest.mark.parametrize(
    "ts",
    [
        "2026-03-02T12:00:00Z", "2026-03-02 12:00", "2026-03-02T13:00:00+01:00",
        "2026-03-02t12:00:00.000000000z", "2026-03-02 12:00:00 UTC", 1772452800, 1772452800.0,
        "1772452800", 1772452800_000, 1772452800_000_000, "1772452800000000000",
    ],
)  # fmt: skip
def test_every_spelling_of_a_time_is_the_same_moment(ts):
    assert read(ts=ts).ts == datetime(2026, 3, 2, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"tool": None}, "tool: is required"),
        ({"ts": "05/11/2026"}, "ts: '05/11/2026' is ambiguous"),
        ({"ts": "soon"}, "ts: 'soon' is not a time"),
        ({"ts": "0001-01-01T00:00:00Z"}, "ts: .* is not between"),
        ({"ts": "20261105"}, "ts: '20261105' is ambiguous"),
        ({"class": 9}, "class: should be less than or equal to 5"),
        ({"class": True}, "class: should be"),
        ({"status": "maybe"}, "status: should be"),
        ({"amount": "$5"}, "amount: should be a decimal"),
        ({"amount": "1e400"}, "amount: is out of range"),
        ({"action_id": "x" * 513}, "action_id: .* at most 512"),
        ({"action_id": "\ud800"}, "action_id: "),
        ({"inverse": {"params": [1]}}, "inverse: its params"),
        ({"type": "undo.decided"}, "type: 'undo.decided' is not one of"),
        ({"type": "undo.requested", "action_id": None}, "action_id or call_id"),
        ({"amends_version": 2}, "amends_version: 2"),
        ({"result": "x" * bounds.EVENT_BYTES}, "may have at most 1048576"),
        ({"result": json.loads("[" * 100 + "]" * 100)}, "more than 100 levels"),
    ],
)
def test_the_reason_for_a_reject_names_the_field(fields, reason):
    with pytest.raises(Unreadable, match=reason):
        read(**fields)


@pytest.mark.parametrize(
    "value", ["84.10", "1e400", "-0.0", str(2**70), "9" * 5000, r'"\ud800"', r'{"\udfff":"\u0000"}']
)
def test_odd_values_in_a_result_come_back_as_they_were_sent(value):
    event = read_event(f'{{"action_id":"a","tool":"t","result":{value}}}'.encode(), CATALOG)

    assert exact_json.as_text(event.result) == value


def test_the_catalog_fills_what_an_event_lacks():
    args = {"minor": 8410, "currency": "usd", "lines": [{"order": 5}]}

    event = read(tool="pay", args=args, result={"id": "p1"})

    assert (event.class_, event.external_ref, event.target) == (3, "p1", "order/5")
    assert (str(event.amount), event.currency) == ("84.10", "USD")
    assert (event.pivot, event.window_seconds) == (True, 7200)


@pytest.mark.parametrize(("currency", "amount"), [("JPY", "8410"), ("kwd", "8.410")])
def test_minor_units_follow_the_currency(currency, amount):
    assert read(tool="pay", args={"minor": 8410, "currency": currency}).amount == Decimal(amount)


def test_what_an_event_says_is_kept_but_the_higher_class_wins():
    assert read(tool="pay", external_ref="mine", result={"id": "p1"}).external_ref == "mine"
    assert [read(tool="pay", **{"class": n}).class_ for n in (1, 5)] == [3, 5]


@pytest.mark.parametrize("found", [None, {}, "x" * 600, "\ud800"])
def test_a_template_that_finds_no_usable_value_fills_nothing(found):
    event = read(tool="pay", args={"minor": found}, result={"id": found})

    assert (event.external_ref, event.amount, event.target) == (None, None, None)


def test_an_update_gets_no_constant_and_no_amount_in_a_currency_it_cannot_know():
    catalog = Catalog.parse("""
        [tools.fixed]
        class = 3
        currency = "JPY"
        amount = "{result.minor}"
        amount_unit = "minor"
        [tools.varies]
        class = 3
        currency = "{args.currency}"
        amount = "{result.minor}"
        amount_unit = "minor"
    """)
    update = {"type": "action.updated", "action_id": "a", "result": {"minor": 5000}}

    fixed, varies = (normalise(update | {"tool": tool}, catalog) for tool in ("fixed", "varies"))

    assert (fixed.currency, fixed.amount, varies.amount) == (None, 5000, None)


def test_an_integer_of_thousands_of_digits_changes_no_other_field():
    raw = b'{"amends_version": 1, "action_id": 7, "tool": "t", "class": 2, "result": %s}' % (
        b"9" * 5000
    )

    assert read_event(raw, CATALOG).class_ == 2


def test_a_redacted_subject_is_nobody_and_is_not_kept_under_another_name():
    for fields in (
        {"tool": "mail", "subject": "Results 4242"},
        {"tool": "mail", "subject": "Results\n4242"},
        {"tool": "pay", "subject": {"line": "4242"}},
        {"tool": "pay", "subject": "card-4242", "args": {"card": "card-4242"}},
    ):
        event = read(**fields)
        assert (event.subject, b"4242" in encode(event)) == (None, False), fields
    with pytest.raises(Unreadable, match="tool: is required"):
        read(type="action.updated", tool=None, subject="4242")


def test_redaction_reaches_into_lists_and_into_json_inside_text():
    args = {"card": "4242", "lines": [{"note": "4242"}, {"note": "4242"}], "minor": 1}

    assert b"4242" not in encode(read(tool="pay", inputs=args))
    assert b"4242" not in encode(read(tool="pay", **{"args.card": "4242", "args.card.cvv": "4242"}))
    assert b"4242" not in encode(read(tool="pay", args=json.dumps(args)[:-3]))


@pytest.mark.parametrize(
    "raw",
    [
        b'{"tool": "pay", "ts": "soon", "inputs": {"card": "4242"}}',
        b'{"tool": "pay", "args": {"card": "4242',
        b'[{"tool": "pay", "args": {"card": "4242"}}]',
        b'{"tool": "pay", "args": {"x": 1}, "inputs": {"card": "4242"}}',
    ],
)
def test_a_reject_keeps_no_redacted_value_where_its_tool_can_be_told(raw):
    kept = without_secrets(raw, CATALOG)

    assert b"pay" in kept
    assert b"4242" not in kept


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)
NAMES = st.sampled_from([*ActionRecorded.model_fields, *ALIASES, "class", "undo_state", "mine"])


@given(st.binary(max_size=200))
def test_any_bytes_are_an_event_or_unreadable(raw):
    with pytest.raises(Unreadable):
        read_event(raw, CATALOG)


@given(st.sampled_from(["t", "pay"]), st.dictionaries(NAMES, JSON, max_size=3))
def test_what_was_accepted_reads_the_same_after_it_is_written(tool, fields):
    try:
        event = read(**{"tool": tool} | fields)
    except Unreadable:
        return

    assert read_event(encode(event), CATALOG).model_dump() == event.model_dump()


NUMBERS = st.from_regex(
    r"-?(0|[1-9][0-9]{0,19})(\.[0-9]{1,18})?([eE][-+]?[0-9]{1,3})?", fullmatch=True
)
SHORT_NUMBERS = st.from_regex(r"-?(0|[1-9][0-9]{0,6})\.0{0,5}[0-9]{1,5}", fullmatch=True)
WORDS = [
    "NaN",
    "-Infinity",
    '""',
    "null",
    "true",
    '"held"',
    '"reversed"',
    '"OK"',
    '"R"',
    '["a", "", 1]',
    '"2026-03-02"',
]
VALUES = NUMBERS | SHORT_NUMBERS | st.sampled_from(WORDS) | JSON.map(json.dumps)


@settings(max_examples=1500)
@given(
    st.lists(st.tuples(NAMES | st.just("result"), VALUES), max_size=2),
    SHORT_NUMBERS | NUMBERS,
    st.sampled_from(["", " ", "\n"]),
)
def test_the_fast_path_gives_what_the_plain_one_gives(members, number, space):
    members = [("action_id", '"a"'), ("tool", '"pay"'), ("args", f'{{"minor":{number}}}'), *members]
    text = "{" + ",".join(f'"{name}":{space}{value}{space}' for name, value in members) + "}"

    def written(read):
        try:
            return exact_json.loads(encode(read()).decode())
        except Unreadable as error:
            return str(error)

    fast, plain = (
        written(lambda: read_event(text.encode(), CATALOG)),
        written(lambda: normalise_logged(parse(text), CATALOG)),
    )
    assert exact_json.as_text(fast, sort_keys=True) == exact_json.as_text(plain, sort_keys=True)


def test_an_ordinary_action_takes_the_fast_path():
    raw = b'{"action_id": "a", "tool": "t", "ts": "2026-03-02 12:00:00.10", "result": [0.31, 60.0]}'

    assert read_tidy_action(raw).result == [0.31, 60]


def test_a_rejected_row_of_csv_is_withheld_only_if_its_tool_redacts():
    assert [without_secrets(row, CATALOG) for row in (b"a,pay,4242", b"a,t,1")] == [
        b"[redacted]",
        b"a,t,1",
    ]
