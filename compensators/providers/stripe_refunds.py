"""Undoes a Stripe payment: cancels an authorisation, and refunds a capture."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import stripe
from requests import Session
from stripe import PaymentIntent, Refund, StripeClient
from stripe.params import RefundCreateParams

from amends.compensators.providers import provider_errors
from amends.compensators.providers.provider_errors import ProviderOutcomeUnknown, Refused
from amends.compensators.providers.stripe_amounts import amount_owed, amount_param, in_major_units
from amends.domain.catalog.accounts import StripeAccounts, StripeLogin, login_problems
from amends.domain.errors import quoted
from amends.domain.undo import compensation
from amends.domain.undo.compensation import Accepted, Failed, Outcome, Superseded, Undo, Undone

_FAILED = ("failed", "canceled")
_API_KEY_IN_TEXT = re.compile(rb"\b[rs]k_[\w*]+|(?<![\w*])\w*\*{2,}\w*")


class StripeRefunds:
    def __init__(self, accounts: StripeAccounts, environment: Mapping[str, str]) -> None:
        self._accounts, self._environment = accounts, environment
        stripe.enable_telemetry = False  # The SDK has no such switch on a client.

    def problems(self) -> list[str]:
        return login_problems(self._accounts, self._environment)

    def undo(self, undo: Undo) -> Outcome | Accepted:
        with self._client(undo) as client:
            payment = _payment(client, undo.action.get("external_ref"))
            if payment.status.startswith("requires_"):
                payment = _cancel(client, undo, payment)
            if payment.status == "canceled":
                amount = in_major_units(payment.amount, payment.currency)
                return Outcome("cancelled", payment.id, amount)
            if payment.status == "processing":
                raise compensation.NotReady(
                    f"{payment.id} is still processing, and is refunded once it is paid"
                )
            if payment.status != "succeeded":
                raise Superseded(["status"])
            if undo.verb == "cancel":
                advice = "it is captured: to refund it, report the action as committed and approve"
                raise Superseded(["status"], advice)
            return _refund(client, undo, payment, self._login(undo))

    def follow(self, undo: Undo, ref: str | None) -> dict[str, Any]:
        with self._client(undo) as client:
            intent = _intent_id(client, undo.action.get("external_ref"))
            listed = _list_refunds(client, intent)
            ours = next((refund for refund in listed if refund.id == ref), None)
            if not ours and ref != intent:
                raise ProviderOutcomeUnknown(f"{intent} has no refund {quoted(ref)}")
            if ours and ours.status in _FAILED:
                why = getattr(ours, "failure_reason", None) or ours.status
                return {"failed": f"the refund {ours.id} did not go through: {why}"}
            # Stripe limits reads, so fetch the payment only if the refund is not conclusive.
            if ours and ours.status != "succeeded":
                return {}
            if ours and _tag(ours, "key") and (len(listed) == 1 or not _is_for_whole(ours)):
                return _undone(_outcome(undo), ref, ours.amount, ours.currency)
            payment = _payment(client, intent)
        if payment.status == "canceled":
            return _undone("cancelled", payment.id, payment.amount, payment.currency)
        refunds = _without_remainder(payment, listed, was_emptied=True)
        if ours and ours not in refunds:
            return {"failed": f"{ours.id} only released the part that was never captured"}
        if _is_for_whole(ours) and _total(refunds) < payment.amount_received:
            return {"failed": f"the refunds of {payment.id} no longer add up to what was captured"}
        if not _is_settled(ours, refunds, payment):
            return {}
        amount = ours.amount if ours else payment.amount_received
        return _undone(_outcome(undo), ref, amount, payment.currency)

    def _login(self, undo: Undo) -> StripeLogin:
        return self._accounts.login(undo.action.get("tenant_id", "default"), self._environment)

    @contextmanager
    def _client(self, undo: Undo) -> Iterator[StripeClient]:
        login = self._login(undo)
        with Session() as session:
            session.max_redirects = 0  # A write whose redirect failed would look unsent.
            yield StripeClient(
                login.key,
                stripe_account=login.account,
                base_addresses={"api": self._accounts.api_base},
                max_network_retries=0,
                http_client=_Transport(provider_errors.TIMEOUT_SECONDS, session),
            )


def _cancel(client: StripeClient, undo: Undo, payment: PaymentIntent) -> PaymentIntent:
    """Try to cancel, and return the payment's new state, which is captured if a capture won."""
    if payment.amount_received:
        raise Superseded(["amount_received"])
    if amount_owed(undo, payment, payment.amount) < payment.amount:
        if "amount" in undo.params:
            raise Failed(f"{payment.id} is not captured, so it can only be cancelled as a whole")
        raise Superseded(["amount"])
    try:
        # No idempotency key: cancelling twice is harmless, and a refund may still need the key.
        with _request(writing=True):
            return client.v1.payment_intents.cancel(payment.id)
    except Refused:
        payment = _payment(client, undo.action["external_ref"])
        if payment.status.startswith("requires_"):
            raise
        return payment


