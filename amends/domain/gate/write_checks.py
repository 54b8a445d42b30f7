"""The checks that a write must pass before it runs, and that do not depend on other writes."""

import hashlib
from datetime import timedelta
from typing import NamedTuple

from pydantic import Field

from amends.domain.actions.action import Action
from amends.domain.catalog.enrichment import money_in
from amends.domain.catalog.model import Catalog, Tool
from amends.domain.catalog.shared_catalog import shared_text
from amends.domain.errors import Blocked, storable_text
from amends.domain.events.models import ActionRecorded
from amends.domain.events.truncation import encode_to_fit, is_stub
from amends.domain.gate.controls import Freeze, GateRules, Limit, WriteFilter
from amends.domain.gate.holds import Hold
from amends.domain.privacy.redaction import contains_redacted
from amends.domain.undo.decisions import Origin
from amends.domain.values import exact_json
from amends.domain.values.digests import short_digest
from amends.domain.values.frozen import Frozen
from amends.domain.values.money import round_for_sums
from amends.domain.values.times import format_time

Subject = ActionRecorded | Action

# Fields of a gate request that are not recorded.
SEAL_FIELD = "amends_seal"  # A keyed hash of the arguments as they were before redaction.
APPROVAL_FIELD = "amends_approval"  # Why the agent's own catalog requires approval.
UNSEEN_FIELD = "amends_unseen"  # The type of an argument that is recorded only as a placeholder.


class GateRequest(NamedTuple):
    """A write that must pass the gate before it runs."""

    subject: Subject
    record: bytes = b""  # Empty for a proposal that is in the ledger already.
    seal: str | None = None
    approval: str | None = None
    unseen: str | None = None
    # Append nothing if the answer `may_be_stale`: the caller waits for the ledger and asks again.
    skip_if_stale: bool = False

    @classmethod
    def of(cls, event: ActionRecorded) -> "GateRequest":
        extra = event.model_extra or {}
        values = [extra.pop(name, None) for name in (SEAL_FIELD, APPROVAL_FIELD, UNSEEN_FIELD)]
        seal, approval, unseen = (None if v is None else storable_text(str(v)) for v in values)
        return cls(event, encode_to_fit(event), seal, approval, unseen)

    @property
    def is_proposal(self) -> bool:
        return isinstance(self.subject, Action) or self.subject.type == "action.proposed"


class GateSummary(Frozen):
    """What an agent needs to decide locally whether a write must ask the gate."""

    freezes: tuple[Freeze, ...] = ()
    limited: tuple[WriteFilter, ...] = ()
    tools: dict[str, bool] = Field(default_factory=dict)  # Whether each tool must always ask.
    other_tools: bool = False
    reads: tuple[str, ...] = ()  # The tools that are never stopped.
    catalog: str | None = None  # The ledger's catalog as JSON, for an agent that has none.
    ledger_id: str | None = None
    default_tenant: str = "default"  # The token's tenant, if it has exactly one.

    @classmethod
    def of(cls, rules: GateRules, catalog: Catalog) -> "GateSummary":
        return cls(
            freezes=rules.freezes,
            limited=tuple(limit.match for limit in rules.limits),
            tools={
                name: bool(needs_approval(catalog, name)) or tool.replay == "recorded"
                for name, tool in catalog.tools.items()
            },
            other_tools=catalog.gate.require_undo,
            reads=tuple(name for name, tool in catalog.tools.items() if tool.class_ == 0),
            catalog=shared_text(catalog) if catalog.entries else None,
        )

    @property
    def destination_id(self) -> str | None:
        """Identifies the ledger and the default tenant that receive this agent's events.

        An agent with a different destination must not send those events.
        """
        if self.ledger_id is None or self.default_tenant == "default":
            return self.ledger_id
        return f"{self.ledger_id} {self.default_tenant}"

    def must_ask(self, origin: Origin) -> bool:
        is_limited = any(match.covers(origin) for match in self.limited)
        return is_limited or self.tools.get(origin.tool, self.other_tools)


def ledger_id(log_id: str, prefix: str) -> str:
    """Identify a ledger. One Kafka cluster may contain several, with different prefixes."""
    return f"{log_id}/{prefix}"


def origin_of(subject: Subject) -> Origin:
    return Origin(subject.agent_id, subject.tool, subject.prompt_version, subject.tenant_id)


def is_write(catalog: Catalog, name: str, class_: object) -> bool:
    """Use the higher of the stated and the catalog's class. With neither, assume a write."""
    listed = catalog.tools.get(name)
    known = [value for value in (class_, listed and listed.class_) if value is not None]
    return not known or any(value != 0 for value in known)


def is_high_risk(catalog: Catalog, name: str, class_: int | None) -> bool:
    """Return whether the write is money, a message or a legal act, or is unclassified."""
    if class_ is None and name not in catalog.tools:
        return True
    return max(class_ or 0, catalog.tool(name).class_) >= 3


def needs_approval(catalog: Catalog, name: str, class_: int | None = None) -> str | None:
    """Return why the write needs a person's approval, or None."""
    tool = catalog.tool(name)
    if 5 in (class_, tool.class_):
        return "it is a legal act"
    if tool.approval:
        return "the catalog asks for approval"
    if catalog.gate.require_undo and not tool.has_compensator and is_write(catalog, name, class_):
        return "no compensator could undo it"
    return None


