"""A stand-in for Twilio's messages. It takes no idempotency key, so every `create` sends one."""

from base64 import b64decode

from support.stand_in import StandIn

ACCOUNT = "AC" + "0" * 32
TOKEN = "standin-token-0123456789"
SERVICE = "MG" + "5" * 32
SHOP, CUSTOMER = "+15550100", "+15550199"


class TwilioStandIn(StandIn):
    """Serves the operations `fetch`, `cancel` and `create`. `messages` maps SIDs to messages."""

    def __init__(self):
        super().__init__()
        self.tokens = {ACCOUNT: TOKEN}  # Each account's token. The main account's works for all.
        self.messages = {}
        self.corrections = []  # The messages that were created over HTTP.
        self.opted_out = set()
        self.new_messages = "queued"  # The status in which a new message starts.

    @property
    def table(self):
        """The catalog's lines that point the compensator at this stand-in."""
        return f'[twilio]\napi_base = "{self.url}"\n'

    @property
    def environment(self):
        return {"TWILIO_ACCOUNT_SID": ACCOUNT, "TWILIO_AUTH_TOKEN": TOKEN}

    def message(self, status="delivered", to=CUSTOMER, sender=SHOP, account=ACCOUNT, **fields):
        """Make a message and return its SID. One that can be cancelled is `scheduled`."""
        sid = f"SM{next(self._numbers):032x}"
        self.messages[sid] = {
            "sid": sid,
            "account_sid": account,
            "status": status,
            "direction": "outbound-api",
            "to": to,
            "from": sender,
            "messaging_service_sid": SERVICE,
            "body": "Your table is booked for 15:00.",
            "error_code": None,
        } | fields
        return sid

    def move(self, sid, status, error_code=None):
        self.messages[sid].update(status=status, error_code=error_code)

    def status(self, sid):
        return self.messages[sid]["status"]

    def _operation(self, request):
        if request.path.endswith("/Messages.json"):
            return "create"
        return "fetch" if request.method == "GET" else "cancel"

    def _error(self, status, message, code=None):
        return {"status": status, "message": message, "code": code or 20000 + status}

    def _account(self, request):
        basic = request.headers.get("Authorization", "").removeprefix("Basic ")
        user, _, token = b64decode(basic).decode().partition(":")
        account = request.path.split("/")[3]
        if self.tokens.get(user) != token or user not in (ACCOUNT, account):
            self._reject(401, f"The token {token[:4]}… is not valid for {account}.", 20003)
        return account

    def _find(self, request):
        account = self._account(request)
        message = self.messages.get(request.path.split("/")[5].removesuffix(".json"))
        if not message or message["account_sid"] != account:
            self._reject(404, f"There is no {request.path}.")
        return message

    def _fetch(self, request):
        return 200, self._find(request)

    def _cancel(self, request):
        message = self._find(request)
        if request.form != {"Status": "canceled"}:
            self._reject(400, "Only the status canceled can be set.")
        if message["status"] != "scheduled":
            self._reject(400, "It is no longer scheduled.", 30409)
        message["status"] = "canceled"
        return 200, message

    def _create(self, request):
        account, form = self._account(request), request.form
        if not (form.get("From") or form.get("MessagingServiceSid")):
            self._reject(400, "It has no sender.", 21603)
        if not 0 < len(form.get("Body", "")) <= 1600:
            self._reject(400, "The body is empty or too long.", 21617)
        if form["To"] in self.opted_out:
            self._reject(400, "The recipient is unsubscribed.", 21610)
        given = {"body": form["Body"], "messaging_service_sid": form.get("MessagingServiceSid")}
        sid = self.message(self.new_messages, form["To"], form.get("From"), account, **given)
        self.corrections.append(self.messages[sid])
        return 201, self.messages[sid]
