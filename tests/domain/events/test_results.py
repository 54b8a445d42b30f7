"""How a tool's result decides the status of its action."""

import json

import pytest

from amends.domain.events import tool_results

TRACEBACK = """Traceback (most recent call last):
  File "/app/connection.py", line 503, in charge
    answer = post(url, timeout=5)
"""


def text_parts(text):
    return [{"type": "text", "text": text}]


COMMITTED = [
    None,
    "",
    503,
    "Transfer successful",
    "Cancelled",
    "Order 7 was cancelled",
    "Timeout set to 30 seconds",
    "Timeout: 30",
    "Errors found: 0",
    "Error-free booking",
    "Error report filed as ENG-4",
    "Error count: 0",
    "Error: none",
    "No error",
    "Failed: 0, sent: 3",
    "Exceptional service noted",
    "Saved the note 'Error: disk full'",
    "[not JSON",
    *({"id": "a", "error": blank} for blank in (None, False, "", [], {}, 0, "none", "OK")),
    {"error": {"code": 0, "message": "success"}},
    {"error": {"code": None, "message": ""}},
    {"estimate": 4, "error": 0.03},
    {"id": "a", "errors": []},
    {"id": "a", "warning": "the receipt timed out"},
    {"ok": True, "error": "the receipt was not sent"},
    {"id": "a", "status": "succeeded", "error": "the receipt was not sent"},
    {"id": "a", "status": "cancelled"},
    {"status": 200, "body": "done"},
    {"error": {"code": 0, "message": "The request succeeded"}},
    {"result": {"id": "a", "error": None}},
    {"body": "Error: a note's text"},
    "Error rate: 2%",
    "error_log.txt was saved",
    "HTTP 200",
    "Connection established",
    {"ticket": {"error": "disk full"}},
    {"content": "Error: a note's text"},
    {"isError": False, "content": text_parts("booked")},
    [{"id": "a", "status": "failed"}, {"id": "b", "error": None}],
    {"sent": 3, "failed": 0, "error_code": None},
]
FAILED = [
    "Error",
    "Error: not pending",
    "  error: declined",
    "ERROR - declined",
    "[ERROR] declined",
    "Error 404",
    "Error 402 card declined",
    "Error charging the card",
    "Error rate limit exceeded",
    "Error-402: declined",
    "HTTP 402: declined",
    "Error: the order has already been refunded",
    "Error: declined, and the card has not been charged",
    {"type": "error", "message": "declined"},
    {"result": {"error": "declined"}},
    {"result": "Error: declined"},
    {"status": 200, "body": '{"error": "declined"}'},
    "Error card not approved",
    "Error: order 503 not found",
    "Error: order is already cancelled",
    "Error: cancelled orders cannot be changed",
    "Error: cancellation is not allowed",
    "Error: total price is 503, but paid 500",
    "Error: 500 USD is over the limit",
    "Error: connection flight not found",
    "Error: seat unavailable",
    "Error: declined, and nothing was charged",
    "Error: timeout must be positive",
    "Error executing tool pay: declined",
    "An error occurred while running the tool. Please try again. Error: declined",
    "stripe.CardError: declined",
    "ValueError('no such slot')",
    "Failed to book: no such slot",
    TRACEBACK + "ValueError: declined",
    '{"error": "declined"}',
    {"error": "declined", "amount": 500, "request_id": "req_1"},
    {"error": "not pending", "order": {"status": "cancelled"}},
    {"error": {"code": 402, "message": "declined", "amount": "500"}},
    {"error": True, "message": "declined"},
    {"Error": {"Code": "AccessDenied"}},
    {"jsonrpc": "2.0", "id": 1, "error": {"code": -32602, "message": "Invalid params"}},
    {"errors": [{"message": "declined"}], "data": None},
    {"ok": False},
    {"ok": "false"},
    {"type": "text", "text": "Error: declined"},
    {"success": False, "order_id": "W1"},
    {"status": "error", "error_message": "declined", "order_id": "W1"},
    {"status": "failed", "reason": "declined"},
    {"statusCode": 404, "body": "no such order"},
    {"isError": True, "content": text_parts("declined")},
    {"is_error": True},
    {"isError": False, "content": text_parts("Error: declined")},
    text_parts('{"error": "declined"}'),
]
IN_DOUBT = [
    "ReadTimeout",
    "httpx.ConnectTimeout",
    "the request timed out",
    "ETIMEDOUT",
    "DEADLINE_EXCEEDED",
    "ConnectionResetError(104)",
    "APIConnectionError",
    "the connection to the bank was lost",
    "RemoteDisconnected",
    "socket hang up",
    "read ECONNRESET",
    "asyncio.CancelledError",
    "cancelled",
    "context canceled",
    "The operation was aborted",
    "500",
    "HTTP 502",
    "status code 503",
    "the bank returned 504",
    "503 Server Error: for url",
    "Internal Server Error",
    "StatusCode.UNAVAILABLE",
    "the card was charged, but no receipt was sent",
    "no receipt was sent after the card was charged",
    "the API responded with a 502",
    "request failed (502)",
    "HTTP 408",
    "deadline expired",
    "could not reach the server",
    "Expecting value: line 1 column 1 (char 0)",
]
STARTED = [
    "Error: ",
    "Error 503",
    "Error code: 529 - {}",
    "Error executing tool pay",
    "An error occurred while running the tool. Please try again. Error: ",
    "Error marked as resolved",
    "Error tracking enabled",
    "Exception granted: refund of 40 USD issued",
    "Error correction applied: credited 40 USD",
    "Error in invoice 12 corrected",
    "Request timed out",
    "Tool 'pay' timed out after 5 seconds.",
    "Tool call pay with id 7 was cancelled",
    "503 Service Unavailable",
    "TimeoutError",
    "httpx.ReadTimeout: no answer",
    TRACEBACK + "TimeoutError\n\nDuring handling:\n\n" + TRACEBACK + "ValueError: no charge",
    "Error: " + "x" * 100_000,
    {"error": 503},
    {"error": "no luck", "stderr": "read timed out"},
    {"error": {"status": 502}},
    {"error": {"type": "api_error"}},
    {"error": "no luck", "status_code": 500},
    {"error": True, "message": "timed out"},
    {"ok": False, "timed_out": True},
    {"status": 503},
    {"status_code": 408},
    {"error": {"code": -32603, "message": "no luck"}},
    {"error": "no luck", "http_code": 502},
    {"error": "no luck", "upstream_status": 502},
    {"ok": False, "state": "timeout"},
    {"success": False, "data": {"message": "Gateway Timeout"}},
    "Failed to send the receipt. The charge ch_1 succeeded.",
    "FAILED: no funds",
    "Refund failed: card closed",
    "Could not refund",
    "Timeout after 30s",
    "HTTP 500",
    "HTTP/1.1 503 Service Unavailable",
    "500 Internal Server Error",
    "Connection closed",
    "Error-502: no luck",
    "ERROR_DECLINED",
    {"status": "timeout"},
    {"state": "TIMED_OUT"},
    {"type": "error", "message": "timed out"},
    {"type": "error", "id": "log_1"},
    {"result": {"error": "timed out"}},
    {"id": "ch_1", "result": {"error": "declined"}},
    {"success": True, "data": {"status": "failed"}},
    {"error": {"code": 0, "message": "Connection timed out"}},
    {"errorMessage": "'id'", "errorType": "KeyError"},
    {"status": "declined"},
    {"result": "error"},
    {"success": 0},
    [{"id": "a"}, {"error": "declined"}],
    {"id": "ch_1", "error": "the receipt was not sent"},
    {"bookingId": "B1", "error": "the receipt was not sent"},
    {"imported": 9, "errors": ["row 10 has no name"]},
    {"id": "job_1", "status": "failed"},
    {"ok": False, "sent": 3, "failed": 1},
    {"success": False, "created": ["a", "b"], "errors": ["row 3 has no name"]},
    {"succeeded": False, "status": "processing"},
    {"status": "paid", "error": "the receipt bounced"},
    {"charged": True, "error": "the receipt bounced"},
    {"reference": "W1", "error": "the receipt bounced"},
    {"isError": True, "content": text_parts("timed out")},
]