def seal_of(args: bytes, key: bytes) -> str:
    return hashlib.blake2b(args, digest_size=16, key=key).hexdigest()


def terms_of(subject: Subject, *more: object) -> str:
    """Return a hash that is equal for two actions that would do the same thing."""
    amount = None if subject.amount is None else round_for_sums(subject.amount)
    parts = [subject.tenant_id, subject.tool, subject.args, amount, subject.currency, *more]
    return short_digest(parts)


def describe_freeze(freeze: Freeze) -> str:
    what = "the executor" if freeze.what == "executor" else str(freeze.match)
    why = f": {freeze.note}" if freeze.note else ""
    return storable_text(f"{freeze.by} froze {what} at {format_time(freeze.at)}{why}")


def why_stopped(origin: Origin, rules: GateRules) -> str | None:
    """Return the freeze or zero limit that keeps the executor from running a proposal, as text."""
    if freeze := rules.freeze_on(origin, for_executor=True):
        return describe_freeze(freeze)
    zero = next((limit for limit in rules.limits_on(origin) if not limit.cap), None)
    return f"the limit {zero.name} is at zero" if zero else None


def hold_for(ask: GateRequest, rules: GateRules, catalog: Catalog, nonce: str) -> Hold:
    """Build the hold for a write. Raises Blocked if no amount of free budget would admit it."""
    subject, tool = ask.subject, catalog.tool(ask.subject.tool)
    origin = origin_of(subject)
    # A proposal that is already in the ledger waits for the freeze to end instead.
    if ask.record and (freeze := rules.freeze_on(origin)):
        raise Blocked("frozen", describe_freeze(freeze))
    why = needs_approval(catalog, subject.tool, subject.class_) or ask.approval
    if why and tool.run and not ask.is_proposal:
        raise Blocked("needs_approval", f"{why}; propose it, and amends runs it once approved")
    is_new_proposal = ask.record and ask.is_proposal
    if is_new_proposal and not (tool.run or why):
        raise Blocked("cannot_run", f"the catalog gives {subject.tool} no `run`")
    if is_new_proposal and tool.run and (ask.seal or contains_redacted(subject.args)):
        raise Blocked(
            "cannot_run",
            "its args hold a redacted value, which `run` needs. Name the field in the tool's "
            "`keep`, or let `run` look the secret up",
        )
    if why and (unseen := _why_args_cannot_be_shown(ask)):
        raise Blocked("needs_approval", f"{why}, and nobody can approve it: {unseen}")
    limits = rules.limits_on(origin)
    for limit in limits:
        if problem := _why_limit_always_refuses(subject, tool, limit):
            raise Blocked("over_limit", problem)

    by_permission = bool(why) and not tool.run
    attempt = None if isinstance(subject, Action) or ask.is_proposal else subject.amends_attempt
    return Hold(
        nonce=nonce,
        tenant_id=subject.tenant_id,
        action_id=subject.action_id,
        agent_id=subject.agent_id,
        terms=terms_of(subject, ask.seal if by_permission else ask.is_proposal),
        attempt=attempt,
        is_proposal=ask.is_proposal,
        ts=subject.ts,
        provider_key=(subject.idempotency_key or subject.action_id) if tool.idempotent else None,
        tool_version=subject.tool_version,
        took_key=bool(attempt and getattr(subject, "amends_took_key", False)),
        key_lifetime_ms=tool.key_lifetime // timedelta(milliseconds=1) if attempt else None,
        needs_person=bool(why),
        starts=subject.status == "started",
        amount=None if subject.amount is None else round_for_sums(subject.amount),
        currency=subject.currency,
        rooms=tuple(limit.budget for limit in limits),
        needs_approval=why if by_permission else None,
        replays=tool.replay == "recorded" and not ask.is_proposal,
    )


def _why_args_cannot_be_shown(ask: GateRequest) -> str | None:
    """An approval of arguments that the approver cannot see would cover other arguments too."""
    if ask.unseen:
        return f"its args contain an object of type {ask.unseen}, which has no JSON form"
    if ask.record and is_stub(exact_json.loads(ask.record.decode()).get("args")):
        return "its args are too large or too deep to record"
    return None


def _why_limit_always_refuses(subject: Subject, tool: Tool, limit: Limit) -> str | None:
    amount, currency = subject.amount, subject.currency
    if not limit.cap:
        return f"the limit {limit.name} is at zero"
    if not limit.currency:
        return None
    prefix = f"the limit {limit.name} counts {limit.currency}, and"
    if amount is None:
        return f"{prefix} its amount is missing or is not a number"
    if amount < 0:
        return f"{prefix} its amount is negative"
    if currency != limit.currency:
        return f"{prefix} its currency is {currency or 'missing'}"
    args_amount, args_currency = money_in(subject.args, tool, currency)
    if (args_amount and args_amount > amount) or args_currency != currency:
        return f"{prefix} its args are for more, or in another currency, than its amount says"
    return None
