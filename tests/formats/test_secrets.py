"""A redacted value reaches neither an event nor a reject, however its name is spelt."""

import json

import pytest

from amends.app.ingest.loader import BatchBuilder
from amends.domain.catalog.model import Catalog
from amends.domain.events.parser import normalise
from amends.domain.events.rejects import Reject
from support.reading import items

CARD = "4242424242424242"
KNOWN = '{"action_id": "a", "tool": "sms"}\n'  # Without it, a file is refused whole.
CATALOG = Catalog.parse(
    '[tools.charge_card]\nclass = 3\namount = "{args.amount}"\n'
    'redact = ["args.card_number", "result.ssn"]'
)


def loaded(text):
    load = BatchBuilder(CATALOG, lambda data: normalise(data, CATALOG))
    for item in items(text, CATALOG):
        load.add("file", item)
    events, rejects = load.finish()
    return list(map(json.loads, events)), list(map(Reject.model_validate_json, rejects))


@pytest.mark.parametrize(
    "columns",
    [
        "ARGS.CARD_NUMBER,ARGS.AMOUNT",
        "Args.Card Number,Args.Amount",
        "args. card-number,args .amount",
    ],
)
def test_a_column_takes_the_spelling_of_its_tool_in_the_catalog(columns):
    [event], _ = loaded(f"ACTION_ID,TOOL,{columns}\na,charge_card,{CARD},5")

    assert (event["args"], event["amount"]) == ({"card_number": "[redacted]", "amount": 5}, "5")


@pytest.mark.parametrize(
    "fields",
    [
        {"Args": {"cardNumber": CARD}},
        {"INPUTS": {"Card Number": CARD}},
        {"Result.SSN": CARD},
        {"args": f'{{"CARD-NUMBER": "{CARD}"'},
    ],
)
def test_redaction_ignores_case_spaces_dashes_and_underscores(fields):
    [event], _ = loaded(json.dumps({"action_id": "a", "tool": "charge_card"} | fields))

    assert CARD not in repr(event)


@pytest.mark.parametrize(
    "text",
    [
        KNOWN + '{"tool": "charge_card", "arguments": {"card_number": "CARD"}}',
        '{"role": "tool", "content": "{\\"ssn\\": \\"CARD\\"}"',
        KNOWN + '{"arguments": {"card\\u005fnumber": "CARD"}}',
        'action_id,tool,args\na,charge_card,"{""n"": "5" disk,\n""card_number"":\n""CARD""}"\n',
        'action_id,tool,note,args.card_number\na,charge_card,"a "b\nc",CARD\n',
    ],
)
def test_no_secret_reaches_a_reject_even_where_its_tool_cannot_be_told(text):
    events, rejects = loaded(text.replace("CARD", CARD))

    assert rejects
    assert CARD not in repr((events, rejects))


@pytest.mark.parametrize(
    ("header", "row"),
    [("", '{"tool": "sms", "args": {"business_name": "x"'), ("action_id,tool,args\n", "a,sms,1,2")],
)
def test_a_reject_that_contains_nothing_secret_keeps_its_bytes(header, row):
    _, [reject] = loaded(header + row)

    assert reject.raw == row.encode()


@pytest.mark.parametrize(
    "text",
    [
        '{"tool": "sms", "args": {"password": "SECRET"}, "result": "bad SECRET"}',
        '{"tool": "charge_card", "result": {"said": "Bearer SECRET"}}',
        '{"tool": "sms", "args": {"pass\\u0077ord": "SECRET"}}',
        '{"action_id": "a", "tool": "sms", "args": {"api_key": ["SECRET"',
        '{"action_id": "a", "tool": "sms", "args": [["Authorization", "SECRET"',
        '{"action_id": "a", "tool": "sms", "args": {"card": {"number": "CARD"',
        '{"specversion": "1.0", "type": "x", "authorization": "SECRET", "data": {"cvc": "SECRET"}}',
        "action_id,tool,args.password\na,sms,SECRET,extra\n",
        "action_id,tool,args.card.number,ts\na,sms,SECRET,never\n",
        'action_id,tool,args\na,sms,"{""password"": ""SECRET""}",extra\n',
    ],
)
def test_a_secret_that_no_catalog_names_reaches_no_reject(text):
    events, rejects = loaded(text.replace("SECRET", "hunter2-XYZ").replace("CARD", CARD))

    assert rejects
    assert not [secret for secret in ("hunter2-XYZ", CARD) if secret in repr((events, rejects))]


def test_a_reject_that_parses_loses_only_its_secrets():
    _, [reject] = loaded('{"tool": "sms", "args": {"password": "hunter2", "to": "ana"}}')

    assert json.loads(reject.raw)["args"] == {"password": "[redacted]", "to": "ana"}


def test_a_broken_reject_is_not_cut_at_the_name_of_its_tool():
    _, [reject] = loaded(row := '{"tool": "reset_password", "args": {"user": "ana"')

    assert reject.raw == row.encode()
