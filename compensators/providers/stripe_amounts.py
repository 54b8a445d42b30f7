"""Computes how much a Stripe undo returns, and converts between amounts and Stripe's integers."""

from decimal import Decimal
from fractions import Fraction

from stripe import PaymentIntent

from amends.domain.errors import quoted
from amends.domain.undo.compensation import Failed, Undo
from amends.domain.values.money import parse_amount

# Each currency's decimals in Stripe's integers (not always ISO 4217's), and its smallest step.
_CENTS = (2, 1)
_NO_DECIMALS = "bif clp djf gnf jpy kmf krw mga pyg rwf vnd vuv xaf xof xpf"
_UNITS = {
    **dict.fromkeys(_NO_DECIMALS.split(), (0, 1)),
    **dict.fromkeys(("isk", "ugx"), (2, 100)),
    **dict.fromkeys(("bhd", "jod", "kwd", "omr", "tnd"), (3, 10)),
}
# Any other name is refused, since a misspelt `amount` would otherwise refund everything.
_PARAMS = ("amount", "already_refunded", "currency", "message", "reason")


def amount_owed(undo: Undo, payment: PaymentIntent, most: int) -> int:
    """Return how much to give back of a payment of `most`. Both are in Stripe's units."""
    for name, value in undo.params.items():
        if name not in _PARAMS and value not in (payment.id, undo.action["external_ref"]):
            raise Failed(f"params has {quoted(name)}, which is not one of {', '.join(_PARAMS)}")
    currency = payment.currency
    for stated in (undo.action.get("currency"), undo.params.get("currency")):
        if stated is not None and str(stated).lower() != currency:
            raise Failed(f"{payment.id} is in {currency.upper()}, not {quoted(stated)}")
    if (charged := undo.action.get("amount")) is not None:
        if currency == "mga" and charged * 100 == most:  # ISO 4217 has decimals there, Stripe none.
            raise Failed(f"the action has {charged} MGA for {most} MGA: set amount_unit to major")
        most = _units(min(charged, in_major_units(most, currency)), currency, "the action's amount")
    owed = amount_param(undo, "amount", currency) if "amount" in undo.params else most
    if not 0 < owed <= most:
        maximum = f"{in_major_units(most, currency)} {currency.upper()}"
        raise Failed(f"the amount should be above zero and at most the {maximum} that was charged")
    return owed


def amount_param(undo: Undo, name: str, currency: str) -> int:
    try:
        return _units(parse_amount(undo.params.get(name, 0)), currency, f"params.{name}")
    except ValueError as error:
        raise Failed(f"params.{name} {error}") from None


def _units(amount: Decimal, currency: str, what: str) -> int:
    decimals, step = _UNITS.get(currency, _CENTS)
    units = Fraction(amount) * 10**decimals  # A Decimal would round at 28 digits.
    if units % step:
        raise Failed(
            f"{what} should be a multiple of {in_major_units(step, currency)} {currency.upper()}"
        )
    return int(units)


def in_major_units(units: int, currency: str) -> Decimal:
    return Decimal(units).scaleb(-_UNITS.get(currency, _CENTS)[0])
