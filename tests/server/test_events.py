"""POST /v1/events."""

import gzip
import json
import select
import socket
import zlib
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from amends.domain import bounds
from amends.server.bodies import cloudevent_attributes
from amends.server.routes import ingest
from support.parquet import parquet_file
from support.processes import eventually, peak_megabytes
from support.samples import event
from support.servers import ADMIN

CARD = "4242424242424242"


def lines(events):
    return "\n".join(map(json.dumps, events)).encode()


def in_envelope(each):
    return {
        "specversion": "1.0",
        "id": "1",
        "source": "/a",
        "type": "action.recorded",
        "data": each,
    }


BODIES = {
    "array": lambda events: (json.dumps(events).encode(), {}),
    "pretty": lambda events: (json.dumps(events, indent=2).encode("utf-8-sig"), {}),
    "lines": lambda events: (lines(events) + b"\r\n\r\n", {}),
    "named lines": lambda events: (lines(events), {"Content_Type": "application/x-ndjson"}),
    "gzip": lambda events: (gzip.compress(lines(events)), {"Content_Encoding": "gzip"}),
    "deflate": lambda events: (zlib.compress(lines(events)), {"Content_Encoding": "deflate"}),
    "joined gzip": lambda events: (
        b"".join(gzip.compress(lines([each]) + b"\n") for each in events),
        {"Content_Encoding": "gzip"},
    ),
    "chunked": lambda events: (iter([lines(events)[:9], lines(events)[9:]]), {}),
    "cloudevents": lambda events: (json.dumps(list(map(in_envelope, events))).encode(), {}),
}


@pytest.mark.parametrize("form", BODIES)
def test_good_events_go_through_and_a_bad_one_is_named_by_its_index(server, tenant, form):
    events = [event(name, tenant_id=tenant) for name in "abc"]
    events[1]["ts"] = "05/11/2026"
    body, headers = BODIES[form](events)

    answer = server.ask("/v1/events", body, **headers).json()

    assert (answer["accepted"], [each["index"] for each in answer["rejected"]]) == (2, [1])
    assert "ambiguous" in answer["rejected"][0]["reason"]
    assert list(server.actions(f"tenant_id={tenant}")) == ["a", "c"]


def test_a_binary_cloudevent_takes_its_type_and_time_from_the_headers(server, tenant):
    envelope = {"ce_specversion": "1.0", "ce_id": "1", "ce_source": "/a"}
    envelope |= {"ce_type": "action.recorded", "ce_time": "2026-03-02T12%3A00%3A00Z"}

    server.ask("/v1/events", {"action_id": "a", "tool": "sms", "tenant_id": tenant}, **envelope)

    assert server.actions(f"tenant_id={tenant}")["a"]["ts"] == "2026-03-02T12:00:00Z"


@pytest.mark.parametrize("mode", ["cloudevents", "CloudEvents-Batch"])
def test_a_structured_cloudevent_may_also_have_the_headers_of_a_binary_one(server, tenant, mode):
    envelope = in_envelope(event("a", tenant_id=tenant))
    headers = {f"ce_{name}": value for name, value in envelope.items() if name != "data"}
    body = json.dumps(envelope if mode == "cloudevents" else [envelope]).encode()

    server.ask(
        "/v1/events", body, Content_Type=f"application/{mode}+json; charset=utf-8", **headers
    )

    assert list(server.actions(f"tenant_id={tenant}")) == ["a"]


def test_a_cloudevents_header_is_unquoted_and_then_percent_decoded_once():
    headers = {"ce-id": r'"a \"b\" %2541"', "ce-source": "<%22>", "host": "h"}

    assert cloudevent_attributes(headers) == {"id": 'a "b" %41', "source": '<">'}


def test_parquet_is_imported_as_it_is_uploaded(server, tenant):
    file = parquet_file(action_id=["a"], tool=["sms"], tenantId=[tenant], ts=["5 Nov 2026 14:02"])

    assert server.ask("/v1/imports", file).json()["accepted"] == 1
    assert server.actions(f"tenant_id={tenant}")["a"]["ts"] == "2026-11-05T14:02:00Z"
    assert "cut short" in server.ask("/v1/imports", file[:-9]).data.decode()


def test_an_upload_with_no_known_record_is_refused(server):
    answer = server.ask("/v1/imports", b'[{"name": "desk"}, {"name": "till"}]')

    assert (answer.status, "unknown format" in answer.json()["error"]) == (409, True)


def test_a_written_time_is_for_files_and_not_for_events(server, tenant):
    answer = server.ask("/v1/events", event("a", tenant_id=tenant, ts="5 Nov 2026 14:02")).json()

    assert "is not a time" in answer["rejected"][0]["reason"]


def test_cloudevent_ids_that_are_not_utf8_stay_distinct():
    requests = [SimpleNamespace(headers={"ce-id": text}) for text in ("%FE", "%FF")]

    assert len({ingest._body(request, bytearray()).envelope["id"] for request in requests}) == 2


