"""Steps that undos and verdicts share: check the count, append the plan, report the outcome."""

import secrets
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from typing_extensions import TypedDict

from amends.app.arguments import checked_name, checked_note
from amends.app.gate import freezes
from amends.app.queries.filters import WithWarnings
from amends.app.queries.freshness import AsOf, try_catch_up
from amends.app.queries.scopes import check_may_add_to, load_visible_incidents
from amends.app.runtime.workers import run_until_idle
from amends.app.undo.completion import Progress, wait_for_proposals, wait_for_undos
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.actions.selection import Selection
from amends.domain.errors import AmendsError, BadQuery, OutcomeUnknown, Unavailable
from amends.domain.offsets import Topic
from amends.domain.roles import Role
from amends.domain.undo.decisions import CLOSED, PENDING, Request
from amends.domain.undo.entries import Member, PlanChunk, PlanSeal, encode_entry
from amends.domain.undo.plans import PlanSummary
from amends.domain.undo.triage import request_undo
from amends.projections.queries import undos
from amends.streams.log.protocol import batched

if TYPE_CHECKING:
    from amends.compensators.worker import CompensatorWorker

_MAX_IDS_IN_SEAL = 100


class RequestStatus(TypedDict, total=False):
    """The status of a request's actions after the request was appended to the log."""

    states: dict[str, int]
    still_open: int
    frozen: bool  # Some undos are waiting for `unfreeze --undo`.
    paused: list[str]  # The paused incidents that block some undos.
    warning: str


class PlanAnswer(RequestStatus, WithWarnings):
    selection: dict[str, Any]
    open: int
    steps: dict[str, int]
    reasons: dict[str, dict[str, int]]  # Counts by step, then by reason.
    amounts: dict[str, str]
    partial_amounts: dict[str, str]
    digest: str
    executed: bool
    as_of: AsOf


def describe_plan(plan: PlanSummary, selection: Selection, as_of: AsOf) -> PlanAnswer:
    return {
        "selection": selection.as_json(),
        "open": plan.open,
        "steps": plan.steps(),
        "reasons": plan.reasons(),
        "amounts": plan.amounts.formatted(),
        "partial_amounts": plan.partial_amounts.formatted(),
        "digest": plan.digest,
        "executed": False,
        "as_of": as_of,
    }


async def pauses_ahead(ledger: Ledger, request: Request, incidents: Iterable[str]) -> RequestStatus:
    """Say what the undos of a dry run, which are in these incidents, would have to wait for."""
    pauses = await freezes.load_pauses(ledger)
    paused = {*incidents, request.incident or ""}.intersection(pauses.paused_incidents())
    if request.verdict:  # It has a circuit breaker of its own.
        paused = set(filter(pauses.manual_pause, paused))
    visible = await load_visible_incidents(ledger, paused)
    return {"frozen": bool(pauses.manual_pause(None)), "paused": sorted(visible)}


def new_request(by: str, note: str | None, **fields: Any) -> Request:
    by, note = checked_name(by, "--by"), checked_note(note, "--note")
    now = datetime.now(UTC)
    return Request(id=secrets.token_hex(8), at=now, by=by, note=note, person=True, **fields)


def with_incident(
    request: Request, plan: PlanSummary, name: str | None, selection: Selection, bulk: bool
) -> Request:
    """Put the request in the named or selected incident, or else, if `bulk`, in a new one.

    That is named after the plan, so two servers that confirm one plan at once begin one incident.
    """
    if name is not None:
        name = checked_name(name, "--name")
    elif len(selection.incident) == 1:
        [name] = selection.incident
    elif bulk:
        suffix = plan.digest if plan.open else request.id
        name = f"{request.verdict or 'undo'}-{request.at:%Y%m%d-%H%M}-{suffix[:4]}"
    return request.replace(incident=name)


def make_local_worker(ledger: Ledger) -> "CompensatorWorker | None":
    """Call this before appending anything, so that an error in the catalog changes nothing."""
    return ledger.worker() if Role.COMPENSATOR in ledger.pipeline.own_roles else None


