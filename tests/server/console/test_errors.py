"""The text of errors in the console."""

import json

import pytest
from fastapi import Request

from amends.server import console
from amends.server.console import wording


def shown(message, path="/undo"):
    request = Request({"type": "http", "path": path, "headers": []})
    return json.loads(console.error_response(request, 409, message, None).body)["error"]


@pytest.mark.parametrize(
    "advice", ["See `amends incident list`.", "`amends incident show` says what is next."]
)
def test_a_sentence_that_only_points_to_a_command_is_left_to_the_api(advice):
    assert shown(f"It failed. {advice}") == "It failed."
    assert shown(f"It failed. {advice}", "/v1/undo") == f"It failed. {advice}"


@pytest.mark.parametrize(
    "message",
    [
        "Leave those actions out, or give the file to `amends review approve`.",
        "It would skip events. Run `amends rebuild`.",
        "The log has everything: run `amends rebuild`.",
        "Nothing is moving. Is `amends worker` running?",
    ],
)
def test_a_sentence_is_never_cut_short(message):
    assert shown(message) == message


@pytest.mark.parametrize(
    ("message", "field", "beside_field"),
    [
        ("--name: '--x' should be short.", "name", "'--x' should be short."),
        ("match.tenant_id: is required", "tenant_id", "This is required."),
        (
            "--amount and --currency go together.",
            "amount",
            "The amount and the currency go together.",
        ),
        (
            "where: 'a --b' is two: give --where twice",
            "where",
            "'a --b' is two: give a condition twice.",
        ),
        (
            "It's wrong: use --prompt-version, it's best.",
            None,
            "It's wrong: use the prompt version, it's best.",
        ),
        ("Run `amends unfreeze --all`.", None, "Run `amends unfreeze --all`."),
        ("X-CSRF-Token: is stale.", None, "The page's session is stale."),
    ],
)
def test_an_error_finds_its_field_and_names_no_flag_or_header(message, field, beside_field):
    assert wording.problem(message)[1:] == (field, beside_field)


def test_a_download_of_a_bad_query_keeps_the_query(server):
    answer = server.ask("/sql.csv?query=SELEC+1")

    assert (answer.status, b">SELEC 1</textarea>" in answer.data) == (422, True)
