import json
import re

import pytest

from amends.app.ingest.file_import import import_files
from amends.domain.errors import Unreadable
from amends.formats.written_times import with_iso_times


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2026/11/05 14:02", "05T14:02:00+00:00"),
        ("5 Nov 2026 14:02", "05T14:02:00+00:00"),
        ("Nov 5, 2026 2:02\u202fPM", "05T14:02:00+00:00"),
        ("November 5th, 2026 at 12am", "05T00:00:00+00:00"),
        ("15.11.2026", "15T00:00:00+00:00"),
        ("15/11/2026 9:02:10,5", "15T09:02:10.500000+00:00"),
        ("11/15/2026", "15T00:00:00+00:00"),
        ("11/11/2026", "11T00:00:00+00:00"),
        ("Thu, 05 Nov 2026 14:02:10 -0500", "05T14:02:10-05:00"),
        ("Thu Nov 05 2026 14:02:10 GMT+0100 (Central European Time)", "05T14:02:10+01:00"),
        ("Thu Nov  5 14:02:10 UTC 2026", "05T14:02:10+00:00"),
        ("05/Nov/2026:14:02:10 +0530", "05T14:02:10+05:30"),
    ],
)
def test_a_time_with_one_reading_is_read(text, expected):
    assert with_iso_times({"ts": text}) == {"ts": f"2026-11-{expected}"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("05/11/2026", "is ambiguous, because it may be 5 November or 11 May"),
        ("05.11.2026 14:02", "is ambiguous, because it may be 5 November or 11 May"),
        ("15.11.26", "is ambiguous, because it has no year of four digits"),
        ("5 Nov 14:02", "is ambiguous, because it has no year of four digits"),
        ("Nov 2026", "is not a whole date"),
        ("1/2026", "is not a whole date"),
        ("Thu Nov 2026", "is not a whole date"),
        ("5 Nov 2026 1402", "is not a whole date"),
        ("5 Nov 2026 14:02 CST", "names the zone CST, and not its offset"),
        ("2026-11-05 14:02 Europe/Oslo", "names the zone Europe/Oslo, and not its offset"),
        ("5 Nov 2026 14:02 (CET)", "is not a time"),
        ("5 Nov 2026 CET", "is not a time"),
        ("5 Nov 2026 14:02 AM", "is not a time"),
        ("31/02/2026", "is not a time"),
        ("14:02", "is not a time"),
    ],
)
def test_no_part_of_a_time_is_guessed(text, cause):
    with pytest.raises(Unreadable, match=re.escape(f"ts: '{text}' {cause}: write it as 2026-")):
        with_iso_times({"ts": text})


async def test_every_format_has_written_times_and_a_reject_names_its_line(ledger, tmp_path):
    when = "5 Nov 2026 15:02 +01:00"
    call = {"id": "x", "function": {"name": "sms", "arguments": "{}"}}
    chat = {"id": "c", "ts": when, "messages": [{"role": "assistant", "tool_calls": [call]}]}
    files = {
        tmp_path / "csv": f"action_id,tool,Timestamp\na,sms,{when}\nz,sms,05/11/2026",
        tmp_path / "json": json.dumps([{"action_id": "b", "tool": "sms", "decidedAt": when}, chat]),
    }
    for path, text in files.items():
        path.write_text(text)

    answer = await import_files(ledger.ledger, [*map(str, files)], {"windowUntil": "31/12/2026"})

    times = [(str(row["ts"]), str(row["window_until"])) for row in await ledger.actions()]
    assert times == [("2026-11-05 14:02:00+00:00", "2026-12-31 00:00:00+00:00")] * 3
    assert [reject["place"] for reject in answer["first_rejects"]] == ["csv, line 3"]


async def test_a_row_with_no_ts_is_dated_by_its_created_at(ledger, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("action_id,tool,ts,created_at\na,sms,,5 Nov 2026\nb,sms,2026-11-06,5 Nov 2026")

    await import_files(ledger.ledger, [str(path)], {})

    assert {row["action_id"]: row["ts"].day for row in await ledger.actions()} == {"a": 5, "b": 6}
