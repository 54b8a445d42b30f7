"""Reads times as people and spreadsheets write them, where there is only one way to read them.

dateutil guesses: it fills in what is missing, takes a zone's name from the machine, and reads
`GMT+1` as an hour behind. So it never sees the zone, and its answer is checked against the text.
"""

import re
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from typing import Any

from amends.domain.errors import Unreadable, quoted
from amends.domain.events.models import TIME_FIELDS
from amends.domain.values.times import EPOCH, parse_clamped_time, parse_time

_MAX_CHARS = 100
_CLOCK = re.compile(
    r"""(?:\s+ | (?<=\d)T | (?<=\d{4}):)
    (?P<clock> \d\d?:\d\d (?::\d\d (?:[.,]\d+)?)? (?:\s?[AP]\.?M\b\.?)? | \d\d?\s?[AP]\.?M\b\.? )
    \s* (?P<zone> [A-Z_/]*)
    \s* (?: (?P<sign>[+-]) (?P<hours>[01]?\d) (?::?(?P<minutes>[0-5]\d))? (?:\s\(.*\))? )?
    (?P<year> \s*\b\d{4})? $""",
    re.IGNORECASE | re.VERBOSE,
)
_UTC_NAMES = ("", "Z", "UT", "UTC", "GMT")
_YEAR = re.compile(r"(?<!\d)\d{4}(?!\d)")
_OTHER_DEFAULT = EPOCH.replace(year=1972, month=12, day=20)
# Such a member may also be a duration or a label, so it counts only if it reads as a time.
_LIKELY_TIMES = (
    "created_at", "createdAt", "created", "create_time", "started_at", "startedAt", "start_time",
    "startTime", "time", "datetime", "date",
)  # fmt: skip


def likely_time(record: dict[str, Any]) -> Any:
    """Return the time of a record that has no `ts`, if it has one under a common name.

    An ambiguous time is returned if there is no other, so that the record is rejected for it.
    """
    times = [(time, why_no_time(time)) for name in _LIKELY_TIMES if (time := record.get(name))]
    ambiguous = (time for time, why in times if why and "because it may be" in why)
    return next((time for time, why in times if not why), None) or next(ambiguous, None)


def why_no_time(ts: object) -> str | None:
    try:
        # A small number counts from the start of the call, and is no day in 1970.
        if parse_time(with_iso_times({"ts": ts})["ts"]).year == 1970:
            return f"{quoted(ts)} is too small to be an epoch"
    except ValueError as error:
        return str(error).removeprefix("ts: ")
    return None


def with_iso_times(fields: dict[str, Any]) -> dict[str, Any]:
    """Rewrite an event's times so that any reader of the log accepts them, or raise Unreadable."""
    rewritten = {}
    for name in TIME_FIELDS:
        if isinstance(text := fields.get(name), str) and not _is_iso_or_epoch(text):
            try:
                rewritten[name] = _parse(" ".join(text.split())).isoformat()
            except (ValueError, ArithmeticError) as error:
                cause = error if isinstance(error, Unreadable) else "is not a time"
                raise Unreadable(
                    f"{name}: {quoted(text)} {cause}: write it as 2026-11-05T14:00:00+00:00"
                ) from None
    return fields | rewritten


def _is_iso_or_epoch(text: str) -> bool:
    with suppress(ValueError):
        return text.isdecimal() or bool(parse_clamped_time(text))
    return False


def _parse(text: str) -> datetime:
    from dateutil import parser  # Most files have only ISO times.

    if len(text) > _MAX_CHARS:
        raise ValueError(text)
    if not (match := _CLOCK.search(text)):
        return _parse_date(text)
    day = _parse_date(f"{text[: match.start()]} {match['year'] or ''}")
    if match["zone"].upper() not in _UTC_NAMES:
        raise Unreadable(f"names the zone {match['zone']}, and not its offset")
    offset = timedelta(hours=int(match["hours"] or 0), minutes=int(match["minutes"] or 0))
    moment: datetime = parser.parse(match["clock"], default=day, ignoretz=True)
    return moment.replace(tzinfo=timezone(-offset if match["sign"] == "-" else offset))


def _parse_date(text: str) -> datetime:
    """Read the date twice, with other defaults and in the other order, to expose any guess."""
    from dateutil import parser

    numbers = re.findall(r"\d+", text)
    if len(numbers) > 3 or ":" in text or any(len(n) not in (1, 2, 4) for n in numbers):
        raise ValueError(text)
    day: datetime = parser.parse(text, default=EPOCH, ignoretz=True)
    is_year_first = bool(_YEAR.match(text.lstrip()))
    other = parser.parse(text, default=_OTHER_DEFAULT, dayfirst=not is_year_first, ignoretz=True)
    if f"{day.year:04}" not in numbers:
        raise Unreadable("is ambiguous, because it has no year of four digits")
    if (day.day, day.month) == (other.month, other.day) and day != other:
        raise Unreadable(f"is ambiguous, because it may be {_in_words(other)} or {_in_words(day)}")
    if day != other or day.time() != EPOCH.time():
        raise Unreadable("is not a whole date")
    return day.replace(tzinfo=EPOCH.tzinfo)


def _in_words(day: datetime) -> str:
    return f"{day.day} {day:%B}"
