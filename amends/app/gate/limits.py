"""Sets, removes and lists limits. Setting a limit works even while the database is down."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from pydantic import ValidationError

from amends.app.arguments import Author, Name, StrictMatch, checked_name, checked_note
from amends.app.gate import filter_matches, spellings
from amends.app.gate.freezes import RuleFields, rule_fields
from amends.app.queries import filters
from amends.app.queries.freshness import AsOf, try_catch_up
from amends.app.wiring import Ledger
from amends.domain.access.tokens import ADMIN, TokenHolder
from amends.domain.errors import AmendsError, Misuse, NotFound, explain_validation, quoted
from amends.domain.gate import controls
from amends.domain.gate.controls import LimitRemoved
from amends.domain.values import money
from amends.domain.values.times import format_duration, parse_duration
from amends.streams.gate.gate import Gate


@dataclass(frozen=True)
class LimitRequest:
    name: str
    by: Author
    match: StrictMatch
    amount: str | None = None
    currency: str | None = None
    count: int | None = None
    per: str | None = None
    note: str | None = None


class Limit(RuleFields):
    """`used` and `left` are decimal strings for a money limit, and integers for a count limit."""

    name: str
    amount: str | None
    currency: str | None
    count: int | None
    per: str | None
    used: str | int
    left: str | int


class Limits(filters.WithWarnings):
    limits: list[Limit]
    as_of: AsOf | None


async def set_limit(
    gate: Gate, arguments: LimitRequest, asker: TokenHolder = ADMIN, ledger: Ledger | None = None
) -> Limits:
    """Cap the money or count of matching writes across all agents. A cap of 0 stops them all."""
    current = await gate.controls_log.current()
    match, *others = filter_matches.resolve_for_setting(arguments.match, asker, current.keyring)
    if others:
        raise Misuse("match.tenant_id: is required, since the token has several tenants.")
    name = arguments.name
    if any(limit.name == name and not _is_visible(limit, asker) for limit in current.rules.limits):
        raise AmendsError(f"The name {name!r} is taken. Nothing was changed.")
    limit = _parse_limit(replace(arguments, match=match))
    # Only what may be refused waits for the database, because a limit of 0 is an emergency stop.
    checked = await spellings.check(ledger, [match]) if spellings.may_be_a_list(match) else None
    if checked and len(checked.meant) > 1:
        field = next(f for f, value in match if len({getattr(m, f) for m in checked.meant}) > 1)
        raise Misuse(f"{field}: a limit takes one value. Set a separate limit for each.")
    await gate.controls_log.append(limit)
    [meant], warnings = checked or await spellings.check(ledger, [match])
    if meant != match:
        await gate.controls_log.append(limit.replace(match=meant))
    return {"limits": await _list_visible(gate, asker), "as_of": None, "warnings": warnings}


async def remove_limit(gate: Gate, name: Name, by: Author, asker: TokenHolder = ADMIN) -> Limits:
    """Remove a limit and forget its usage. If it is set again, it counts from zero."""
    rules = (await gate.controls_log.current()).rules
    if not any(limit.name == name and _is_visible(limit, asker) for limit in rules.limits):
        raise NotFound(f"There is no limit {quoted(name)}. See `amends limit list`.")
    removed = LimitRemoved(name=name, at=datetime.now(UTC), by=checked_name(by, "--by"))
    await gate.controls_log.append(removed)
    return {"limits": await _list_visible(gate, asker), "as_of": None}


async def list_limits(ledger: Ledger) -> Limits:
    """List the limits, with how much of each is used and left."""
    as_of = await try_catch_up(ledger)
    visible = await _list_visible(ledger.gate, ledger.requester)
    warnings = await filters.check_listed_rules(ledger, visible)
    return {"limits": visible, "as_of": as_of, "warnings": warnings}


def _is_visible(limit: controls.Limit, asker: TokenHolder) -> bool:
    """A tenant-restricted token sees no global limit, whose usage includes other tenants."""
    return not asker.tenants or limit.match.tenant_id in asker.tenants


def _parse_limit(arguments: LimitRequest) -> controls.Limit:
    if (arguments.amount is None) == (arguments.count is None):
        raise Misuse("Give --amount with --currency, or --count.")
    if (arguments.amount is None) != (arguments.currency is None):
        raise Misuse("--amount and --currency go together.")
    try:
        flag = "--count" if arguments.amount is None else "--amount"
        cap = money.parse_amount(arguments.amount if arguments.count is None else arguments.count)
        if cap < 0:
            raise ValueError("cannot be below zero")
        flag = "--per"
        per = None if arguments.per is None else parse_duration(arguments.per)
        if per is not None and per.total_seconds() < 1:
            raise ValueError("should be a second or longer")
    except ValueError as error:
        raise Misuse(f"{flag}: {error}.") from None
    try:
        return controls.Limit(
            name=checked_name(arguments.name, "name"),
            match=arguments.match,
            cap=Decimal(money.with_decimals(abs(cap), 0)),
            currency=arguments.currency,
            per=per,
            at=datetime.now(UTC),
            by=checked_name(arguments.by, "--by"),
            note=checked_note(arguments.note, "--note"),
        )
    except ValidationError as error:
        raise Misuse(f"--{explain_validation(error)}.") from None


async def _list_visible(gate: Gate, asker: TokenHolder) -> list[Limit]:
    rules = (await gate.controls_log.current()).rules
    if not (visible := [limit for limit in rules.limits if _is_visible(limit, asker)]):
        return []
    await gate.follow()
    used = await gate.reservations.used([limit.budget for limit in visible])
    return [_describe_limit(*pair) for pair in zip(visible, used, strict=True)]


def _describe_limit(limit: controls.Limit, used: Decimal) -> Limit:
    def to_json(number: Decimal) -> Any:
        if not limit.currency:
            return int(number)
        return money.with_decimals(money.round_for_sums(number), money.minor_digits(limit.currency))

    return Limit(
        name=limit.name,
        **rule_fields(limit.match, limit),
        amount=to_json(limit.cap) if limit.currency else None,
        currency=limit.currency,
        count=None if limit.currency else to_json(limit.cap),
        per=None if limit.per is None else format_duration(limit.per),
        used=to_json(used),
        left=to_json(max(money.EXACT.subtract(limit.cap, used), Decimal())),
    )
