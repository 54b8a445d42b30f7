"""The catalog's `[stripe]` and `[twilio]` tables: whose account each tenant's undos go to.

A table names the environment variable for a secret, and never contains the secret itself.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, model_validator

from amends.domain.errors import quoted
from amends.domain.undo.compensation import Failed

Tenant = TypeVar("Tenant")


def _matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            # The text may be a secret that was pasted in, so it is not repeated.
            raise ValueError(f"should be {expected}")
        return text

    return AfterValidator(check)


def _api_base(text: str) -> str:
    try:
        url = urlsplit(text)
        is_plain = not (url.query or url.fragment or "@" in url.netloc)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and is_plain:
            return text.rstrip("/")
    except ValueError:
        pass
    raise ValueError("should be an http(s) URL with no password or query")


ApiBase = Annotated[str, AfterValidator(_api_base)]
Variable = Annotated[
    str, _matching(r"[A-Z_][A-Z0-9_]*", "the name of an environment variable, in capitals")
]
_TWILIO_ACCOUNT = r"AC[0-9a-fA-F]{32}"


@dataclass(frozen=True)
class StripeLogin:
    key: str = field(repr=False)
    account: str | None


@dataclass(frozen=True)
class TwilioLogin:
    user: str
    token: str = field(repr=False)
    account: str


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class StripeTenant(_Table):
    account: Annotated[str, _matching(r"acct_\w+", "a Connect account's id, acct_…")] | None = None
    key_env: Variable | None = None


class StripeAccounts(_Table):
    key_env: Variable = "STRIPE_API_KEY"
    api_base: ApiBase = "https://api.stripe.com"
    tenants: dict[str, StripeTenant] = {}

    def login(self, tenant_id: str, environment: Mapping[str, str]) -> StripeLogin:
        """Raises Failed, naming the missing setting."""
        tenant = _tenant_entry("stripe", self.tenants, tenant_id) or StripeTenant()
        key = _getenv(environment, tenant.key_env or self.key_env, "a Stripe API key")
        return StripeLogin(key, tenant.account)


class TwilioTenant(_Table):
    account: Annotated[str, _matching(_TWILIO_ACCOUNT, "an account's SID, AC…")] | None = None
    token_env: Variable | None = None

    @model_validator(mode="after")
    def _has_account_for_token(self) -> Self:
        if self.token_env and not self.account:
            raise ValueError("token_env needs account, the SID that the token belongs to")
        return self


class TwilioAccounts(_Table):
    account_env: Variable = "TWILIO_ACCOUNT_SID"
    token_env: Variable = "TWILIO_AUTH_TOKEN"
    api_base: ApiBase = "https://api.twilio.com"
    tenants: dict[str, TwilioTenant] = {}

    def login(self, tenant_id: str, environment: Mapping[str, str]) -> TwilioLogin:
        """Raises Failed, naming the missing setting."""
        tenant = _tenant_entry("twilio", self.tenants, tenant_id) or TwilioTenant()
        token = _getenv(environment, tenant.token_env or self.token_env, "a Twilio auth token")
        if tenant.account and tenant.token_env:
            return TwilioLogin(tenant.account, token, tenant.account)
        parent = _getenv(environment, self.account_env, "a Twilio account's SID")
        if not re.fullmatch(_TWILIO_ACCOUNT, parent):
            raise Failed(f"{self.account_env} should contain a Twilio account's SID, AC…")
        return TwilioLogin(parent, token, tenant.account or parent)


def _tenant_entry(table: str, tenants: Mapping[str, Tenant], tenant_id: str) -> Tenant | None:
    """Once any tenant is listed, a forgotten tenant must not fall back on the main account."""
    if tenants and tenant_id not in tenants:
        raise Failed(f"the tenant {quoted(tenant_id)} is not in the catalog's [{table}.tenants]")
    return tenants.get(tenant_id)


def _getenv(environment: Mapping[str, str], variable: str, what: str) -> str:
    if not (value := environment.get(variable, "").strip()):
        raise Failed(f"{variable} is not set: it should contain {what}")
    return value


def login_problems(table: StripeAccounts | TwilioAccounts, env: Mapping[str, str]) -> list[str]:
    problems = set()
    for tenant_id in table.tenants or ["default"]:
        try:
            table.login(tenant_id, env)
        except Failed as problem:
            problems.add(str(problem))
    return sorted(problems)