def _refund(
    client: StripeClient, undo: Undo, payment: PaymentIntent, login: StripeLogin
) -> Outcome | Accepted:
    owed = amount_owed(undo, payment, payment.amount_received)
    listed = _list_refunds(client, payment.id)
    refunds = _without_remainder(payment, listed)
    if earlier := _find_earlier_refund(undo, payment, refunds, owed):
        return earlier
    if getattr(payment.latest_charge, "disputed", False):
        raise Superseded(["disputed"])

    tags = {"amends_key": undo.key, "amends_action": _action_label(undo)}
    params: RefundCreateParams = {"payment_intent": payment.id, "metadata": tags}
    if owed == payment.amount_received:
        # With no amount Stripe refunds whatever is left, even if that changes concurrently.
        tags["amends_scope"] = "whole"
    else:
        _check_other_refunds(undo, payment, listed, owed)
        params["amount"] = owed
    # Unless told to, Stripe takes nothing back from a connected account, nor from the platform.
    if getattr(payment, "transfer_data", None):
        params["reverse_transfer"] = True
    is_platform = login.account or "reverse_transfer" in params  # Only it may refund the fee.
    if is_platform and getattr(payment, "application_fee_amount", None):
        params["refund_application_fee"] = True
    try:
        with _request(writing=True, is_retry=undo.attempt > 1):
            refund = client.v1.refunds.create(params, {"idempotency_key": undo.key})
    except Refused as refusal:
        listed = _list_refunds(client, payment.id)
        refunds = _without_remainder(payment, listed, isinstance(refusal, _NothingLeft))
        if earlier := _find_earlier_refund(undo, payment, refunds, owed):
            return earlier
        raise
    return _answer(undo, payment, refund, _without_remainder(payment, [refund, *listed]))


def _check_other_refunds(
    undo: Undo, payment: PaymentIntent, listed: list[Refund], owed: int
) -> None:
    """Refuse a partial refund if an unexplained refund may be the same one, made by hand."""
    surely, at_most = _total(_without_remainder(payment, listed)), _total(listed)
    may_be_real = at_most <= payment.amount_received  # The remainder may be a real refund.
    if "already_refunded" in undo.params:
        stated = amount_param(undo, "already_refunded", payment.currency)
        is_accounted_for = stated == surely or (may_be_real and stated == at_most)
    else:
        is_accounted_for = not surely and not (may_be_real and at_most == owed)
    if not is_accounted_for:
        advice = "the payment has other refunds: give their total as params.already_refunded"
        raise Superseded(["amount_refunded"], advice)


def _without_remainder(
    payment: PaymentIntent, listed: list[Refund], was_emptied: bool = False
) -> list[Refund]:
    """Return only the refunds that gave captured money back.

    After a partial capture under an API version before 2025-03-31, Stripe lists the released
    remainder as a refund, whatever version reads it. So a refund of exactly that amount is left
    out, unless Stripe had nothing left to refund (`was_emptied`) and the total needs that refund.
    """
    released = payment.amount - payment.amount_received
    live = [r for r in listed if r.status not in _FAILED]
    alike = [r for r in live if r.amount == released and not _tag(r, "key")]
    was_emptied = was_emptied or any(_tag(r, "scope") == "whole" for r in live)
    failed = sum(r.amount for r in listed if r.status in _FAILED)
    if not alike or (was_emptied and _total(live) == payment.amount_received and failed < released):
        return listed
    return [r for r in listed if r is not alike[-1]]  # The oldest comes last.


def _find_earlier_refund(
    undo: Undo, payment: PaymentIntent, refunds: list[Refund], owed: int
) -> Outcome | Accepted | None:
    """Search the refunds themselves, because Stripe forgets an idempotency key after a day."""
    live = [refund for refund in refunds if refund.status not in _FAILED]
    keyed = [refund for refund in refunds if _tag(refund, "key") == undo.key]
    same = [r for r in live if (_tag(r, "action"), r.amount) == (_action_label(undo), owed)]
    if matches := keyed or same:
        return _answer(undo, payment, matches[0], refunds)
    if _total(live) >= payment.amount_received:
        return _answer(undo, payment, live[0] if len(live) == 1 else None, refunds)
    return None


