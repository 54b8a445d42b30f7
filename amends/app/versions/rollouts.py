"""Tells a rollout controller whether to promote a canary. Whatever is not known means `wait`."""

from datetime import UTC, datetime
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from amends.app.queries.scopes import scope_of
from amends.app.versions.comparison import compare, shares_many_calls
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.selection import EVERYTHING, Selection
from amends.domain.events.models import Id
from amends.domain.gate.controls import WriteFilter
from amends.projections.queries.versions.calls import VersionField, tools_used
from amends.text.phrases import count


class Advice(NamedTuple):
    step: Literal["promote", "wait", "abort"]
    reason: str


async def advise(
    ledger: Ledger,
    new: Id,
    old: Id,
    selection: Selection = EVERYTHING,
    field: VersionField = "prompt_version",
    min_calls: Annotated[int, Field(ge=1)] = bounds.ROLLOUT_CALLS,
    allow_different: bool = False,
) -> Advice:
    """No test proves two versions equal, so a canary passes by enough calls with no finding."""
    comparison = await compare(ledger, new, old, selection, field)
    if behind := comparison["as_of"]["behind"]:
        return Advice("wait", f"The workers are {count(behind, 'event')} behind.")
    verdict, new = comparison["verdict"], comparison["new"]["version"]
    # A controller logs the reason, so it quotes no finding, which may have an argument's value.
    if verdict == "worse" or (verdict == "different" and not allow_different):
        return Advice("abort", f"{new} is {verdict}. See `amends compare`.")
    # A version whose writes are stopped does no harm, and so could pass for a good one.
    selection = selection.within(ledger.requester.tenants)
    stops = await _stops_on(ledger, selection)
    if field == "prompt_version" and any(match.prompt_version == new for match in stops):
        return Advice("abort", f"{new} is frozen, or has a limit of zero.")
    both = selection.model_copy(update={field: (new, comparison["old"]["version"])})
    used = set[str]()
    if any(match.tool for match in stops):
        used = await tools_used(ledger.database, await scope_of(ledger, both))
    for match in stops:
        is_general = not match.prompt_version and (selection.tenant_id or not match.tenant_id)
        if is_general and match.tool in (None, *used):
            return Advice("wait", f"Writes are stopped for {match}.")
    for side in (comparison["new"], comparison["old"]):
        name, calls, last_at = side["version"], side["calls"], side["last_at"]
        if calls < min_calls:
            return Advice("wait", f"{name} has {count(calls, 'settled call')} of {min_calls:,}.")
        # Otherwise the names of the previous rollout, left in a manifest, would pass this one.
        if last_at and datetime.now(UTC) - last_at > bounds.RUNNING_FOR:
            return Advice("wait", f"{name} has not run since {last_at:%Y-%m-%d %H:%M} UTC.")
    if not comparison["ran_together"]:
        return Advice("wait", f"{new} and {old} have not run side by side.")
    if shares_many_calls(comparison):
        return Advice("wait", f"{new} and {old} act in the same calls. Keep each on one version.")
    return Advice(
        "promote", f"{new} is {verdict} after {count(comparison['new']['calls'], 'call')}."
    )


async def _stops_on(ledger: Ledger, selection: Selection) -> list[WriteFilter]:
    """Return the freezes and zero limits on some of the selection's agents and tenants."""
    rules = (await ledger.gate.controls_log.current()).rules.within(selection.tenant_id)
    stops = [freeze.match for freeze in rules.freezes if freeze.what == "writes"]
    stops += [limit.match for limit in rules.limits if not limit.cap]
    agents = selection.agent_id
    return [match for match in stops if not agents or match.agent_id in (None, *agents)]
