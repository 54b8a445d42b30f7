"""What is redacted with no catalog entry, what is left alone, and what the catalog can keep."""

import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amends.app.catalog.guesses import guess_keys
from amends.domain.catalog.model import UNLISTED_TOOL, Catalog
from amends.domain.errors import Misuse
from amends.domain.events.models import encode
from amends.domain.events.parser import normalise, read_event
from amends.domain.privacy.redaction import REDACTED, redacted_args
from amends.domain.privacy.secret_names import text_without_secrets

SECRET = "s3cr3t-Value9"
CARD = "4242424242424242"
CATALOG = Catalog.parse("""
    [tools.enrol]
    class = 2
    redact = ["args.passport", "args.pin"]

    [tools.private]
    class = 3
    redact = ["args"]
    ref = "{result.order}"
    amount = "{result.total}"

    [tools.quiet]
    class = 2
    redact = ["result"]

    [tools.capture]
    class = 3
    ref = "{result.authorization.id}"
    keep = ["result.authorization.id", "args.users.password", "prior_state"]
""")


def stored(tool="unlisted", **fields):
    """Return the event as the log stores it. Both parsers must agree, also on a second reading."""
    data = {"action_id": "a", "tool": tool, **fields}
    before = copy.deepcopy(data)
    raw = encode(normalise(data, CATALOG))
    assert data == before
    assert encode(read_event(json.dumps(data).encode(), CATALOG)) == raw
    assert encode(read_event(raw, CATALOG)) == raw
    return json.loads(raw)


SECRET_NAMES = """
    password Password PASSWORD passwd passphrase new_password oldPassword dbpassword password2
    password_confirmation api_key apiKey APIKey apikey X-API-Key OPENAI_API_KEY api_secret
    client_secret secret_key aws_secret_access_key privateKey access_token refreshToken
    authorization Authorization Proxy-Authorization HTTP_AUTHORIZATION headers.authorization
    card_number cardNumber CardNo credit_card_number creditcardnumber cc_number card[number]
    cvc CVV cvv2 card_cvc cardSecurityCode
"""
ORDINARY_NAMES = """
    idempotency_key key token token_count max_tokens page_token next_page_token secret_santa
    password_hint_shown password_changed_at password_policy bypass_words api_key_id api_key_name
    authorization_id authorization_code prior_authorization authorized author card card_id
    card_brand card_number_last4 masked_card_number loyalty_card_number scorecard_number cvc_check
    number phone_number public_key primary_key
"""


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_a_field_with_an_unmistakable_name_is_redacted(name):
    assert stored(args={name: SECRET, "n": 1})["args"] == {name: REDACTED, "n": 1}


def test_ordinary_fields_are_left_alone():
    args = dict.fromkeys(ORDINARY_NAMES.split(), SECRET)
    args |= {"has_password": True, "api_key": None, "cvc": "", "required": ["password", "email"]}

    assert stored(args=args)["args"] == args


@pytest.mark.parametrize("tool", ["unlisted", "enrol"])
@pytest.mark.parametrize(
    "field", ["args", "inputs", "result", "prior_state", "new_state", "inverse", "undo", "own"]
)
def test_every_field_of_data_is_searched_at_any_depth(tool, field):
    assert SECRET not in repr(stored(tool, **{field: {"a": [{"b": {"password": SECRET}}]}}))


@pytest.mark.parametrize("kind", ["action.updated", "undo.requested"])
def test_other_types_of_event_are_redacted_too(kind):
    event = stored(None, type=kind, api_key=SECRET, reason="refused Bearer abc.123.def")

    assert (event["api_key"], event["reason"]) == (REDACTED, "refused Bearer [redacted]")


