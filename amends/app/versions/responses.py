"""Acts on the watch's findings: freezes a version if the catalog says so, and posts an alert.

The controls topic records both, so that neither is repeated after a restart or a rebuild.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

import filelock
import structlog

from amends.app.gate import freezes
from amends.app.incidents.alerter import Alerter, sole_worker
from amends.app.versions import harmed_tenants
from amends.app.versions.watch import NewVersion, current_watch
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.errors import AmendsError, Unavailable
from amends.domain.gate.controls import Controls, Freeze, VersionAlerted, WriteFilter
from amends.projections.queries.versions.releases import has_named_agents, has_named_tenants

FROZEN_BY = "the watch"

log = structlog.get_logger()


async def keep_responding(
    ledger: Ledger, alerter: Alerter | None, active: Callable[[], bool]
) -> None:
    answered: list[NewVersion] = []
    while True:
        await asyncio.sleep(bounds.WATCH_PAUSE_SECONDS)
        try:
            if active():
                answered = await respond(ledger, alerter, answered)
        except Exception as error:  # Undos must go on, whatever happens to the watch.
            is_known = isinstance(error, AmendsError)
            log.warning("findings wait", reason=str(error), exc_info=not is_known)


async def respond(
    ledger: Ledger, alerter: Alerter | None, answered: Sequence[NewVersion] = ()
) -> list[NewVersion]:
    """Freeze first, so that no freeze waits for the webhook's receiver.

    Return the comparisons that call for no further freeze. Pass them back, to spare that work.
    """
    live = [version for version in (await current_watch(ledger)).versions() if version["is_live"]]
    done = []
    with suppress(filelock.Timeout), sole_worker(ledger.settings, "watch"):
        for version in live if ledger.catalog.gate.freeze_worse else ():
            try:
                if version["comparison"]["verdict"] == "worse" and version not in answered:
                    await _freeze(ledger, version)
                done.append(version)
            except AmendsError as error:  # The alert must still go out.
                log.warning("version not frozen", version=version["version"], reason=str(error))
        if alerter:
            controls = await ledger.gate.controls_log.current()
            untold = [version for version in live if _needs_alert(version, controls)]
            for version in untold[: bounds.VERSION_ALERTS]:
                await _alert(ledger, alerter, version)
    return done


async def _freeze(ledger: Ledger, version: NewVersion) -> None:
    """Every tenant sees a freeze that names no tenant, so the note has no tools or figures."""
    everywhere = WriteFilter(agent_id=version["agent_id"], prompt_version=version["version"])
    controls = await ledger.gate.controls_log.current()
    # A freeze that someone has lifted is not set again.
    rules = *controls.rules.freezes, *(rule for rule, _ in controls.lifted)
    decided = {rule.match.tenant_id for rule in rules if _is_about(rule, everywhere)}
    if None in decided:
        return
    if not version["agent_id"] and await has_named_agents(ledger.database, version["version"]):
        reason = "Its calls name no agent, and a freeze would stop the agents that share its name."
        log.warning("version not frozen", version=version["version"], reason=reason)
        return
    harmed = await harmed_tenants.find(ledger, version)
    if not harmed:
        reason = "It may be the stable version, or its tenants' calls do not prove it separately."
        log.warning("version not frozen", version=version["version"], reason=reason)
        return
    if len(harmed) == 1 and harmed[0] in decided:
        return
    is_confined = len(harmed) == 1 and await has_named_tenants(ledger.database)
    match = everywhere.replace(tenant_id=harmed[0]) if is_confined else everywhere
    note = f"worse than {version['comparison']['old']['version']}: more of its calls go wrong"
    await freezes.freeze(ledger.gate, [match], by=FROZEN_BY, note=note)
    log.warning("version frozen", match=str(match), reason=note)


def _is_about(freeze: Freeze, match: WriteFilter) -> bool:
    """Whether it stops all the writes of the agent's version. Freezes ignore outer spaces."""
    rule, agents = freeze.match, (None, match.agent_id and match.agent_id.strip())
    is_for_version = rule.prompt_version == (match.prompt_version or "").strip()
    return (
        is_for_version and (freeze.what, rule.tool) == ("writes", None) and rule.agent_id in agents
    )


def _needs_alert(version: NewVersion, controls: Controls) -> bool:
    """After `worse`, `different` is no news."""
    verdict = version["comparison"]["verdict"]
    keys = {(version["agent_id"], version["version"], told) for told in (verdict, "worse")}
    return verdict != "undecided" and controls.alerted.isdisjoint(keys)


async def _alert(ledger: Ledger, alerter: Alerter, version: NewVersion) -> None:
    try:
        await alerter.post_finding(version)
    except Unavailable as error:  # The receiver may still accept the others.
        log.warning("alerts wait", reason=str(error))
        return
    entry = VersionAlerted(
        agent_id=version["agent_id"],
        prompt_version=version["version"],
        verdict=version["comparison"]["verdict"],
        at=datetime.now(UTC),
    )
    await ledger.gate.controls_log.append(entry)
    log.info("alert delivered", version=entry.prompt_version, verdict=entry.verdict)
