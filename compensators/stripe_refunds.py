"""Undoes a Stripe payment: cancels an authorisation, and refunds a capture."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from fractions import Fraction
from typing import Any

import stripe
from requests import Session
from stripe import PaymentIntent, Refund, StripeClient
from stripe.params import RefundCreateParams

from amends.compensators import ready_made
from amends.compensators.ready_made import ErrorReply, NotKnown, Refused
from amends.ledger.accounts import StripeAccounts
from amends.ledger.compensation import Accepted, Busy, Failed, Outcome, Superseded, Undo, Undone
from amends.ledger.errors import quoted
from amends.ledger.money import parse_amount

# The decimals in Stripe's integers, which are not always ISO 4217's, and the least step.
_CENTS = (2, 1)
_NO_DECIMALS = "bif clp djf gnf jpy kmf krw mga pyg rwf vnd vuv xaf xof xpf"
_UNITS = {
    **dict.fromkeys(_NO_DECIMALS.split(), (0, 1)),
    **dict.fromkeys(("isk", "ugx"), (2, 100)),
    **dict.fromkeys(("bhd", "jod", "kwd", "omr", "tnd"), (3, 10)),
}
# Any other name is refused, since a misspelt `amount` would otherwise refund everything.
_PARAMS = ("amount", "already_refunded", "currency", "message", "reason")
_DEAD = ("failed", "canceled")
_SHOWN_KEY = re.compile(rb"\b[rs]k_[\w*]+|(?<![\w*])\w*\*{2,}\w*")


class StripeRefunds:
    def __init__(self, accounts: StripeAccounts, environment: Mapping[str, str]) -> None:
        self._accounts, self._environment = accounts, environment
        stripe.enable_telemetry = False  # The SDK has no such switch on a client.

    def problems(self) -> list[str]:
        return self._accounts.problems(self._environment)

    def undo(self, undo: Undo) -> Outcome | Accepted:
        with self._client(undo) as client:
            payment = _payment(client, undo.action.get("external_ref"))
            if payment.status.startswith("requires_"):
                payment = _cancel(client, undo, payment)
            if payment.status == "canceled":
                return Outcome("cancelled", payment.id, _major(payment.amount, payment.currency))
            if payment.status == "processing":
                raise Busy
            if payment.status != "succeeded":
                raise Superseded(["status"])
            if undo.verb == "cancel":
                advice = "it is captured, so to refund it, report it as committed and approve it"
                raise Superseded(["status"], advice)
            return _refund(client, undo, payment)

    def follow(self, undo: Undo, ref: str | None) -> dict[str, Any]:
        with self._client(undo) as client:
            payment = _payment(client, undo.action.get("external_ref"))
            if payment.status == "canceled":
                return _undone("cancelled", payment.id, _major(payment.amount, payment.currency))
            refunds = _refunds(client, payment)
        if ref == payment.id:
            ours, amount = None, payment.amount_received
        elif ours := next((refund for refund in refunds if refund.id == ref), None):
            amount = ours.amount
        else:
            raise NotKnown(f"{payment.id} has no refund {quoted(ref)}")
        if ours and ours.status in _DEAD:
            why = getattr(ours, "failure_reason", None) or ours.status
            return {"failed": f"the refund {ours.id} did not go through: {why}"}
        if _rests_on_all(ours) and _total(refunds) < payment.amount_received:
            return {"failed": f"another refund of {payment.id} did not go through"}
        if not _settled(ours, refunds, payment):
            return {}
        return _undone(_outcome(undo), ref, _major(amount, payment.currency))

    @contextmanager
    def _client(self, undo: Undo) -> Iterator[StripeClient]:
        login = self._accounts.login(undo.action.get("tenant_id", "default"), self._environment)
        with Session() as session:
            session.max_redirects = 0  # A write whose redirect failed would look unsent.
            yield StripeClient(
                login.key,
                stripe_account=login.account,
                base_addresses={"api": self._accounts.api_base},
                max_network_retries=0,
                http_client=_Transport(ready_made.TIMEOUT_SECONDS, session),
            )


def _cancel(client: StripeClient, undo: Undo, payment: PaymentIntent) -> PaymentIntent:
    """Return the payment as it is afterwards, which is captured if a capture came first."""
    if payment.amount_received:
        raise Superseded(["amount_received"])
    if _owed(undo, payment, payment.amount) < payment.amount:
        if "amount" in undo.params:
            raise Failed(f"{payment.id} is not captured, so it can only be cancelled as a whole")
        raise Superseded(["amount"])
    try:
        # Without the undo's key: cancelling twice is harmless, and a refund may need the key yet.
        with _request(writing=True):
            return client.v1.payment_intents.cancel(payment.id)
    except Refused:
        payment = _payment(client, undo.action["external_ref"])
        if payment.status.startswith("requires_"):
            raise
        return payment


def _refund(client: StripeClient, undo: Undo, payment: PaymentIntent) -> Outcome | Accepted:
    owed = _owed(undo, payment, payment.amount_received)
    refunds = _refunds(client, payment)
    if earlier := _made_already(undo, payment, refunds, owed):
        return earlier
    if getattr(payment.latest_charge, "disputed", False):
        raise Superseded(["disputed"])

    marks = {"amends_key": undo.key, "amends_action": _name(undo)}
    order: RefundCreateParams = {"payment_intent": payment.id, "metadata": marks}
    if owed == payment.amount_received:
        # With no amount Stripe refunds what is left, however that changes under us.
        marks["amends_scope"] = "whole"
    elif _total(refunds) != _param(undo, "already_refunded", payment.currency):
        # Another refund may be this very one, made by hand.
        raise Superseded(["amount_refunded"])
    else:
        order["amount"] = owed
    try:
        with _request(writing=True, again=undo.attempt > 1):
            refund = client.v1.refunds.create(order, {"idempotency_key": undo.key})
    except Refused:
        if earlier := _made_already(undo, payment, _refunds(client, payment), owed):
            return earlier
        raise
    return _answer(undo, payment, refund, [refund, *refunds])


def _made_already(
    undo: Undo, payment: PaymentIntent, refunds: list[Refund], owed: int
) -> Outcome | Accepted | None:
    """Stripe forgets a key after a day, so the refunds themselves are the record."""
    live = [refund for refund in refunds if refund.status not in _DEAD]
    keyed = [refund for refund in refunds if _mark(refund, "key") == undo.key]
    same = [each for each in live if (_mark(each, "action"), each.amount) == (_name(undo), owed)]
    if found := keyed or same:
        return _answer(undo, payment, found[0], refunds)
    if _total(live) >= payment.amount_received:
        return _answer(undo, payment, live[0] if len(live) == 1 else None, refunds)
    return None


def _answer(
    undo: Undo, payment: PaymentIntent, refund: Refund | None, refunds: list[Refund]
) -> Outcome | Accepted:
    """A refund that failed is accepted too. `follow` then ends the round, and frees a new key."""
    ref, units = (refund.id, refund.amount) if refund else (payment.id, payment.amount_received)
    amount = _major(units, payment.currency)
    if _settled(refund, refunds, payment):
        return Outcome(_outcome(undo), ref, amount)
    return Accepted(ref, amount)


def _settled(refund: Refund | None, refunds: list[Refund], payment: PaymentIntent) -> bool:
    if refund and refund.status != "succeeded":
        return False
    arrived = sum(each.amount for each in refunds if each.status == "succeeded")
    return not _rests_on_all(refund) or arrived >= payment.amount_received


def _rests_on_all(refund: Refund | None) -> bool:
    """Whether the undo holds only while the payment's refunds add up to the whole of it."""
    return refund is None or _mark(refund, "scope") == "whole"


