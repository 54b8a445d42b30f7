"""The messages of the controls topic (freezes, limits, tokens, the catalog), and their state."""

from collections import deque
from collections.abc import Iterable
from datetime import timedelta
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AwareDatetime, ConfigDict, Field, TypeAdapter, model_validator

from amends.domain import bounds
from amends.domain.access.tokens import Keyring, TokenCreated, TokenHolder, TokenRevoked
from amends.domain.errors import Forbidden, quoted
from amends.domain.events.models import Amount, Currency, Id
from amends.domain.undo.decisions import Origin
from amends.domain.values.frozen import Frozen, Versioned
from amends.domain.values.times import format_duration

_NOUNS = {"agent_id": "agent", "tool": "tool", "prompt_version": "version", "tenant_id": "tenant"}


class WriteFilter(Frozen):
    """Matches the writes that have all of the given fields."""

    model_config = ConfigDict(extra="forbid")  # Ignoring a misspelt field would match more writes.

    agent_id: Id | None = None
    tool: Id | None = None
    prompt_version: Id | None = None
    tenant_id: Id | None = None

    def covers(self, origin: Origin) -> bool:
        """Ignore spaces around a write's agent, tool or version. The tenant must match exactly."""
        return self.tenant_id in (None, origin.tenant_id) and all(
            wanted is None or (value is not None and wanted in (value, value.strip()))
            for wanted, value in (
                (self.agent_id, origin.agent_id),
                (self.tool, origin.tool),
                (self.prompt_version, origin.prompt_version),
            )
        )

    def within(self, asker: TokenHolder) -> list[Self]:
        """Return a filter for each of the token's tenants. Raises Forbidden for another tenant."""
        if self.tenant_id and not asker.may_access(self.tenant_id):
            raise Forbidden(f"tenant_id: the token is not for {quoted(self.tenant_id)}.")
        tenants = () if self.tenant_id else asker.tenants
        return [self.replace(tenant_id=tenant) for tenant in tenants] or [self]

    def __str__(self) -> str:
        given = [f"{_NOUNS[name]} {value}" for name, value in self if value is not None]
        return " and ".join(given) or "everything"


class Freeze(Versioned):
    """Stops matching writes: all of them, or only those that the executor makes."""

    type: Literal["freeze.set", "freeze.lifted"] = "freeze.set"
    what: Literal["writes", "executor"]
    match: WriteFilter
    at: AwareDatetime
    by: str
    note: str | None = None


class Limit(Versioned):
    """Caps the money in one `currency` or, without a currency, the number of writes."""

    type: Literal["limit.set"] = "limit.set"
    name: str
    match: WriteFilter
    cap: Amount
    currency: Currency | None = None
    per: timedelta | None = None
    at: AwareDatetime
    by: str
    note: str | None = None
    # The offset at which the name was first set. Used budget stays until the name is removed.
    since: int = 0

    @model_validator(mode="after")
    def _is_not_negative(self) -> Self:
        if self.cap < 0:
            raise ValueError("a limit cannot be below zero")
        return self

    @property
    def budget(self) -> "Budget":
        per_ms = None if self.per is None else self.per // timedelta(milliseconds=1)
        return Budget(self.name, self.since, self.cap, self.currency, per_ms)


class Budget(NamedTuple):
    """A copy of a limit inside a hold, so that the holds topic can be replayed on its own."""

    name: str
    since: int
    cap: Amount
    currency: str | None
    per_ms: Annotated[int, Field(gt=0, lt=2**53)] | None

    @property
    def account(self) -> str:
        return f"{self.name}@{self.since}"

    def __str__(self) -> str:
        per = f" per {format_duration(timedelta(milliseconds=self.per_ms))}" if self.per_ms else ""
        return f"{self.cap:f} {self.currency or ('write' if self.cap == 1 else 'writes')}{per}"


class LimitRemoved(Versioned):
    type: Literal["limit.removed"] = "limit.removed"
    name: str
    at: AwareDatetime
    by: str


class CatalogRecorded(Versioned):
    """The catalog's rules, as `shared_catalog` writes them. The latest entry counts."""

    type: Literal["catalog.recorded"] = "catalog.recorded"
    text: str
    at: AwareDatetime


class VersionAlerted(Versioned):
    """The webhook has been told this verdict on an agent's version."""

    type: Literal["version.alerted"] = "version.alerted"
    agent_id: str | None
    prompt_version: str
    verdict: str
    at: AwareDatetime


ControlEntry = (
    TokenCreated | TokenRevoked | Freeze | Limit | LimitRemoved | CatalogRecorded | VersionAlerted
)
CONTROL_ADAPTER: TypeAdapter[ControlEntry] = TypeAdapter(
    Annotated[ControlEntry, Field(discriminator="type")], config=ConfigDict(defer_build=True)
)


class GateRules(Frozen):
    """The freezes and limits that are in force."""

    freezes: tuple[Freeze, ...] = ()
    limits: tuple[Limit, ...] = ()

    def freeze_on(self, origin: Origin, for_executor: bool = False) -> Freeze | None:
        freezes = (freeze for freeze in self.freezes if for_executor or freeze.what == "writes")
        return next((freeze for freeze in freezes if freeze.match.covers(origin)), None)

    def limits_on(self, origin: Origin) -> list[Limit]:
        return [limit for limit in self.limits if limit.match.covers(origin)]

    def within(self, tenants: Iterable[str]) -> Self:
        """Keep the rules that apply to these tenants. An empty list keeps all."""
        seen = {None, *tenants}

        def kept(rules: Iterable[Any]) -> tuple[Any, ...]:
            return tuple(rule for rule in rules if rule.match.tenant_id in seen or len(seen) == 1)

        return self.replace(freezes=kept(self.freezes), limits=kept(self.limits))


class Controls:
    """The state that results from applying the controls topic in order."""

    def __init__(self) -> None:
        self.keyring, self.rules = Keyring(), GateRules()
        self.catalog: str | None = None  # The text that was recorded last.
        self.is_catalog_in_log = False  # After a loss, `catalog` may exist only in memory.
        self.alerted: set[tuple[str | None, str, str]] = set()  # Agent, version and verdict.
        self.lifted = deque[tuple[Freeze, Freeze]](maxlen=bounds.LIFTED_FREEZES)  # Set, and lifted.
        self._freezes: dict[tuple[str, WriteFilter], Freeze] = {}
        self._limits: dict[str, Limit] = {}

    def apply(self, offset: int, entry: ControlEntry) -> None:
        match entry:
            case TokenCreated() | TokenRevoked():
                self.keyring.apply(entry)
                return
            case CatalogRecorded():
                self.catalog, self.is_catalog_in_log = entry.text, True
                return
            case VersionAlerted():
                self.alerted.add((entry.agent_id, entry.prompt_version, entry.verdict))
                return
            case Freeze(type="freeze.set"):
                self._freezes[entry.what, entry.match] = entry
            case Freeze():
                if in_force := self._freezes.pop((entry.what, entry.match), None):
                    self.lifted.append((in_force, entry))
            case Limit():
                earlier = self._limits.get(entry.name)
                self._limits[entry.name] = entry.replace(since=earlier.since if earlier else offset)
            case LimitRemoved():
                self._limits.pop(entry.name, None)
        freezes, limits = tuple(self._freezes.values()), tuple(self._limits.values())
        self.rules = self.rules.replace(freezes=freezes, limits=limits)
