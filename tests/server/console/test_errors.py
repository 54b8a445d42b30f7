"""The text of errors in the console."""

import json

import pytest
from fastapi import Request

from amends.server import console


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
