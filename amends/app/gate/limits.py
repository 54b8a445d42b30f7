"""Sets, removes and lists limits. Setting needs the log alone, so a zero works with no database."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from pydantic import ValidationError

from amends.app.arguments import Matching, Name, Who
from amends.app.gate import filter_matches
from amends.app.names_and_notes import checked_name, checked_note
from amends.app.queries import filters
from amends.app.queries.freshness import AsOf, freshen
from amends.app.wiring import Ledger
from amends.domain.access.tokens import ADMIN, Holder
from amends.domain.errors import AmendsError, Misuse, NotFound, explain, quoted
from amends.domain.gate import controls
from amends.domain.gate.controls import LimitRemoved
from amends.domain.values.money import EXACT, countable, minor_digits, parse_amount, with_decimals
from amends.domain.values.times import parse_duration, spoken_span
from amends.streams.gate.gate import Gate


@dataclass(frozen=True)
class LimitRequest:
    name: str
    by: Who
    match: Matching
    amount: str | None = None
    currency: str | None = None
    count: int | None = None
    per: str | None = None
    note: str | None = None


class Limit(filters.Warned):
    """`used` and `left` are decimal text for an `amount`, and numbers for a `count`."""

    name: str
    agent_id: str | None
    tool: str | None
    prompt_version: str | None
    tenant_id: str | None
    amount: str | None
    currency: str | None
    count: int | None
    per: str | None
    used: str | int
    left: str | int
    by: str
    note: str | None
    since: datetime


class Limits(filters.Warned):
    limits: list[Limit]
    as_of: AsOf | None


async def set_limit(
    gate: Gate, asked: LimitRequest, asker: Holder = ADMIN, ledger: Ledger | None = None
) -> Limits:
    """Cap what matches, by money or by count, for all agents together. 0 stops it all."""
    known = await gate.controls_log.now()
    match, *others = filter_matches.to_set(asked.match, asker, known.keyring)
    if others:
        raise Misuse("match.tenant_id: is required, since the token has several tenants.")
    if any(each.name == asked.name and not _is_own(each, asker) for each in known.rules.limits):
        raise AmendsError(f"The name {asked.name!r} is taken. Nothing was changed.")
    await gate.controls_log.append(_entry(replace(asked, match=match)))
    warnings = await filters.warnings_of_new_rules(ledger, [match])
    return {"limits": await _in_force(gate, asker), "as_of": None, "warnings": warnings}


async def remove_limit(gate: Gate, name: Name, by: Who, asker: Holder = ADMIN) -> Limits:
    """Remove a limit. Set again, it starts from nothing."""
    rules = (await gate.controls_log.now()).rules
    if not any(each.name == name and _is_own(each, asker) for each in rules.limits):
        raise NotFound(f"There is no limit {quoted(name)}. See `amends limit list`.")
    removed = LimitRemoved(name=name, at=datetime.now(UTC), by=checked_name(by, "--by"))
    await gate.controls_log.append(removed)
    return {"limits": await _in_force(gate, asker), "as_of": None}


async def list_limits(ledger: Ledger) -> Limits:
    """The limits, and what each has used."""
    as_of = await freshen(ledger)
    found = await _in_force(ledger.gate, ledger.asker)
    warnings = await filters.warn_on_rows(ledger, found)
    return {"limits": found, "as_of": as_of, "warnings": warnings}


def _is_own(limit: controls.Limit, asker: Holder) -> bool:
    """What a limit on all tenants has used would tell of the others."""
    return not asker.tenants or limit.match.tenant_id in asker.tenants


def _entry(asked: LimitRequest) -> controls.Limit:
    if (asked.amount is None) == (asked.count is None):
        raise Misuse("Give --amount with --currency, or --count.")
    if (asked.amount is None) != (asked.currency is None):
        raise Misuse("--amount and --currency go together.")
    try:
        flag = "--count" if asked.amount is None else "--amount"
        if (cap := parse_amount(asked.amount if asked.count is None else asked.count)) < 0:
            raise ValueError("cannot be below zero")
        flag = "--per"
        per = None if asked.per is None else parse_duration(asked.per)
        if per is not None and per.total_seconds() < 1:
            raise ValueError("should be a second or longer")
    except ValueError as error:
        raise Misuse(f"{flag}: {error}.") from None
    try:
        return controls.Limit(
            name=checked_name(asked.name, "name"),
            match=asked.match,
            cap=Decimal(with_decimals(abs(cap), 0)),
            currency=asked.currency,
            per=per,
            at=datetime.now(UTC),
            by=checked_name(asked.by, "--by"),
            note=checked_note(asked.note, "--note"),
        )
    except ValidationError as error:
        raise Misuse(f"--{explain(error)}.") from None


async def _in_force(gate: Gate, asker: Holder) -> list[Limit]:
    rules = (await gate.controls_log.now()).rules
    if not (found := [each for each in rules.limits if _is_own(each, asker)]):
        return []
    await gate.follow()
    used = await gate.reservations.used([limit.room for limit in found])
    return [_listed(*pair) for pair in zip(found, used, strict=True)]


def _listed(limit: controls.Limit, used: Decimal) -> Limit:
    def written(number: Decimal) -> Any:
        if not limit.currency:
            return int(number)
        return with_decimals(countable(number), minor_digits(limit.currency))

    return Limit(
        name=limit.name,
        agent_id=limit.match.agent_id,
        tool=limit.match.tool,
        prompt_version=limit.match.prompt_version,
        tenant_id=limit.match.tenant_id,
        amount=written(limit.cap) if limit.currency else None,
        currency=limit.currency,
        count=None if limit.currency else written(limit.cap),
        per=None if limit.per is None else spoken_span(limit.per),
        used=written(used),
        left=written(max(EXACT.subtract(limit.cap, used), Decimal())),
        by=limit.by,
        note=limit.note,
        since=limit.at,
    )
