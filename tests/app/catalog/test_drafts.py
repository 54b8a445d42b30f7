import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amends.app.catalog import drafts
from amends.app.catalog.guesses import guess_class, guess_keys
from amends.domain.catalog.findings import Usage
from amends.domain.catalog.model import Catalog

KEYS = st.text(max_size=6) | st.sampled_from(["id", "card", "cents", "currency", "token_id", "a.b"])
JSON = st.recursive(
    st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


def confirmed(text):
    return Catalog.parse(re.sub(r"^# ", "", text, flags=re.MULTILINE))


@pytest.mark.parametrize(
    ("name", "class_"),
    [
        ("getRefundStatus", 0),
        ("mcp__crm__list_orders", 0),
        ("get_or_create_user", 2),
        ("check_in", 2),
        ("add_note", 1),
        ("send_refund", 3),
        ("sendSMS", 4),
        ("sign_lease", 5),
        ("frobnicate", 2),
    ],
)
def test_a_name_suggests_a_class_and_doubt_suggests_a_write(name, class_):
    assert guess_class(name, Usage())[0] == class_


def test_the_class_that_events_state_beats_the_name():
    assert guess_class("get_money", Usage(class_=3))[0] == 3


def test_keys_are_suggested_from_names_that_a_template_can_reach():
    sample = {
        "args": {
            "customer_id": "c1",
            "amountCents": 500,
            "currency": "usd",
            "payers": [{"ssn": "1", "total": 2}],
            "card": {"id": "x"},
            "ana@example.com": {"password": "x"},
        },
        "result": {"customer_id": "c1", "trace_id": "t", "charge_id": "ch"},
    }

    assert guess_keys("charge", 3, [sample]) == {
        "ref": "{result.charge_id}",
        "amount": "{args.amountCents}",
        "amount_unit": "minor",
        "currency": "{args.currency}",
        "redact": ["args.card", "args.payers.ssn"],
    }


@given(st.text(min_size=1) | st.just('x"]\nclass = 0\n[tools.y'), JSON, JSON)
def test_any_draft_has_no_effect_until_confirmed_and_is_then_one_valid_entry(name, args, result):
    entry = drafts.draft_entry(name, Usage(1, 3), [{"args": args, "result": result}])
    text = drafts.PREFACE + drafts.as_comments(entry)

    assert Catalog.parse(text).tools == {}
    assert {name: tool.class_ for name, tool in confirmed(text).tools.items()} == {name: 3}
    assert drafts.tools_drafted_in(text, [name, f"{name}x"]) == {name}
    assert text.replace("\n", "").isprintable()


def test_the_starter_is_a_valid_catalog_once_uncommented():
    assert len(confirmed(drafts.PREFACE + drafts.STARTER).tools) == 2
