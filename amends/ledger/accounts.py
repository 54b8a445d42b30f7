"""The catalog's `[stripe]` and `[twilio]` tables: whose account each tenant's undos go to."""

from pydantic import BaseModel, ConfigDict


class StripeAccounts(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class TwilioAccounts(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
