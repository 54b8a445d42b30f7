"""Counts the effects of one action's runs. Several runs are one effect only with evidence."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal

from amends.domain.actions.action import Action, ToolRun
from amends.domain.catalog.model import Catalog, Tool


def count_effects(action: Action, tool: Tool) -> int:
    """Return how many effects the action may have had. Only a repeated run makes it exceed 1."""
    if not action.has_effect:
        return 0
    runs = acting_runs(action)
    if len(runs) < 2 or took_key(action, tool):
        return 1
    # Restoring the first `prior_state` undoes any number of writes, but returns no money.
    if not has_provider_refs(tool) and (action.amount or action.prior_state is None):
        return len(runs)
    refs = [run.external_ref for run in runs]
    return len(set(refs) - {None}) + refs.count(None)


def took_key(action: Action, tool: Tool) -> bool:
    """Return whether the runs so far show that another with the same key has no second effect.

    That is true only for the same `tool_version`, and within `tool.key_lifetime` of the first run.
    """
    runs = acting_runs(action)
    return (
        tool.idempotent
        and any(run.took_key for run in runs)
        and all(run.took_key or _was_cut_short(run) for run in runs)
        and len({(run.idempotency_key, run.tool_version) for run in runs}) == 1
        and len({run.external_ref for run in runs} - {None}) <= 1
        and _are_within_key_lifetime(runs, tool)
    )


def amount_at_stake(catalog: Catalog, action: Action) -> Decimal | None:
    """Return the action's amount times the number of effects that it may have had."""
    if action.amount is None or len(action.runs) < 2:
        return action.amount
    return action.amount * max(1, count_effects(action, catalog.tool(action.tool)))


def acting_runs(action: Action) -> list[ToolRun]:
    """Return the runs that may have changed something, earliest first."""
    runs = [run for run in action.runs if run.status not in ("failed", "lapsed")]
    is_committed = any(run.status == "committed" for run in runs)
    # A `held` run that never started has no effect, unless it has a ref and no run is committed.
    return [
        run
        for run in runs
        if run.status != "held" or run.has_started or (run.external_ref and not is_committed)
    ]


def describe_multiple_effects(action: Action, tool: Tool) -> str | None:
    if (count := count_effects(action, tool)) < 2:
        return None
    runs = acting_runs(action)
    refs = ", ".join(dict.fromkeys(run.external_ref or "no ref" for run in runs))
    versions = dict.fromkeys(filter(None, (run.prompt_version for run in runs)))
    under = f" under {' and '.join(versions)}" if len(versions) > 1 else ""
    return f"it ran again, and may have had {count} effects ({refs}){under}"


def latest_effect_at(action: Action) -> datetime:
    """Return when the log received the newest effect. A repeated ref is not a new effect."""
    runs = sorted(acting_runs(action), key=lambda run: run.reported, reverse=True)
    return max({run.external_ref or run.attempt: run.reported for run in runs}.values())


def may_have_acted_since(action: Action, tool: Tool, undone_at: datetime) -> bool:
    """Return whether a replay may have redone what was undone, without being a second effect."""
    runs = acting_runs(action)
    if len(runs) < 2 or all(run.reported <= undone_at for run in runs):
        return False
    if took_key(action, tool):
        # The provider repeats its answer. But if no earlier run got one, none may have reached it.
        return all(run.status == "started" or run.reported > undone_at for run in runs)
    # A ref that a provider returns twice is one charge or booking, which has been undone. But a
    # write to an existing record has the same ref every time, and takes effect every time.
    changes = (action.target, action.prior_state, action.new_state)
    return not has_provider_refs(tool) or any(value is not None for value in changes)


def has_provider_refs(tool: Tool) -> bool:
    """Return whether the tool's ref comes from the provider. A ref taken from the arguments does
    not identify an effect: every credit to an account has that account as its ref."""
    return tool.ref is None or any(path[0] == "result" for path in tool.ref.paths)


def _was_cut_short(run: ToolRun) -> bool:
    """A run that was killed, or is still running, has not reported whether it used its key."""
    return run.took_key is None and run.status == "started"


def _are_within_key_lifetime(runs: Sequence[ToolRun], tool: Tool) -> bool:
    """Check both clocks: a replay may repeat the first run's `ts`, and a spool arrives late."""
    clocks = [run.ts for run in runs], [run.received for run in runs]
    return all(max(times) - min(times) <= tool.key_lifetime for times in clocks)