@pytest.mark.parametrize(
    ("ending", "cases"), [("committed", COMMITTED), ("failed", FAILED), ("started", STARTED)]
)
def test_a_result_gives_its_action_a_status(ending, cases):
    assert [
        each
        for each in cases
        if tool_results.status_of_result(tool_results.parse_result(each)) != ending
    ] == []


@pytest.mark.parametrize("cause", IN_DOUBT)
def test_an_error_that_leaves_the_effect_in_doubt_is_started_in_any_shape(cause):
    shapes = [f"Error: {cause}", {"error": cause}, {"error": {"code": cause}}]

    assert {tool_results.status_of_error(cause), *map(tool_results.status_of_result, shapes)} == {
        "started"
    }


def test_only_an_error_has_an_error_in_it():
    assert [each for each in COMMITTED if tool_results.error_in(each) is not None] == []
    assert [
        each
        for each in FAILED + STARTED
        if tool_results.error_in(tool_results.parse_result(each)) is None
    ] == []
    assert tool_results.error_in({"ok": False, "error": "declined"}) == "declined"


def test_only_objects_and_arrays_that_fit_in_an_event_are_parsed():
    as_they_are = ["12e45", '"quoted"', "{broken", "[" * 100 + "]" * 100, None]

    assert [tool_results.parse_result(each) for each in as_they_are] == as_they_are
    assert str(tool_results.parse_result(' {"usd": 1.10}')["usd"]) == "1.10"


def test_envelopes_in_text_in_envelopes_do_not_exhaust_the_stack():
    text = "ok"
    for _ in range(10):
        text = '{"result":' * 90 + json.dumps(text) + "}" * 90

    assert tool_results.status_of_result(tool_results.parse_result(text)) == "committed"
