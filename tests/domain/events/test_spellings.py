"""Names in camelCase, as they arrive and as they are read from the log."""

import json

import pytest

from amends.domain.catalog.model import Catalog
from amends.domain.errors import Unreadable
from amends.domain.events.models import encode
from amends.domain.events.parser import normalise, read_event
from amends.domain.events.rejects import without_secrets
from amends.formats.id_lists import parse_id_list
from amends.formats.items import UnreadableFile
from support import reading

CATALOG = Catalog.parse('[tools.pay]\nclass = 3\nredact = ["prior_state.pin"]')
ACTION = {"action_id": "a", "tool": "pay"}


def arriving(fields):
    return normalise(fields, CATALOG)


def logged(fields):
    return read_event(json.dumps(fields).encode(), CATALOG)


def logged_in_an_envelope(fields):
    data = {name: value for name, value in fields.items() if name != "type"}
    return logged(
        {"specversion": "1.0", "type": fields.get("type", "action.recorded"), "data": data}
    )


@pytest.mark.parametrize("read", [arriving, logged, logged_in_an_envelope])
@pytest.mark.parametrize(
    ("camel", "snake"),
    [
        (
            {"actionId": 7, "tool": "pay", "tenantId": "t", "priorState": {"pin": 1}},
            {"action_id": 7, "tool": "pay", "tenant_id": "t", "prior_state": {"pin": 1}},
        ),
        (
            ACTION | {"promptVersion": 1.5, "sessionId": "c"},
            ACTION | {"prompt_version": "1.5", "call_id": "c"},
        ),
        (
            {"type": "action.updated", "actionId": "a", "externalRef": "r"},
            {"type": "action.updated", "action_id": "a", "external_ref": "r"},
        ),
        (
            {"type": "undo.reported", "actionId": "a", "outcome": "reversed"},
            {"type": "undo.reported", "action_id": "a", "outcome": "reversed"},
        ),
        (
            {"type": "call.asked", "callId": "c", "isStep": True},
            {"type": "call.asked", "call_id": "c", "is_step": True},
        ),
    ],
)
def test_camel_case_gives_the_same_event(read, camel, snake):
    assert encode(read(camel)) == encode(arriving(snake))


def test_a_field_of_another_type_of_event_stays_the_senders_own():
    assert arriving(ACTION | {"requestId": "r"}).model_extra == {"requestId": "r"}


def test_camel_case_beats_another_systems_name():
    event = arriving(ACTION | {"callId": "ours", "run_id": "theirs"})

    assert (event.call_id, event.model_extra) == ("ours", {"run_id": "theirs"})


def test_spellings_that_agree_are_one_field():
    event = arriving(ACTION | {"prompt_version": "7", "promptVersion": 7})

    assert (event.prompt_version, event.model_extra) == ("7", {})


def test_spellings_that_disagree_are_named_and_their_secrets_are_not_kept():
    fields = ACTION | {"prior_state": {"pin": 1111}, "priorState": {"pin": 2222}}

    with pytest.raises(Unreadable, match=r"^prior_state: priorState is the same field\D*$"):
        arriving(fields)
    assert without_secrets(json.dumps(fields).encode(), CATALOG).count(b"[redacted]") == 2


def test_camel_case_never_gives_a_row_another_id_than_its_alias_does():
    with pytest.raises(Unreadable, match="actionId is the same field"):
        arriving({"decision_id": "d", "actionId": "a", "tool": "pay"})


@pytest.mark.parametrize(
    "unknown",
    [
        {"tenantId": "acme"},
        {"actionId": "other"},
        {"windowUntil": "soon"},
        {"amendsVersion": "0.1.0"},
        {"promptVersion": "p-2"},
        {"sessionId": {"id": 1}},
    ],
)
def test_a_logged_event_is_neither_rejected_nor_moved(unknown):
    event = logged(ACTION | {"prompt_version": "p-1"} | unknown)

    assert (event.tenant_id, event.action_id, event.prompt_version) == ("default", "a", "p-1")
    assert event.model_extra == unknown


def test_a_logged_event_that_keeps_its_tenant_still_gets_its_other_fields():
    event = logged(ACTION | {"tenant_id": "default", "tenantId": "acme", "promptVersion": "p-1"})

    assert (event.tenant_id, event.prompt_version) == ("default", "p-1")


@pytest.mark.parametrize("kind", ["undo.requested", "action.proposed"])
def test_a_rebuild_does_not_carry_out_a_request_that_was_rejected(kind):
    fields = {"type": kind, "actionId": "a", "callId": "c", "tool": "pay"}

    accepted = read_event(encode(arriving(fields)), CATALOG)

    assert (accepted.action_id, accepted.call_id) == ("a", "c")
    with pytest.raises(Unreadable, match=r"action_id.*needs it in snake_case"):
        logged(fields)


def test_a_logged_request_keeps_its_id():
    request = logged({"type": "undo.requested", "action_id": "a", "requestId": "r"})

    assert request.request_id is None


def test_a_header_may_have_camel_case_in_any_case():
    [row] = reading.data("ActionID,tool,promptversion,priorState.Seats\na,sms,p-1,4")

    event = arriving(row)

    assert (event.action_id, event.prompt_version, event.prior_state) == ("a", "p-1", {"Seats": 4})


def test_an_id_list_whose_spellings_disagree_is_refused():
    with pytest.raises(UnreadableFile, match="line 3: tenant_id: tenantId"):
        parse_id_list(reading.items("actionId,tenant_id,tenantId\na,t,t\nb,t,u"))