def test_odd_or_oversized_content_keeps_its_row_and_its_digits(server, tenant):
    results = ["84.10", str(2**70), '"\\ud800"', "[" * 5000 + "]" * 5000, f'"{"x" * 3_000_000}"']
    body = ",".join(
        f'{{"action_id": {n}, "tool": "sms", "tenant_id": "{tenant}", "result": {result}}}'
        for n, result in enumerate(results)
    )

    assert server.ask("/v1/events", f"[{body}]".encode()).json()["accepted"] == 5

    text = server.ask(f"/v1/actions?tenant_id={tenant}").data.decode()
    assert [f'"result":{result}' in text for result in results[:3]] == [True] * 3
    assert text.count('"shortened":true') == 2


def test_a_redacted_field_is_stored_nowhere_and_a_reject_is_kept(server, tenant):
    paid = event("p", "pay", tenant_id=tenant, args={"card": CARD})
    body = lines([paid, paid | {"ts": "soon"}]) + b"\n" + lines([paid])[:-20]

    answer = server.ask("/v1/events", body)

    assert [each["index"] for each in answer.json()["rejected"]] == [1, 2]
    assert server.actions(f"tenant_id={tenant}")["p"]["args"] == {"card": "[redacted]"}
    kept = server.command.json("rejects", "--limit", 2)["rejects"]
    assert {each["place"] for each in kept} == {f"HTTP from admin, line {n}" for n in (2, 3)}
    files = [path for path in server.command.folder.rglob("*.sqlite*") if path.is_file()]
    seen = [answer.data, repr(kept).encode(), *(path.read_bytes() for path in files)]
    assert len(files) > 1
    assert not any(CARD.encode() in each for each in seen)


def bomb(megabytes):
    packer, zeros = zlib.compressobj(wbits=31), bytes(bounds.MB)
    first = packer.compress(zeros) + packer.flush(zlib.Z_FULL_FLUSH)
    return first + (packer.compress(zeros) + packer.flush(zlib.Z_FULL_FLUSH)) * megabytes


TOO_MUCH = {
    "declared": lambda first: (first + b" " * bounds.BODY_BYTES, {}),
    "chunked": lambda first: (iter([first, *[b" " * bounds.MB] * 32]), {"Connection": "close"}),
    "a bomb": lambda first: (gzip.compress(first) + bomb(8000), {"Content_Encoding": "gzip"}),
    "too many": lambda first: (first + b"{}\n" * bounds.BODY_EVENTS, {}),
}


@pytest.mark.parametrize("how", TOO_MUCH)
def test_a_body_past_a_limit_is_refused_whole_and_in_little_memory(server, tenant, how):
    body, headers = TOO_MUCH[how](lines([event("first", tenant_id=tenant)]) + b"\n")
    before = peak_megabytes(server.process)

    answer = server.ask("/v1/events", body, **headers)

    assert answer.status == 413
    assert "32 MB" in answer.json()["error"] or "100,000" in answer.json()["error"]
    assert peak_megabytes(server.process) - before < 250
    assert server.actions(f"tenant_id={tenant}") == {}


@pytest.mark.parametrize(
    ("body", "encoding", "status", "cause"),
    [
        (gzip.compress(b"{}")[:-4], "gzip", 400, "cut short"),
        (b"{}", "gzip", 400, "Content-Encoding"),
        (gzip.compress(b"{}"), "identity", 400, "Content-Encoding: gzip"),
        (b"{}", "br", 415, "'br'"),
    ],
    ids=["cut short", "not gzip", "gzip unannounced", "brotli"],
)
def test_a_body_that_does_not_unpack_says_why(server, body, encoding, status, cause):
    answer = server.ask("/v1/events", body, Content_Encoding=encoding)

    assert (answer.status, cause in answer.json()["error"]) == (status, True)


@settings(max_examples=60)
@given(
    body=st.binary(max_size=60) | st.text('{}[]",: \n\\1e', max_size=30).map(str.encode),
    path=st.sampled_from(["/v1/events", "/v1/traces", "/v1/tokens"]),
    kind=st.sampled_from(["application/json", "application/x-protobuf", "application/x-ndjson"]),
)
def test_no_body_is_the_servers_fault(server, body, path, kind):
    assert server.ask(path, body, Content_Type=kind).status in (200, 400)


def test_when_too_much_is_in_flight_it_says_to_come_back_and_then_takes_more(server, tenant):
    head = f"POST /v1/events HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {ADMIN}\r\n"
    head += f"Content-Length: {bounds.BODY_BYTES}\r\n\r\n"

    with ExitStack() as stack:
        senders = []
        for _ in range(bounds.BYTES_IN_FLIGHT // bounds.BODY_BYTES + 1):
            senders.append(
                stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            )
            senders[-1].sendall(head.encode() + b" " * (bounds.BODY_BYTES - 10))
        [turned_away, *_], _, _ = select.select(senders, [], [], 90)
        answer = turned_away.recv(1000).lower()

    assert (answer.split()[1], b"retry-after: 1\r" in answer) == (b"429", True)
    large = event("a", tenant_id=tenant, result="x" * 1000)
    eventually(lambda: server.ask("/v1/events", large).status == 200)


def test_an_array_with_broken_framing_stores_nothing(server, tenant):
    good = json.dumps(event("a", tenant_id=tenant))

    answer = server.ask("/v1/events", f'[{good},{{"tool": "5" disk"}},{good}]'.encode())

    assert (answer.status, server.actions(f"tenant_id={tenant}")) == (400, {})
