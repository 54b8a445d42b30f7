"""A stand-in for Stripe's payments and refunds."""

from support.stand_in import Rejection, StandIn

KEY = "sk_test_standin0123456789"


class StripeStandIn(StandIn):
    """Serves the operations `read_payment`, `read_charge`, `cancel`, `list_refunds` and `refund`.

    Amounts are integers in minor units, as at Stripe. `payments` and `refunds` map ids to objects.
    """

    def __init__(self):
        super().__init__()
        self.keys = {KEY: "acct_platform"}  # The account that each API key belongs to.
        self.connected = set()  # The accounts that the platform's key may act for.
        self.payments, self.refunds = {}, {}
        self.remainders = set()  # The refunds that only released what was not captured.
        self.new_refunds = "succeeded"  # The status in which a new refund starts.
        self._stored = {}

    @property
    def table(self):
        """The catalog's lines that point the compensator at this stand-in."""
        return f'[stripe]\napi_base = "{self.url}"\n'

    @property
    def environment(self):
        return {"STRIPE_API_KEY": KEY}

    def pay(self, amount=8410, currency="usd", status="succeeded", account="acct_platform"):
        """Make a PaymentIntent and return its id. An authorisation is `requires_capture`."""
        number = next(self._numbers)
        payment = {"object": "payment_intent", "id": f"pi_{number}", "account": account}
        charge = {"object": "charge", "id": f"ch_{number}", "payment_intent": payment["id"]}
        self.payments[payment["id"]] = payment | {
            "amount": amount,
            "amount_received": amount if status == "succeeded" else 0,
            "currency": currency,
            "status": status,
            "latest_charge": charge | {"disputed": False},
        }
        return payment["id"]

    def capture(self, payment_id, amount=None, old_api=False):
        """Capture a payment. Before API version 2025-03-31, the rest is listed as a refund."""
        payment = self.payments[payment_id]
        payment.update(status="succeeded", amount_received=amount or payment["amount"])
        if old_api and (released := payment["amount"] - payment["amount_received"]):
            self.remainders.add(self._store_refund(payment, released, "succeeded", {})["id"])

    def end_debit(self, payment_id, paid):
        """End a `processing` bank debit: it is paid, or else it needs another payment method."""
        if paid:
            self.capture(payment_id)
        else:
            self.payments[payment_id]["status"] = "requires_payment_method"

    def dispute(self, payment_id):
        self.payments[payment_id]["latest_charge"]["disputed"] = True

    def refund_by_hand(self, payment_id, amount=None, status="succeeded"):
        with self._lock:
            return self._add_refund(self.payments[payment_id], amount, status, {})["id"]

    def settle(self, refund_id):
        self.refunds[refund_id]["status"] = "succeeded"

    def fail(self, refund_id, reason="expired_or_canceled_card"):
        self.refunds[refund_id].update(status="failed", failure_reason=reason)

    def send_back(self, refund_id):
        """Have the customer's bank return a refund, so that Stripe asks for other details."""
        self.refunds[refund_id]["status"] = "requires_action"

    @property
    def reads(self):
        with self._lock:
            return sum(each.method == "GET" for sent in self.requests.values() for each in sent)

    def drop_keys(self):
        """Forget all idempotency keys, as Stripe may after 24 hours."""
        self._stored.clear()

    def refunds_of(self, payment_id):
        with self._lock:
            return [each for each in self.refunds.values() if each["payment_intent"] == payment_id]

    def refunded(self, payment_id):
        """Return the amounts refunded from captured money, oldest first, without failed refunds."""
        real = (each for each in self.refunds_of(payment_id) if each["id"] not in self.remainders)
        return [each["amount"] for each in real if each["status"] not in ("failed", "canceled")]

    def status(self, payment_id):
        return self.payments[payment_id]["status"]

    def _operation(self, request):
        match request.method, request.path.split("/")[2:]:
            case "GET", ["payment_intents", _]:
                return "read_payment"
            case "GET", ["charges", _]:
                return "read_charge"
            case "POST", ["payment_intents", _, "cancel"]:
                return "cancel"
            case method, ["refunds"]:
                return "refund" if method == "POST" else "list_refunds"
        raise NotImplementedError(request.path)

    def _answer(self, operation, request, fault):
        try:
            slot = self._account(request), request.headers["Idempotency-Key"]
        except Rejection as rejection:
            return rejection.args
        if not slot[1]:
            return super()._answer(operation, request, fault)
        asked = request.path, request.form
        with self._lock:
            earlier = self._stored.get(slot)
            self._stored.setdefault(slot, (asked, None))
        if earlier is None:
            answer = super()._answer(operation, request, fault)
            self._stored[slot] = asked, answer
            return answer
        if earlier[1] is None:
            return 409, self._error(409, "The key is in use.", "idempotency_key_in_use")
        if earlier[0] != asked:
            return 400, {"error": {"type": "idempotency_error", "message": "Other parameters."}}
        return earlier[1]

    def _error(self, status, message, code=None):
        kind = "api_error" if status >= 500 else "invalid_request_error"
        return {"error": {"type": kind, "message": message, "code": code}}

    def _account(self, request):
        key = request.headers.get("Authorization", "").removeprefix("Bearer ")
        masked = f"{key[:8]}{'*' * 12}{key[-4:]}"
        if key not in self.keys:
            self._reject(401, f"Invalid API Key provided: {masked}")
        account = request.headers.get("Stripe-Account", self.keys[key])
        if account != self.keys[key] and not (key == KEY and account in self.connected):
            self._reject(403, f"The key '{masked}' cannot reach {account}.", "account_invalid")
        return account

    def _find(self, request, payment_id):
        payment = self.payments.get(payment_id)
        if not payment or payment["account"] != self._account(request):
            self._reject(404, f"No such payment_intent: '{payment_id}'", "resource_missing")
        return payment

    def _shown(self, request, payment):
        expanded = "latest_charge" in request.form.values()
        return payment if expanded else payment | {"latest_charge": payment["latest_charge"]["id"]}

    def _read_payment(self, request):
        return 200, self._shown(request, self._find(request, request.path.split("/")[3]))

    def _read_charge(self, request):
        charge_id = request.path.split("/")[3]
        payment = self._find(request, charge_id.replace("ch_", "pi_"))
        return 200, payment["latest_charge"] | {"id": charge_id}

    def _cancel(self, request):
        payment = self._find(request, request.path.split("/")[3])
        if not payment["status"].startswith("requires_"):
            self._reject(400, f"It is {payment['status']}.", "payment_intent_unexpected_state")
        payment["status"] = "canceled"
        return 200, self._shown(request, payment)

    def _list_refunds(self, request):
        refunds = self.refunds_of(self._find(request, request.form["payment_intent"])["id"])[::-1]
        if after := request.form.get("starting_after"):
            refunds = refunds[refunds.index(self.refunds[after]) + 1 :]
        limit = min(int(request.form.get("limit", 10)), 100)
        page = {"data": refunds[:limit], "has_more": len(refunds) > limit}
        return 200, {"object": "list", "url": "/v1/refunds"} | page

    def _refund(self, request):
        form = request.form
        payment = self._find(request, form["payment_intent"])
        metadata = {name[9:-1]: form[name] for name in form if name.startswith("metadata[")}
        if any(len(value) > 500 for value in metadata.values()):
            self._reject(400, "A metadata value is too long.")
        if "reverse_transfer" in form and not payment.get("transfer_data"):
            self._reject(400, "It has no transfer to reverse.")
        if "refund_application_fee" in form:
            is_platform = request.headers["Authorization"] == f"Bearer {KEY}"
            if not (is_platform and payment.get("application_fee_amount")):
                self._reject(400, "It has no application fee that this key may refund.")
        amount = int(form["amount"]) if "amount" in form else None
        return 200, self._add_refund(payment, amount, self.new_refunds, metadata)

    def _add_refund(self, payment, amount, status, metadata):
        left = payment["amount_received"] - sum(self.refunded(payment["id"]))
        if payment["status"] != "succeeded":
            self._reject(400, "It has no successful charge.", "payment_intent_unexpected_state")
        if payment["latest_charge"]["disputed"]:
            self._reject(400, "It has been charged back.", "charge_disputed")
        if not left:
            self._reject(400, "It has been refunded already.", "charge_already_refunded")
        if amount is not None and not 0 < amount <= left:
            self._reject(400, f"The amount should be from 1 to {left}.", "amount_too_large")
        return self._store_refund(payment, amount or left, status, metadata)

    def _store_refund(self, payment, amount, status, metadata):
        refund = {
            "object": "refund",
            "id": f"re_{next(self._numbers)}",
            "payment_intent": payment["id"],
            "amount": amount,
            "currency": payment["currency"],
            "status": status,
            "metadata": metadata,
        }
        self.refunds[refund["id"]] = refund
        return refund
