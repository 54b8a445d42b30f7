import json
from base64 import b64encode
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amends.domain.catalog.model import Catalog
from amends.domain.errors import Unreadable
from amends.domain.events.cloudevents import to_structured
from amends.domain.events.parser import read_event
from amends.domain.events.rejects import without_secrets
from support.reading import data

CATALOG = Catalog.parse('[tools.pay]\nclass = 3\nredact = ["args.card"]')
NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)
ACTION = {"action_id": "a", "tool": "pay", "args": {"card": "4242", "cents": 8400}}
ENVELOPE = {"specversion": "1.0", "id": "e1", "source": "/desk", "type": "action.recorded"}
ENVELOPE["time"] = "2026-03-02T12:00:00.000000001Z"


def wrapped(**members):
    return json.dumps(ENVELOPE | members).encode()


every_packing = pytest.mark.parametrize(
    "pack",
    [
        lambda text: wrapped(data="?").replace(b'"?"', text.encode()),
        lambda text: wrapped(data=text),
        lambda text: wrapped(data_base64=b64encode(text.encode()).decode()),
        lambda text: to_structured(ENVELOPE, text.encode()),
    ],
    ids=["object", "text", "base64", "binary"],
)


@every_packing
def test_a_cloudevent_is_the_event_inside_with_the_envelopes_time(pack):
    event = read_event(pack(json.dumps(ACTION)), CATALOG)

    assert (event.action_id, event.ts, event.class_, event.model_extra) == ("a", NOON, 3, {})
    assert event.args == {"card": "[redacted]", "cents": 8400}


def test_an_events_own_time_is_kept_under_any_name():
    event = read_event(wrapped(data=ACTION | {"decided_at": "2026-03-01"}), CATALOG)

    assert event.ts == datetime(2026, 3, 1, tzinfo=UTC)


def test_an_envelope_is_not_taken_for_the_action_that_its_extensions_name():
    assert read_event(wrapped(action_id="x", tool="t", data=ACTION), CATALOG).action_id == "a"


def test_source_and_id_identify_a_request_that_has_no_id_of_its_own():
    def request_id(own=None, **envelope):
        asked = {"call_id": "c", "request_id": own}
        return read_event(
            wrapped(type="undo.requested", data=asked, **envelope), CATALOG
        ).request_id

    assert (request_id(), request_id("mine")) == ("/desk e1", "mine")
    assert request_id(source="/" * 600) != request_id(source="/" * 600, id="e2")


@pytest.mark.parametrize(
    ("raw", "reason"),
    [
        (wrapped(type="com.example.paid", data="<xml/>"), "type: 'com.example.paid' is not one of"),
        (wrapped(type=None, data=ACTION), "type: is required"),
        (wrapped(data=ACTION | {"type": "undo.requested"}), "type: the envelope has"),
        (wrapped(time="soon", data=ACTION), "time: 'soon' is not a time"),
        (wrapped(), "data: should be a JSON object"),
        (wrapped(data_base64="a"), "data_base64: "),
        (wrapped(data=ENVELOPE | {"data": ACTION}), "not another CloudEvent"),
        (
            to_structured(ENVELOPE, b'{"action_id": "a"}, "type": "undo.requested"'),
            "data: not JSON",
        ),
    ],
)
def test_the_reason_for_rejecting_a_cloudevent_names_the_attribute(raw, reason):
    with pytest.raises(Unreadable, match=reason):
        read_event(raw, CATALOG)


@every_packing
@pytest.mark.parametrize("text", [json.dumps(ACTION), json.dumps(ACTION)[:-4]], ids=["all", "cut"])
def test_a_reject_is_redacted_inside_its_envelope(pack, text):
    kept = without_secrets(pack(text), CATALOG)

    assert [part in kept for part in (b"/desk", b"pay", b"4242", b"base64\"")] == [
        True, True, False, False,
    ]  # fmt: skip


def test_base64_that_cannot_be_opened_is_withheld():
    cut_short = wrapped(data_base64=b64encode(json.dumps(ACTION).encode()).decode())[:-3]

    assert without_secrets(cut_short, CATALOG).endswith(b'Z", "[redacted]')


def test_a_file_may_contain_batches_and_a_too_deep_result_is_shortened_inside_its_envelope():
    deep = wrapped(data=ACTION | {"result": "?"}).replace(b'"?"', b"[" * 500 + b"]" * 500)
    batch = b"[%s, %s]\n" % (wrapped(data=ACTION), wrapped(data=ACTION))

    *batches, last = data(batch * 2 + deep)

    assert batches == [ENVELOPE | {"data": ACTION}] * 4
    assert last["data"]["result"]["bytes"] == 1000


@given(st.dictionaries(st.text(st.characters()), st.text(st.characters())), st.binary())
def test_any_binary_event_becomes_bytes_that_are_read_or_rejected(attributes, body):
    with pytest.raises(Unreadable):
        read_event(to_structured(attributes | ENVELOPE, body), CATALOG)
