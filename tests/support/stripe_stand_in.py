"""A stand-in for Stripe's payments and refunds, on the HTTP front that Twilio's shares."""

import json
import threading
from collections import defaultdict, deque
from copy import deepcopy
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, urlsplit

from support.provider import LOSE_REPLY, Hang

KEY = "sk_test_standin0123456789"
DROP = "drop the connection, with no effect"


@dataclass(frozen=True)
class Crash:
    """Answer 500 from inside the operation. Stripe stores that under the key."""

    took_effect: bool


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    form: dict
    headers: Message


class Rejection(Exception):
    """Ends an operation with `(status, body)`."""


class StandIn:
    """`script[operation]` lists what befalls its next requests, before it works again.

    A fault is one of:
    - a status, or `(status, headers)`: a gateway's answer, with no effect and nothing stored;
    - `DROP`, `LOSE_REPLY`, a `Hang` or a `Crash`;
    - a function, which runs just before the request does; or None, for no fault.
    """

    def __init__(self):
        self.script = defaultdict(deque)
        self.requests = defaultdict(list)
        self._lock = threading.RLock()
        self._numbers = count(1)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def serve(self, request):
        """Return `(status, body, headers)`, or None to hang up."""
        operation = self._operation(request)
        with self._lock:
            self.requests[operation].append(request)
            fault = self.script[operation].popleft() if self.script[operation] else None
        if fault == DROP:
            return None
        if isinstance(fault, int | tuple):
            status, headers = fault if isinstance(fault, tuple) else (fault, {})
            return status, self._error(status, "The request was not served."), headers
        if callable(fault):
            fault()
        status, body = self._answer(operation, request, fault)
        return None if fault == LOSE_REPLY else (status, body, {})

    def _answer(self, operation, request, fault):
        crashed = 500, self._error(500, "Something went wrong.")
        if fault == Crash(took_effect=False):
            return crashed
        try:
            with self._lock:
                answer = deepcopy(getattr(self, f"_{operation}")(request))
        except Rejection as rejection:
            answer = rejection.args
        if isinstance(fault, Hang):
            fault.reached.set()
            fault.release.wait(120)
        return crashed if isinstance(fault, Crash) else answer

    def _reject(self, status, message, code=None):
        raise Rejection(status, self._error(status, message, code))


class StripeStandIn(StandIn):
    """Operations: `read_payment`, `read_charge`, `cancel`, `list_refunds` and `refund`.

    Amounts are Stripe's integers. `payments` and `refunds` hold the objects by id.
    """

    def __init__(self):
        super().__init__()
        self.keys = {KEY: "acct_platform"}  # Each API key's own account.
        self.connected = set()  # The accounts that the platform's key may act for.
        self.payments, self.refunds = {}, {}
        self.new_refunds = "succeeded"  # The status that they start in.
        self._stored = {}

    @property
    def table(self):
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

    def capture(self, payment_id, amount=None):
        payment = self.payments[payment_id]
        payment.update(status="succeeded", amount_received=amount or payment["amount"])

    def dispute(self, payment_id):
        self.payments[payment_id]["latest_charge"]["disputed"] = True

    def refund_by_hand(self, payment_id, amount=None, status="succeeded"):
        with self._lock:
            return self._add_refund(self.payments[payment_id], amount, status, {})["id"]

    def settle(self, refund_id):
        self.refunds[refund_id]["status"] = "succeeded"

    def fail(self, refund_id, reason="expired_or_canceled_card"):
        self.refunds[refund_id].update(status="failed", failure_reason=reason)

    def drop_keys(self):
        """As Stripe may after 24 hours."""
        self._stored.clear()

    def refunds_of(self, payment_id):
        with self._lock:
            return [each for each in self.refunds.values() if each["payment_intent"] == payment_id]

    def refunded(self, payment_id):
        """The amounts of the refunds that have not failed, oldest first."""
        dead = ("failed", "canceled")
        return [r["amount"] for r in self.refunds_of(payment_id) if r["status"] not in dead]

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
        refund = {
            "object": "refund",
            "id": f"re_{next(self._numbers)}",
            "payment_intent": payment["id"],
            "amount": amount or left,
            "currency": payment["currency"],
            "status": status,
            "metadata": metadata,
        }
        self.refunds[refund["id"]] = refund
        return refund


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        form = dict(parse_qsl(sent or url.query, keep_blank_values=True))
        answer = self.server.stand_in.serve(Request(self.command, url.path, form, self.headers))
        if answer is None:
            return
        status, body, headers = answer
        data = json.dumps(body).encode()
        try:
            self.send_response(status)
            for name, value in {"Content-Length": len(data), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)
        except ConnectionError:
            pass  # The caller gave up, or was killed.

    do_POST = do_GET

    def log_message(self, *args):
        pass
