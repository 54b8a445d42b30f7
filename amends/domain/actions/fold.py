"""Merges the reports of one action. Their order and any repeats make no difference."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any, cast

from amends.domain import bounds
from amends.domain.actions.action import (
    ATTRIBUTES,
    AUTHOR_FIELDS,
    Action,
    ToolRun,
    fold_runs,
)
from amends.domain.actions.reports import ActionFields, Report
from amends.domain.events.models import STATUSES, Reversibility, Status
from amends.domain.values import exact_json

_NAMES = ActionFields.__struct_fields__
_SHARED_VALUES = attrgetter(*_NAMES)
_ACTION_VALUES = attrgetter(*ATTRIBUTES)
_IS_UPDATE = attrgetter("is_update")
_TOLERANCE_MS = bounds.CLOCK_TOLERANCE // timedelta(milliseconds=1)
_FROM_FIRST_RUN = (*AUTHOR_FIELDS, "prior_state")
_PROGRESS: dict[Status | None, int] = {None: 0} | {s: n for n, s in enumerate(STATUSES, 1)}
_REVERSIBILITY_BY_CLASS: tuple[Reversibility, ...] = (
    *("reversible", "reversible"),
    *("compensable", "compensable"),
    *("irreversible", "irreversible"),
)


class FoldedFields(ActionFields):
    """A merged action as plain data, which is what is stored. The rules use an `Action`."""

    tool: str
    status: Status
    pivot: bool

    place: int  # The `offsets.place` of the first report.
    committed_place: int | None
    was_uncommitted: bool
    only_proposed: bool
    conflicts: tuple[str, ...]
    runs: tuple[ToolRun, ...]
    other_times: tuple[datetime, ...]  # The times, besides `ts`, by which a window finds it.

    @property
    def has_effect(self) -> bool:
        return self.class_ != 0 and self.status not in ("failed", "lapsed")


def merge(reports: Sequence[Report], more: Iterable[Report]) -> list[Report]:
    """Return each report once, in log order. Of two with one place, an erased one counts."""
    by_place = {report.place: report for report in reports}
    for report in more:
        if report.is_erased or report.place not in by_place:
            by_place[report.place] = report
    return [by_place[place] for place in sorted(by_place)]


def fold(
    reports: Sequence[Report], inferred_causes: Sequence[str] = (), call_subject: str | None = None
) -> FoldedFields | None:
    """Return the merged action, or None while it has only updates."""
    if len(reports) == 1 and not (only := reports[0]).is_update:
        action, window_seconds = _fold_one(only), only.window_seconds
    elif all(map(_IS_UPDATE, reports)):
        return None
    else:
        ranked = sorted(reports, key=_rank, reverse=True)
        action, window_seconds = _fold_several(ranked), _first_value(ranked, "window_seconds")

    action.pivot, action.subject = bool(action.pivot), action.subject or call_subject
    if action.reversibility is None and action.class_ is not None:
        action.reversibility = _REVERSIBILITY_BY_CLASS[action.class_]
    if action.window_until is None and window_seconds is not None:
        action.window_until = action.ts + timedelta(milliseconds=int(1000 * window_seconds))
    if action.observed_by:
        action.observed_by = tuple(sorted(set(action.observed_by)))
    if inferred_causes:
        action.caused_by = tuple(dict.fromkeys((*action.caused_by, *inferred_causes)))
    return action


def to_action(folded: FoldedFields) -> Action:
    return Action(*_ACTION_VALUES(folded))


def _fold_one(report: Report) -> FoldedFields:
    place, is_committed = report.place, report.status == "committed"
    runs = (_run_of(report),) if report.amends_attempt else ()
    times = (report.received,) if report.dated and _is_from_the_future(report) else ()
    history = (place, place if is_committed else None, not is_committed, report.is_proposal)
    return FoldedFields(*_SHARED_VALUES(report), *history, (), runs, times)  # type: ignore[call-arg]


def _fold_several(ranked: Sequence[Report]) -> FoldedFields:
    """Take each field from the highest-ranked report that has it, except those set below.

    Most writes are reported twice, so this is written for speed, with a single loop.
    """
    values: Sequence[Any] = ()
    recorded, places, committed_places, runs, others, statuses = [], [], [], [], [], set()
    observed_by: tuple[str, ...] = ()
    caused_by: tuple[str, ...] = ()
    only_proposed, lists_targets = True, False
    for report in reversed(ranked):  # Lowest rank first, so that each report overrides the last.
        newer = _SHARED_VALUES(report)
        values = [old if new is None else new for old, new in zip(values, newer)] or newer  # noqa: B905
        statuses.add(report.status)
        observed_by += report.observed_by
        caused_by = report.caused_by or caused_by
        if report.target_list:
            lists_targets = True
        if report.other:
            others.append(report.other)
        if report.status == "committed":
            committed_places.append(report.place)
        if not report.is_update:
            recorded.append(report)
            places.append(report.place)
            only_proposed &= report.is_proposal
            if report.amends_attempt:
                runs.append(_run_of(report))

    ts, other_times = _times(recorded)
    history = (
        min(places),
        min(committed_places) if committed_places else None,
        not statuses <= {None, "committed"},
        only_proposed,
    )
    folded_runs = fold_runs(runs) if runs else ()
    action = FoldedFields(*values, *history, _conflicts(recorded), folded_runs, other_times)  # type: ignore[call-arg]
    action.ts, action.tool = ts, cast(str, recorded[-1].tool)
    action.status = "committed" if committed_places else _status(ranked)
    action.observed_by, action.caused_by = observed_by, caused_by
    if lists_targets:  # One target may come from the args, and another only from the result.
        action.target_list = tuple(dict.fromkeys(t for each in ranked for t in each.targets))
        action.target = action.target_list[0]
    if len(others) > 1:
        fields = {name: value for text in others for name, value in exact_json.loads(text).items()}
        action.other = exact_json.as_text(fields, sort_keys=True)
    if runs and (len(folded_runs) > 1 or len(runs) < len(recorded)):
        _take_from_first_run(action, ranked)
    return action


def _rank(report: Report) -> tuple[int, ...]:
    """Rank updates above other reports, then by the progress of the status, then by log order."""
    progress = _PROGRESS[report.status]
    return report.is_update, progress, report.received_ms, report.source, report.offset


def _first_value(reports: Iterable[Report], name: str) -> Any:
    for report in reports:
        if (value := getattr(report, name)) is not None:
            return value
    return None


def _status(reports: Sequence[Report]) -> Any:
    """Return the most advanced status, except that a failed replay does not fail earlier runs."""
    furthest = max((report.status for report in reports), key=_PROGRESS.__getitem__)
    if furthest == "failed":
        failed = {report.amends_attempt for report in reports if report.status == "failed"}
        if None not in failed and {r.amends_attempt for r in reports} - failed - {None}:
            others = (r.status for r in reports if r.status not in (None, "failed"))
            return max(others, key=_PROGRESS.__getitem__)
    return furthest


def _times(recorded: Sequence[Report]) -> tuple[datetime, tuple[datetime, ...]]:
    """Return the action's `ts` and other times. Undated reports count only if none is dated."""
    times = {report.ts for report in recorded if report.dated}
    ts = min(times or [report.ts for report in recorded])
    for report in recorded:
        if report.dated and _is_from_the_future(report):
            times.add(report.received)
    times.discard(ts)
    return ts, tuple(sorted(times)) if times else ()