def _owed(undo: Undo, payment: PaymentIntent, most: int) -> int:
    """What the undo should give back, in Stripe's units, of a payment that stands at `most`."""
    for name, value in undo.params.items():
        if name not in _PARAMS and value not in (payment.id, undo.action["external_ref"]):
            raise Failed(f"params has {quoted(name)}, which is not one of {', '.join(_PARAMS)}")
    currency = payment.currency
    for said in (undo.action.get("currency"), undo.params.get("currency")):
        if said is not None and str(said).lower() != currency:
            raise Failed(f"{payment.id} is in {currency.upper()}, not {quoted(said)}")
    if (charged := undo.action.get("amount")) is not None:
        if currency == "mga" and charged * 100 == most:  # ISO 4217 has decimals there, Stripe none.
            raise Failed(f"the action has {charged} MGA for {most} MGA: set amount_unit to major")
        most = _minor(min(charged, _major(most, currency)), currency, "the action's amount")
    owed = _param(undo, "amount", currency) if "amount" in undo.params else most
    if not 0 < owed <= most:
        limit = f"{_major(most, currency)} {currency.upper()}"
        raise Failed(f"the amount should be above zero and at most the {limit} that was charged")
    return owed


def _param(undo: Undo, name: str, currency: str) -> int:
    try:
        return _minor(parse_amount(undo.params.get(name, 0)), currency, f"params.{name}")
    except ValueError as error:
        raise Failed(f"params.{name} {error}") from None


