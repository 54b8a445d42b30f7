"""How many effects the runs of one action id have had. They are one effect only on evidence."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal

from amends.domain.actions.action import Action, ToolRun
from amends.domain.catalog.model import Catalog, Tool


def count_effects(action: Action, tool: Tool) -> int:
    """How many effects it may have had: 0 if none, and 1 unless its tool ran more than once."""
    if not action.has_effect:
        return 0
    runs = acting_runs(action)
    if len(runs) < 2 or took_key(action, tool):
        return 1
    # Putting the first `prior_state` back undoes any number of writes, but returns no money.
    if not has_provider_refs(tool) and (action.amount or action.prior_state is None):
        return len(runs)
    refs = [run.external_ref for run in runs]
    return len(set(refs) - {None}) + refs.count(None)


def took_key(action: Action, tool: Tool) -> bool:
    """Whether its runs so far show that another with the same key has no second effect.

    That holds only for the same `tool_version`, and within `tool.key_lifetime` of the first run.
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
    """Its amount, once for each effect that it may have had."""
    if action.amount is None or len(action.runs) < 2:
        return action.amount
    return action.amount * max(1, count_effects(action, catalog.tool(action.tool)))


def acting_runs(action: Action) -> list[ToolRun]:
    """The runs that may have changed something, earliest first."""
    runs = [run for run in action.runs if run.status not in ("failed", "lapsed")]
    is_committed = any(run.status == "committed" for run in runs)
    # `held` with no start only announces the action, unless it names a hold that is still open.
    return [
        run
        for run in runs
        if run.status != "held" or run.has_started or (run.external_ref and not is_committed)
    ]


def describe_several(action: Action, tool: Tool) -> str | None:
    """In words, if it may have had more than one effect."""
    if (count := count_effects(action, tool)) < 2:
        return None
    runs = acting_runs(action)
    refs = ", ".join(dict.fromkeys(run.external_ref or "no ref" for run in runs))
    versions = dict.fromkeys(filter(None, (run.prompt_version for run in runs)))
    under = f" under {' and '.join(versions)}" if len(versions) > 1 else ""
    return f"it ran again, and may have had {count} effects ({refs}){under}"


def latest_effect_at(action: Action) -> datetime:
    """When the log first heard of the newest of its effects. A known ref is no news."""
    runs = sorted(acting_runs(action), key=lambda run: run.reported, reverse=True)
    return max({run.external_ref or run.attempt: run.reported for run in runs}.values())


def may_have_acted_since(action: Action, tool: Tool, undone_at: datetime) -> bool:
    """Whether a replay may have brought back what was undone, though it adds no second effect."""
    runs = acting_runs(action)
    if len(runs) < 2 or all(run.reported <= undone_at for run in runs):
        return False
    if took_key(action, tool):
        # The provider only repeats its answer. But if no run got one, none may have reached it.
        return all(run.status == "started" or run.reported > undone_at for run in runs)
    # A ref that a provider gives out twice is one charge or booking, and that is undone. A write
    # to something that exists has the same ref each time, and each time it writes.
    changes = (action.target, action.prior_state, action.new_state)
    return not has_provider_refs(tool) or any(value is not None for value in changes)


def has_provider_refs(tool: Tool) -> bool:
    """Whether its ref comes from the provider. One that only repeats the arguments is no evidence
    of one effect: every credit to an account has that account as its ref."""
    return tool.ref is None or any(path[0] == "result" for path in tool.ref.paths)


def _was_cut_short(run: ToolRun) -> bool:
    """A run that was killed, or is still under way, has not said whether it took its key."""
    return run.took_key is None and run.status == "started"


def _are_within_key_lifetime(runs: Sequence[ToolRun], tool: Tool) -> bool:
    """By both clocks: a replay may state its first run's time, and a spool is received late."""
    clocks = [run.ts for run in runs], [run.received for run in runs]
    return all(max(times) - min(times) <= tool.key_lifetime for times in clocks)
