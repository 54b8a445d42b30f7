"""Parses and formats times and durations. The machine's time zone is never used."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from amends.domain.errors import quoted

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
LATEST = datetime(2262, 1, 1, tzinfo=UTC)  # ClickHouse's DateTime64 reaches no further.

TIME_SCHEMA = {
    "description": "ISO 8601, in UTC if it has no zone; or an epoch in s, ms, us or ns.",
    "type": ["string", "number"],
    "minimum": 0,
    "pattern": (
        r"^(\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?"
        r"|\d{9,19}(\.\d+)?)$"
    ),
}

_NUMBER = re.compile(r"\d{1,20}(\.\d+)?([eE]\+?\d{1,2})?", re.ASCII)
# A date that starts with the day or the month, or digits that may be a date or an epoch.
_AMBIGUOUS = re.compile(r"\d{1,2}[/.-]\d{1,2}[/.-]\d{2,4}\b|20\d{6}(\d{6})?$")
_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([a-z]+)", re.ASCII)
_BUSINESS_DAYS = re.compile(r"(\d{1,3}) business days?", re.ASCII)
_SECONDS = {
    name: seconds
    for seconds, names in {
        0.001: "ms",
        1: "s sec second seconds",
        60: "m min minute minutes",
        3600: "h hour hours",
        86_400: "d day days",
        604_800: "w week weeks",
    }.items()
    for name in names.split()
}
_MAX_DURATION = timedelta(days=36_500)


def parse_time(value: object) -> datetime:
    """Read ISO 8601, or an epoch in seconds, milliseconds, microseconds or nanoseconds."""
    moment = _parse_unbounded(value)
    if not EPOCH <= moment <= LATEST:
        raise ValueError(f"{quoted(value)} is not between {EPOCH.year} and {LATEST.year}")
    return moment if moment.tzinfo is UTC else moment.astimezone(UTC)


def parse_clamped_time(value: object) -> datetime:
    """Read a time, but clamp it to the supported range, so that `9999-12-31` means never."""
    return min(max(_parse_unbounded(value), EPOCH), LATEST).astimezone(UTC)


def parse_time_or_ago(text: str, now: datetime) -> datetime:
    """Read one end of a window: a time, or `2h` for two hours ago."""
    if re.fullmatch(r"[1-9]\d{0,7}", text):
        raise ValueError(f"{quoted(text)} is ambiguous: write a whole date, or a unit as in 2h")
    return parse_clamped_time(now - parse_duration(text) if _DURATION.fullmatch(text) else text)


def parse_time_or_ahead(text: str, now: datetime) -> datetime:
    """Read a time, or `30d` for thirty days from now."""
    if re.fullmatch(r"\d{1,8}", text := text.strip()):
        raise ValueError(f"{quoted(text)} is ambiguous: write a whole date, or a unit as in 30d")
    return now + parse_duration(text) if _DURATION.fullmatch(text) else parse_time(text)


def parse_duration(text: object) -> timedelta:
    match = _DURATION.fullmatch(text.strip()) if isinstance(text, str) else None
    if not match or match[2] not in _SECONDS:
        raise ValueError(f'{quoted(text)} is not a duration such as "30s", "15m", "2h" or "30d"')
    seconds = float(match[1]) * _SECONDS[match[2]]
    if seconds > _MAX_DURATION.total_seconds():
        raise ValueError(f"{quoted(text)} is longer than 100 years")
    return timedelta(seconds=seconds)


def format_time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"


def format_duration(span: timedelta) -> str:
    """Format for `parse_duration`, in the largest unit that gives a whole number."""
    for unit in ("d", "h", "m", "s"):
        if span and not span % (step := timedelta(seconds=_SECONDS[unit])):
            return f"{span // step}{unit}"
    return f"{span.total_seconds():g}s"


@dataclass(frozen=True)
class Deadline:
    """A length of time. Business days are Monday to Friday in UTC, with no holidays."""

    span: timedelta = timedelta()
    business_days: int = 0

    @classmethod
    def parse(cls, text: object) -> "Deadline":
        if isinstance(text, str) and (match := _BUSINESS_DAYS.fullmatch(text.strip())):
            return cls(business_days=int(match[1]))
        return cls(parse_duration(text))

    def after(self, start: datetime) -> datetime:
        end, days_left = start + self.span, self.business_days
        while days_left:
            end += timedelta(days=1)
            days_left -= end.weekday() < 5
        return end


def _parse_unbounded(value: object) -> datetime:
    text = str(value).strip()
    try:
        if text[4:5] != "-" and _NUMBER.fullmatch(text):
            if _AMBIGUOUS.match(text):
                raise ValueError(text)
            return _from_epoch(Decimal(text))
        moment = datetime.fromisoformat(text.upper().removesuffix(" UTC"))
    except (ValueError, OverflowError):
        problem = "is ambiguous" if _AMBIGUOUS.match(text) else "is not a time"
        raise ValueError(
            f"{quoted(value)} {problem}: write it as 2026-11-05T14:00:00Z, or as an epoch"
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _from_epoch(number: Decimal) -> datetime:
    # 10**11 seconds is the year 5138 and 10**11 milliseconds is 1973, so size tells the unit.
    while number >= 10**11:
        number /= 1000
    return EPOCH + timedelta(microseconds=int(number * 1_000_000))