@pytest.mark.parametrize(
    "template",
    [
        '{"card": {"number": "?", "exp_year": 2030}}',
        '{"headers": [["Accept", "*/*"], ["Authorization", "?"]]}',
        '{"headers": [{"name": "X-Api-Key", "value": "?"}, {"name": "Accept", "value": "*/*"}]}',
        '{"headers": ["Authorization: Basic ?", "Accept: */*"]}',
        '{"body": "{\\"card\\":{\\"number\\":\\"?\\"},\\"n\\":1.50}"}',
        '{"body": "{\\"password\\": \\"?\\", broken"}',
        '{"url": "https://api.example/v1\\u003fn=1&api_key=?&page=2"}',
        '{"form": "card%5Bnumber%5D=?&amount=5"}',
        '{"dsn": "postgres://app:?@db.example/shop"}',
        '{"url": "https://app:?@registry.example/@scope/name"}',
        '{"xml": "<user>ana</user><password>?</password>"}',
        '{"xml": "<s:Password Type=\\"text\\"><![CDATA[?]]></s:Password>"}',
        '{"command": "login --password ? --user ana"}',
        '{"command": "login --api-key \'?\' --no-password db"}',
        '{"argv": ["login", "--password", "?", "--user", "ana"]}',
    ],
)
def test_a_secret_is_found_in_the_usual_shapes_and_the_rest_stays(template):
    args, expected = (json.loads(template.replace("?", each)) for each in (SECRET, REDACTED))

    assert stored(args=args)["args"] == expected


@pytest.mark.parametrize("password", ["p@ss/word1", "p/ss", "p@s@s", "p#s?s"])
def test_a_urls_password_may_have_any_sign(password):
    assert stored(args=f"postgres://app:{password}@db")["args"] == "postgres://app:[redacted]@db"


@pytest.mark.parametrize("kind", [{"type": "card"}, {"object": "credit_card"}, {}])
def test_an_object_is_a_card_by_its_members(kind):
    card = kind | {"number": CARD, "security_code": "123"}

    assert stored(args=card)["args"] == kind | {"number": REDACTED, "security_code": REDACTED}


def test_not_every_number_is_a_cards():
    args = [{"type": "card", "number": 7}, {"type": "parcel", "number": CARD}]

    assert stored(args=args)["args"] == args
    assert CARD not in repr(stored(args={"number": CARD, "type": "card"}))


def test_a_card_is_redacted_only_where_it_contains_the_digits():
    args = {"card": CARD, "credit_card": int(CARD), "old": {"card": "visa"}}

    assert stored(args=args)["args"] == args | {"card": REDACTED, "credit_card": REDACTED}


@pytest.mark.parametrize("template", ["Card ? was declined", "{'card': {'number': '?'}}", "card=?"])
def test_a_card_number_in_a_text_is_taken_out(template):
    event = stored(result=template.replace("?", "4242 4242 4242 4242"))

    assert event["result"] == template.replace("?", REDACTED)


def test_a_payments_authorization_and_the_check_of_its_cvc_have_no_echoes():
    hold = {"id": "auth_12345678", "amount": "40.00"}
    result = hold | {"checks": {"cvc": "pass", "address": "pass"}}

    assert stored(args={"authorization": hold}, result=result)["result"] == result


def test_an_escape_hides_no_name():
    raw = b'{"action_id": "a", "tool": "t", "args": {"pass\\u0077ord": "hunter2"}}'

    assert read_event(raw, Catalog()).args == {"password": REDACTED}


@pytest.mark.parametrize(
    "template",
    [
        "401 for Bearer ?, try again",
        "Error: refused (authorization: bearer ?)",
        "headers={'Authorization': '?'} n=1",
        'said "Bearer ?"',
        "It refused Bearer ?.",
        "Invalid bearer token: ?",
        "Invalid bearer token '?'",
        "Bearer: ?",
        "Invalid API key: ?",
        "Incorrect API key provided: ?",
        "Login(user='ana', password='?')",
        "password: ?\nuser: ana",
    ],
)
def test_a_credential_in_an_error_text_is_taken_out(template):
    assert text_without_secrets(template.replace("?", SECRET)) == template.replace("?", REDACTED)


