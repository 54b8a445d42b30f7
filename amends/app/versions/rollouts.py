"""Tells a rollout controller whether to promote a canary. Whatever is not known means `wait`."""

from datetime import UTC, datetime
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from amends.app.versions.comparison import compare, shares_many_calls
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.selection import EVERYTHING, Selection
from amends.domain.events.models import Id
from amends.domain.gate.controls import WriteFilter
from amends.projections.queries.versions.calls import VersionField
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
    frozen, is_for_tenants = await _freezes_on(ledger, selection), bool(selection.tenant_id)
    if field == "prompt_version" and any(match.prompt_version == new for match in frozen):
        return Advice("abort", f"{new} is frozen.")
    if any(
        not (match.prompt_version or match.tool) and (is_for_tenants or not match.tenant_id)
        for match in frozen
    ):
        return Advice("wait", "The agent's writes are frozen.")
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


async def _freezes_on(ledger: Ledger, selection: Selection) -> list[WriteFilter]:
    """Return the freezes that apply to some of the selection's agents and tenants."""
    rules = (await ledger.gate.controls_log.current()).rules.within(selection.tenant_id)
    return [
        rule.match
        for rule in rules.freezes
        if rule.what == "writes"
        and (not selection.agent_id or rule.match.agent_id in (None, *selection.agent_id))
    ]
