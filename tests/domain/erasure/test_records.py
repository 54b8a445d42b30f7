"""Placeholders, the entries of the erasures topic, and whose a reject is."""

import hashlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.actions.reports import report_of
from amends.domain.catalog.model import Catalog
from amends.domain.erasure import placeholders
from amends.domain.erasure.entries import Erasure, encode_erasure, read_erasure
from amends.domain.erasure.erased import Erased
from amends.domain.erasure.mentions import mentions, subject_pattern
from amends.domain.erasure.pseudonyms import erased_args
from amends.domain.erasure.restatements import erased
from amends.domain.errors import TooNew
from amends.domain.events.models import encode
from amends.domain.events.parser import normalise
from amends.domain.offsets import HOLDS, Span, Topic
from amends.domain.values import exact_json
from support.samples import event

_OF_ENTRIES = ("detail", "params", "request", "note", "selection", "subject")
NAMES = st.sampled_from(["type", "action_id", "args", "raw", *_OF_ENTRIES, placeholders.ERASED])
VALUES = st.recursive(
    st.none()
    | st.integers(0, 9)
    | st.sampled_from(["", "é", '{"amount":1.50}', '{"to":1,"amount":2}']),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)
TOPICS = st.sampled_from([Topic.ACTIONS, Topic.DECISIONS, Topic.REJECTS])


@given(TOPICS, st.dictionaries(NAMES, VALUES, max_size=4))
def test_a_record_has_one_hash_whether_it_is_whole_decrypted_or_erased(topic, members):
    record = json.dumps(members).encode()
    parts = placeholders.split(topic, record)
    joined = placeholders.join(topic, *parts) if parts.personal else record

    assert json.loads(joined) == members
    assert {placeholders.placeholder(topic, r) for r in (joined, parts.placeholder)} == {parts[0]}


def test_the_placeholder_of_a_record_never_changes_because_checkpoints_hash_it():
    record = b'{"action_id": "a", "args": {"name": "Ann"}, "amount": 1.50, "mine": 1}'
    personal = b'{"args":{"name": "Ann"},"mine":1}'

    assert placeholders.placeholder(Topic.ACTIONS, record) == (
        b'{"action_id":"a","amount":1.50,"amends_erased":"%b"}'
        % hashlib.sha256(personal).hexdigest().encode()
    )


def test_a_sender_cannot_make_an_event_pass_for_a_placeholder():
    forged = normalise({"action_id": "a", "tool": "t", "amends_erased": "0" * 64}, Catalog())

    assert not placeholders.is_placeholder(Topic.ACTIONS, encode(forged))


SPANS = st.tuples(st.integers(0, 30), st.integers(1, 6)).map(lambda s: Span(HOLDS, s[0], sum(s)))


@given(st.lists(SPANS, max_size=6), SPANS)
def test_erased_spans_add_up_like_sets(spans, asked):
    listed, offsets = Erased(), {n for span in spans for n in range(span.start, span.end)}
    for span in spans:
        listed.add(Erasure(records=[span]))
    wanted = set(range(asked.start, asked.end))

    assert (listed.records.offsets_in(asked), listed.records.has(asked)) == (
        offsets & wanted,
        wanted <= offsets,
    )


def test_a_large_erasure_is_split_into_records_that_kafka_takes():
    sent = normalise(event("a" * 200, amount="1.50", target=["x"], window_seconds=5), Catalog())
    reports = [erased(report_of(sent, 1000, 2, n)) for n in range(3000)]

    parts = list(encode_erasure(Erasure(reports=reports, calls=["c"])))

    assert max(map(len, parts)) <= bounds.EVENT_BYTES // 2 < sum(map(len, parts))
    assert [report for raw in parts for report in read_erasure(raw).reports] == reports


def test_an_erasure_from_a_newer_amends_is_never_skipped():
    with pytest.raises(TooNew):
        read_erasure(b'{"amends_version":2,"type":"erasure"}')


def test_erased_args_are_equal_exactly_if_the_args_were():
    spellings = ['{"a":1.50,"b":[0]}', '{"b":[0.0],"a":15e-1}', '{"a":15,"b":[0]}', '{"a":"1.5"}']
    one, same, *others = (erased_args(exact_json.loads(text)) for text in spellings)

    assert (same, erased_args(json.loads(one)), len({one, *others})) == (one, one, 3)


@pytest.mark.parametrize(
    ("subject", "raw", "is_theirs"),
    [
        ("17", b'{"args": {"guest": 17}, "class": 9}', True),
        ("17", b'{"args": "{\\"guest\\": \\"17\\"}"', True),
        ("17", b'{"guest": 170, "amount": 17, "ts": "2026-03-17T12:17:00Z"', False),
        ("17", b'{"guest": "17", "tenant_id": "other"', False),
        ("g-17", b"a9,reserve,g-17,Ann", True),
        ("g-17", b'{"actionId": "a", "args": ', True),
        ("g-17", b'{"call_id": "c"', True),
        ("g-17", b'{"guest": "g-170", "tool": "a", "action_id": "ab"', False),
        ('Zoë "Z"', json.dumps({"for": 'Zoë "Z"'}).encode(), True),
    ],
)
def test_a_reject_is_theirs_by_a_whole_value(subject, raw, is_theirs):
    pattern = subject_pattern(subject, ["guest"])

    assert mentions(raw, "default", pattern, {Key("default", "a")}, {"c"}) is is_theirs