def test_a_bearer_token_may_have_a_colon():
    assert text_without_secrets(f"Bearer secret-token:{SECRET}") == "Bearer [redacted]"


@pytest.mark.parametrize(
    "text",
    [
        "The bearer of this letter may enter.",
        "Bearer authentication failed.",
        'WWW-Authenticate: Bearer realm="shop", error="invalid_token"',
        "Reset your password: https://shop.example/reset",
        "Invalid password: must have 8 characters",
        "Authorization: approved by the manager",
        "Use --password to sign in, or --password --verbose",
        "usage: login <user> <password> <host>",
        "https://shop.example:8443/ana@example.com?page_token=abc123",
    ],
)
def test_prose_about_secrets_is_left_alone(text):
    assert stored(args={"body": text})["args"] == {"body": text}


@pytest.mark.parametrize(
    ("tool", "args", "echo", "left"),
    [
        ("unlisted", {"password": SECRET}, f"x{SECRET}x is weak", "x[redacted]x is weak"),
        ("unlisted", {"password": "a b&c/d9"}, "GET /?q=a+b%26c%2Fd9", "GET /?q=[redacted]"),
        ("unlisted", {"card_number": int(CARD)}, "on 4242 4242 4242 4242.", "on [redacted]."),
        ("unlisted", {"card_number": "4242-4242-4242-4242"}, int(CARD), REDACTED),
        ("unlisted", {"Authorization": f"Token {SECRET}"}, f"bad {SECRET}", "bad [redacted]"),
        ("unlisted", {"cvc": "123"}, "order 123: CVC 123 bad", "order 123: CVC [redacted] bad"),
        ("unlisted", {"password": "summer"}, "summer, summers", "[redacted], summers"),
        ("unlisted", {"card_number": CARD}, f'{{"on": {CARD}}}', '{"on":"[redacted]"}'),
        ("enrol", {"passport": "X1234567"}, {"X1234567": "ok"}, {REDACTED: "ok"}),
        ("enrol", '{"passport": "X1234567"}', "took X1234567", "took [redacted]"),
        ("enrol", {"pin": 4921}, {"pin": 4921, "a": "4921"}, {"pin": REDACTED, "a": REDACTED}),
        ("private", {"to": {"mail": "ana@example.com"}}, "to ana@example.com", "to [redacted]"),
    ],
)
def test_an_echo_of_a_redacted_value_is_redacted(tool, args, echo, left):
    event = stored(tool, args=args, result={"said": echo}, attempt_error=[echo])

    assert (event["result"], event["attempt_error"]) == ({"said": left}, [left])


def test_a_short_secret_wrecks_no_result():
    result = {"id": "123", "cents": 123, "ref": "ch_123", "text": "Order 123 is 1234 m away"}

    assert stored(args={"cvc": "123"}, result=result)["result"] == result


def test_each_echo_of_a_large_batch_is_redacted():
    users = [{"password": f"{SECRET}{n:03}"} for n in range(500)]

    event = stored(args=users, result=[f"set {user['password']}." for user in users])

    assert event["result"] == ["set [redacted]."] * 500


def test_an_update_has_no_args_so_its_echo_is_known_by_name():
    event = stored("enrol", type="action.updated", result={"Passport": "X1234567", "id": "e1"})

    assert event["result"] == {"Passport": REDACTED, "id": "e1"}


def test_what_a_template_reads_is_no_echo():
    order = {"order": "ord_12345678", "total": "1250.00"}

    event = stored("private", args=order, result=order | {"note": "for ord_12345678"})

    assert (event["external_ref"], event["amount"]) == ("ord_12345678", "1250.00")
    assert event["result"]["note"] == "for [redacted]"


def test_a_redacted_result_takes_nothing_from_the_args_or_the_states():
    booking = {"booking": "bk_12345678"}

    event = stored("quiet", args=booking, result=booking, prior_state=booking)

    assert (event["args"], event["result"], event["prior_state"]) == (booking, REDACTED, booking)