def _answer(
    undo: Undo, payment: PaymentIntent, refund: Refund | None, refunds: list[Refund]
) -> Outcome | Accepted:
    """Answer Accepted for a failed refund too. `follow` then bounces it, which allows a new key."""
    ref, units = (refund.id, refund.amount) if refund else (payment.id, payment.amount_received)
    amount = in_major_units(units, payment.currency)
    if _is_settled(refund, refunds, payment):
        return Outcome(_outcome(undo), ref, amount)
    return Accepted(ref, amount)


def _is_settled(refund: Refund | None, refunds: list[Refund], payment: PaymentIntent) -> bool:
    if refund and refund.status != "succeeded":
        return False
    arrived = sum(r.amount for r in refunds if r.status == "succeeded")
    return not _is_for_whole(refund) or arrived >= payment.amount_received


def _is_for_whole(refund: Refund | None) -> bool:
    """Whether the undo is in effect only while the refunds add up to the whole payment."""
    return refund is None or _tag(refund, "scope") == "whole"


def _total(refunds: list[Refund]) -> int:
    return sum(refund.amount for refund in refunds if refund.status not in _FAILED)


def _tag(refund: Refund, name: str) -> str | None:
    return getattr(refund.metadata, f"amends_{name}", None)


def _action_label(undo: Undo) -> str:
    """Identify the action within the 500 characters that a metadata value allows."""
    return f"{undo.action.get('tenant_id', 'default')[:100]}/{undo.action['action_id'][-399:]}"


def _outcome(undo: Undo) -> Undone:
    return "compensated" if undo.verb == "compensate" else "reversed"


def _undone(outcome: Undone, ref: str | None, units: int, currency: str) -> dict[str, Any]:
    amount = str(in_major_units(units, currency))
    return {"undone": True, "outcome": outcome, "ref": ref, "amount": amount}


def _intent_id(client: StripeClient, ref: str | None) -> str:
    if not ref or not re.fullmatch(r"(pi|ch|py)_\w+", ref, re.ASCII) or "_secret_" in ref:
        raise Failed("external_ref should be the id of a PaymentIntent (pi_…) or a charge (ch_…)")
    with _request(writing=False):
        intent = ref if ref.startswith("pi_") else client.v1.charges.retrieve(ref).payment_intent
    if not isinstance(intent, str):
        raise Failed(f"the charge {ref} was made without a PaymentIntent")
    return intent


def _payment(client: StripeClient, ref: str | None) -> PaymentIntent:
    intent = _intent_id(client, ref)
    with _request(writing=False):
        payment = client.v1.payment_intents.retrieve(intent, {"expand": ["latest_charge"]})
        refs = (payment.id, getattr(payment.latest_charge, "id", None))
    if ref not in refs:
        raise Superseded(["latest_charge"])
    return payment


def _list_refunds(client: StripeClient, intent: str) -> list[Refund]:
    with _request(writing=False):
        first = client.v1.refunds.list({"payment_intent": intent, "limit": 100})
        return list(first.auto_paging_iter())


class _NothingLeft(Refused):
    """The payment has been refunded in full."""


@contextmanager
def _request(*, writing: bool, is_retry: bool = False) -> Iterator[None]:
    """Translate the SDK's errors into the exceptions that a compensator raises."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, stripe.StripeError) or error.http_status is None:
            cause = error.__cause__ or error
            raise provider_errors.for_no_response("Stripe", cause, writing=writing) from None
        if error.http_status == 409 and is_retry:
            # The previous attempt, recorded as in doubt, is still running.
            raise compensation.Busy from None
        if writing and (error.http_status == 409 or isinstance(error, stripe.IdempotencyError)):
            raise ProviderOutcomeUnknown(
                "Stripe has had another request with this undo's key"
            ) from None
        if error.code == "charge_already_refunded":
            raise _NothingLeft(f"Stripe answered {error.http_status}: {error}") from None
        reply = error.http_status, str(error), (error.headers or {}).get("Retry-After", "")
        raise provider_errors.for_status("Stripe", *reply, writing=writing) from None


class _Transport(stripe.RequestsClient):
    def request(self, *args: Any, **kwargs: Any) -> tuple[Any, int, Mapping[str, str]]:
        """Redact error responses, which quote the ends of an API key and which the SDK logs."""
        body, status, headers = super().request(*args, **kwargs)
        return _API_KEY_IN_TEXT.sub(b"[secret]", body) if status >= 400 else body, status, headers
