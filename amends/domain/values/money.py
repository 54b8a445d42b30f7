"""Amounts are exact decimals in major units."""

from collections.abc import Iterable
from decimal import ROUND_CEILING, Context, Decimal, InvalidOperation

from amends.domain import bounds

NO_CURRENCY = "null"
AMOUNT_SCHEMA = {
    "description": "An exact decimal in major units. As text it keeps its digits in any language.",
    "type": ["string", "number"],
    "exclusiveMinimum": -(10**bounds.AMOUNT_DIGITS),
    "exclusiveMaximum": 10**bounds.AMOUNT_DIGITS,
    "pattern": rf"^-?\d{{1,{bounds.AMOUNT_DIGITS}}}(\.\d+)?$",
}

# The context for adding amounts, because the default context would round their sums.
EXACT = Context(prec=80, rounding=ROUND_CEILING)

_MINOR_DIGITS = {
    currency: digits
    for digits, currencies in {
        0: "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX UYI VND VUV XAF XOF XPF",
        3: "BHD IQD JOD KWD LYD OMR TND",
        4: "CLF UYW",
    }.items()
    for currency in currencies.split()
}


def minor_digits(currency: str | None) -> int:
    """Return the currency's number of decimals in ISO 4217, or 2 for an unknown currency."""
    return _MINOR_DIGITS.get(currency or "", 2)


def parse_amount(value: object, shift: int = 0) -> Decimal:
    """Read an amount, and move its decimal point `shift` places to the right."""
    try:
        amount = Decimal(str(value))
    except InvalidOperation:
        amount = None
    if amount is None or not amount.is_finite():
        raise ValueError("should be a decimal number such as 84.10, with no symbol or separator")
    if not -2 * bounds.AMOUNT_DIGITS <= amount.adjusted() + shift < bounds.AMOUNT_DIGITS:
        raise ValueError(f"is out of range: at most {bounds.AMOUNT_DIGITS} digits before the point")
    return amount.scaleb(shift) if shift else amount


def round_for_sums(amount: Decimal) -> Decimal:
    """Round up to 18 decimals, so that sums are exact, and drop trailing zeros."""
    rounded = EXACT.quantize(amount, smallest := Decimal("1e-18"))
    if rounded.adjusted() > max(amount.adjusted(), bounds.AMOUNT_DIGITS - 1):
        rounded = EXACT.subtract(rounded, smallest)  # Rounding up must not put it out of range.
    return rounded.normalize(EXACT)


def amount_in(fields: object) -> Decimal | None:
    try:
        return parse_amount(fields["amount"]) if isinstance(fields, dict) else None
    except (KeyError, ValueError):
        return None


def with_decimals(number: Decimal, least: int) -> str:
    """Format with every significant digit, and at least `least` decimals."""
    whole, _, fraction = format(number, "f").partition(".")
    fraction = fraction.rstrip("0").ljust(least, "0")
    return f"{whole}.{fraction}" if fraction else whole


def format_totals(totals: Iterable[tuple[str, Decimal]]) -> dict[str, str]:
    return {
        currency: with_decimals(total, minor_digits(currency)) for currency, total in sorted(totals)
    }