def test_the_catalog_keeps_what_it_names_and_no_more():
    users, state = [{"password": SECRET, "cvc": "123"}], {"api_key": "old-key-123"}
    result = {"authorization": {"id": "au_1", "code": "77"}}

    event = stored("capture", args={"users": users}, result=result, prior_state=state)

    assert event["args"] == {"users": [{"password": SECRET, "cvc": REDACTED}]}
    assert event["result"] == {"authorization": {"id": "au_1", "code": REDACTED}}
    assert (event["prior_state"], event["external_ref"]) == (state, "au_1")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('target = "card/{args.card.number}"', r'add keep = \["args.card.number"\]'),
        ('redact = ["args.a"]\nkeep = ["args.A.b"]', "keep names args.A.b, which redact removes"),
    ],
)
def test_a_catalog_that_reads_or_keeps_what_is_redacted_is_refused(lines, message):
    with pytest.raises(Misuse, match=message):
        Catalog.parse(f"[tools.t]\nclass = 1\n{lines}")


def test_a_value_that_an_agent_redacted_fills_no_template():
    assert "external_ref" not in stored("private", result={"order": REDACTED})


def test_args_without_a_secret_come_back_as_the_same_bytes():
    plain = b'{"n": 1.50, "token_count": 3}'
    first, second = (b'{"n": 1.50, "cvc": %d}' % cvc for cvc in (123, 456))

    assert redacted_args(plain, UNLISTED_TOOL) is plain
    assert redacted_args(first, UNLISTED_TOOL) == b'{"cvc":"[redacted]","n":1.50}'
    assert redacted_args(second, UNLISTED_TOOL) == redacted_args(first, UNLISTED_TOOL)
    assert redacted_args(plain, CATALOG.tool("private")) == b'"[redacted]"'


def test_a_draft_lists_only_what_is_not_redacted_anyway():
    sample = {"args": {"password": REDACTED, "ssn": "1", "card_number": REDACTED}}

    assert guess_keys("enrol", 2, [sample]) == {"redact": ["args.ssn"]}


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"result": "Error: card declined"}, "failed"),
        ({"result": '{"error": "card declined"}'}, "failed"),
        ({"result": {"error": "timed out"}}, "started"),
        ({"result": {"error": "card declined"}, "status": "committed"}, "committed"),
        ({"result": {"error": "card declined"}, "status": None}, "failed"),
        ({"result": {"error": "card declined"}, "type": "action.updated"}, "failed"),
        ({"result": {"error": "card declined"}, "type": "action.proposed"}, "held"),
        ({"observed_by": "ana", "type": "action.updated"}, None),
    ],
)
def test_a_result_gives_the_status_that_an_event_does_not_state(fields, status):
    assert stored("quiet", **fields).get("status") == status


def test_a_result_in_json_text_is_parsed_before_redaction_and_templates():
    event = stored("private", result='{"order": "o1", "total": 5.10, "cvc": 123}')

    assert (event["external_ref"], event["amount"]) == ("o1", "5.10")
    assert event["result"]["cvc"] == REDACTED


_NAMES = st.sampled_from(["password", "card", "number", "pin", "name", "value", "cvc", "note"])
_PIECES = ["password", "Bearer ", SECRET, CARD, "123", ": ", "=", " ", '"', "'", "&", REDACTED]
_VALUES = st.recursive(
    st.lists(st.sampled_from(_PIECES), max_size=6).map("".join) | st.integers(0, 999) | st.none(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(_NAMES, inner, max_size=3)
        | st.dictionaries(_NAMES, inner, max_size=2).map(json.dumps)
    ),
    max_leaves=8,
)


@given(st.sampled_from(["unlisted", "enrol"]), _VALUES, _VALUES)
def test_args_come_out_the_same_whatever_the_result_and_however_often_they_are_read(
    tool, args, result
):
    assert stored(tool, args=args, result=result).get("args") == stored(tool, args=args).get("args")