class WrongCount(AmendsError):
    """The person confirmed another number of actions than the plan has."""


def check_count(expected: int | None, actual: int, adjective: str) -> None:
    if expected not in (None, actual):
        raise WrongCount(
            f"{actual} {'action is' if actual == 1 else 'actions are'} {adjective}, "
            f"not {expected}. Nothing was changed. A dry run shows them."
        )


async def commit(
    ledger: Ledger,
    request: Request,
    members: Iterable[Member],
    action_ids: Sequence[str],
    selection: Selection,
    count: int,
) -> None:
    """Append a plan, whose first `count` members must be those that the person counted.

    Chunks count only once the seal follows them, so a killed command leaves a whole plan or none.
    """
    if request.incident:
        await check_may_add_to(ledger, request.incident)
    filters = selection.within(ledger.requester.tenants).as_json()
    filters |= {"action_ids": action_ids[:_MAX_IDS_IN_SEAL]} if action_ids else {}
    seal = PlanSeal(plan_id=request.id, request=request, selection=filters, expected=count)
    for batch in batched(map(encode_entry, split_into_chunks(request.id, members))):
        await ledger.log.append(Topic.DECISIONS, batch)
    await ledger.log.append(Topic.DECISIONS, [encode_entry(seal)])


@contextmanager
def after_change(what: str) -> Iterator[None]:
    """Wrap the queries that follow a change, so that their errors say that the change was made."""
    try:
        yield
    except (Unavailable, BadQuery) as error:
        raise OutcomeUnknown(
            f"It is {what}, but its current status is not known. {error}"
        ) from None


async def await_outcome(
    ledger: Ledger,
    request: Request,
    count: int,
    worker: "CompensatorWorker | None",
    progress: Progress | None,
    proposals: Collection[Key] = (),
) -> tuple[RequestStatus, AsOf]:
    """Return an appended plan's status. With `progress`, first wait for its undos and proposals."""
    ledger = ledger.with_priority()
    outcome: RequestStatus = {"states": {"requested": count}, "still_open": count}
    as_of = AsOf(at=datetime.now(UTC), behind=0)
    try:
        if progress:
            await wait_for_undos(ledger, worker, [request.id], count, progress)
            if proposals and worker:
                await run_until_idle(ledger, ledger.executor(proposals))
            elif proposals:
                await wait_for_proposals(ledger, proposals)
        as_of = await try_catch_up(ledger)
        return await _read_status(ledger, request, count), as_of
    except Unavailable as error:
        with suppress(Unavailable):
            outcome = await _read_status(ledger, request, count)
        return {**outcome, "warning": unfinished_warning(error)}, as_of


def unfinished_warning(error: Unavailable) -> str:
    return f"{error} The request is recorded, and a worker will finish it."


async def _read_status(ledger: Ledger, request: Request, count: int) -> RequestStatus:
    """An undo that the decider has not processed yet counts as requested."""
    pauses, states = await freezes.load_pauses(ledger), Counter[str]()
    groups = await undos.outcome_groups(ledger.database, request.id, count)
    for undo, is_untouched, number in groups:
        will_change = is_untouched and (request.verdict or request_undo(undo, request, undo.seq))
        states["requested" if will_change else undo.state] += number
    states += Counter(requested=count - states.total())
    settled = (*CLOSED, "none")  # Only a proposal that was allowed to run returns to `none`.
    pending = [group.example for group in groups if group.example.state in PENDING]
    return {
        "states": dict(states.most_common()),
        "still_open": sum(number for state, number in states.items() if state not in settled),
        "frozen": bool(pending and pauses.manual_pause(None)),
        "paused": sorted(set(filter(None, map(pauses.pausing_incident, pending)))),
    }


def split_into_chunks(plan_id: str, members: Iterable[Member]) -> Iterator[PlanChunk]:
    for part in batched(members, lambda member: len(ascii(member)), bounds.CHUNK_CHARS):
        yield PlanChunk(plan_id=plan_id, members=part)