def _is_from_the_future(report: Report) -> bool:
    return report.ts.timestamp() > (report.received_ms + _TOLERANCE_MS) / 1000


def _conflicts(recorded: Sequence[Report]) -> tuple[str, ...]:
    first = recorded[0]
    for report in recorded:
        if report.tool != first.tool or report.args != first.args:
            break
    else:
        return ()
    tools = {report.tool for report in recorded}
    args: set[Any] = {report.args for report in recorded if report.args is not None}
    if len(args) > 1:
        args = {exact_json.comparison_key(exact_json.loads(text)) for text in args}
    return ("tool",) * (len(tools) > 1) + ("args",) * (len(args) > 1)


def _take_from_first_run(action: FoldedFields, ranked: Sequence[Report]) -> None:
    """Take each of `_FROM_FIRST_RUN` from the earliest run that has it, with failed runs last.
    Reports without an `amends_attempt` count as one run."""
    failed = {report.amends_attempt for report in ranked if report.status == "failed"}
    failed -= {report.amends_attempt for report in ranked if report.status == "committed"}
    earliest_first = sorted(
        ranked, key=lambda r: (r.amends_attempt in failed, r.is_proposal, r.ts, r.place)
    )
    for name in _FROM_FIRST_RUN:
        if first := next((r for r in earliest_first if getattr(r, name) is not None), None):
            run = (report for report in ranked if report.amends_attempt == first.amends_attempt)
            setattr(action, name, _first_value(run, name))


def _run_of(report: Report) -> ToolRun:
    received, status = report.received, report.status or "committed"
    return ToolRun(
        report.amends_attempt or "",
        report.ts,
        received,
        received,
        status,
        status == "started",
        report.place,
        report.amends_took_key,
        report.idempotency_key,
        report.external_ref,
        report.prompt_version,
        report.tool_version,
        report.model,
        report.agent_id,
    )