def _minor(amount: Decimal, currency: str, what: str) -> int:
    decimals, step = _UNITS.get(currency, _CENTS)
    units = Fraction(amount) * 10**decimals  # A Decimal would round at 28 digits.
    if units % step:
        raise Failed(f"{what} should be a multiple of {_major(step, currency)} {currency.upper()}")
    return int(units)


def _major(units: int, currency: str) -> Decimal:
    return Decimal(units).scaleb(-_UNITS.get(currency, _CENTS)[0])


def _total(refunds: list[Refund]) -> int:
    return sum(refund.amount for refund in refunds if refund.status not in _DEAD)


def _mark(refund: Refund, name: str) -> str | None:
    return getattr(refund.metadata, f"amends_{name}", None)


def _name(undo: Undo) -> str:
    """The action, within the 500 characters of a metadata value."""
    return f"{undo.action.get('tenant_id', 'default')[:100]}/{undo.action['action_id'][-399:]}"


def _outcome(undo: Undo) -> Undone:
    return "compensated" if undo.verb == "compensate" else "reversed"


def _undone(outcome: Undone, ref: str | None, amount: Decimal) -> dict[str, Any]:
    return {"undone": True, "outcome": outcome, "ref": ref, "amount": str(amount)}


def _payment(client: StripeClient, ref: str | None) -> PaymentIntent:
    if not ref or not re.fullmatch(r"(pi|ch|py)_\w+", ref, re.ASCII) or "_secret_" in ref:
        raise Failed("external_ref should be the id of a PaymentIntent (pi_…) or a charge (ch_…)")
    with _request(writing=False):
        intent = ref if ref.startswith("pi_") else client.v1.charges.retrieve(ref).payment_intent
    if not isinstance(intent, str):
        raise Failed(f"the charge {ref} was made without a PaymentIntent")
    with _request(writing=False):
        payment = client.v1.payment_intents.retrieve(intent, {"expand": ["latest_charge"]})
        refs = (payment.id, getattr(payment.latest_charge, "id", None))
    if ref not in refs:
        raise Superseded(["latest_charge"])
    return payment


def _refunds(client: StripeClient, payment: PaymentIntent) -> list[Refund]:
    with _request(writing=False):
        first = client.v1.refunds.list({"payment_intent": payment.id, "limit": 100})
        return list(first.auto_paging_iter())


@contextmanager
def _request(*, writing: bool, again: bool = False) -> Iterator[None]:
    """Turn the SDK's errors into what they mean for the undo."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, stripe.StripeError) or error.http_status is None:
            cause = error.__cause__ or error
            raise ready_made.judge_silence("Stripe", cause, writing=writing) from None
        if error.http_status == 409 and again:
            raise Busy from None  # The last attempt, whose doubt is on record, is still at work.
        if writing and (error.http_status == 409 or isinstance(error, stripe.IdempotencyError)):
            raise NotKnown("Stripe has had another request with this undo's key") from None
        reply = ErrorReply(error.http_status, str(error), (error.headers or {}).get("Retry-After"))
        raise ready_made.judge_reply("Stripe", reply, writing=writing) from None


class _Transport(stripe.RequestsClient):
    def request(self, *args: Any, **kwargs: Any) -> tuple[Any, int, Mapping[str, str]]:
        """Stripe's errors quote the ends of a key, and the SDK logs them."""
        body, status, headers = super().request(*args, **kwargs)
        return _SHOWN_KEY.sub(b"[secret]", body) if status >= 400 else body, status, headers
