"""Steps that undos and verdicts share: check the count, append the plan, report the outcome."""

import secrets
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from typing_extensions import TypedDict

from amends.app.gate import freezes
from amends.app.names_and_notes import checked_name, checked_note
from amends.app.queries.filters import Warned
from amends.app.queries.freshness import AsOf, freshen
from amends.app.queries.scopes import check_may_add_to
from amends.app.runtime.workers import until_idle
from amends.app.undo.completion import Progress, wait_for, wait_for_proposals
from amends.app.wiring import Ledger
from amends.domain.actions.action import Key
from amends.domain.actions.selection import Selection
from amends.domain.errors import AmendsError, BadQuery, Unanswered, Unavailable
from amends.domain.offsets import Topic
from amends.domain.roles import Role
from amends.domain.undo.decisions import CLOSED, PENDING, Request
from amends.domain.undo.entries import Member, PlanSeal, chunks, encode_entry
from amends.domain.undo.plans import Summary
from amends.domain.undo.triage import request_undo
from amends.projections.queries import undos
from amends.streams.log.protocol import batched

if TYPE_CHECKING:
    from amends.compensators.worker import Worker

_MAX_IDS_IN_SEAL = 100


class Ended(TypedDict, total=False):
    """The status of a request's actions after the request was appended to the log."""

    states: dict[str, int]
    still_open: int
    frozen: bool  # Some undos are waiting for `unfreeze --undo`.
    paused: list[str]  # The paused incidents that block some undos.
    warning: str


class PlanAnswer(Ended, Warned):
    selection: dict[str, Any]
    open: int
    steps: dict[str, int]
    reasons: dict[str, dict[str, int]]  # Counts by step, then by reason.
    amounts: dict[str, str]
    partial_amounts: dict[str, str]
    digest: str
    executed: bool
    as_of: AsOf


def describe_plan(plan: Summary, selection: Selection, as_of: AsOf) -> PlanAnswer:
    return {
        "selection": selection.given(),
        "open": plan.open,
        "steps": plan.steps(),
        "reasons": plan.reasons(),
        "amounts": plan.amounts.formatted(),
        "partial_amounts": plan.partial_amounts.formatted(),
        "digest": plan.digest,
        "executed": False,
        "as_of": as_of,
    }


def new_request(by: str, note: str | None, **fields: Any) -> Request:
    by, note = checked_name(by, "--by"), checked_note(note, "--note")
    now = datetime.now(UTC)
    return Request(id=secrets.token_hex(8), at=now, by=by, note=note, person=True, **fields)


def with_incident(request: Request, name: str | None, selection: Selection, bulk: bool) -> Request:
    """Put the request in the named or selected incident, or else, if `bulk`, in a new one."""
    if name is not None:
        name = checked_name(name, "--name")
    elif len(selection.incident) == 1:
        [name] = selection.incident
    elif bulk:
        name = f"{request.verdict or 'undo'}-{request.at:%Y%m%d-%H%M}-{request.id[:4]}"
    return request.replace(incident=name)


def make_local_worker(ledger: Ledger) -> "Worker | None":
    """Call this before appending anything, so that an error in the catalog changes nothing."""
    return ledger.worker() if Role.COMPENSATOR in ledger.pipeline.own else None


def check_count(expected: int | None, actual: int, adjective: str) -> None:
    if expected not in (None, actual):
        raise AmendsError(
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
    filters = selection.within(ledger.asker.tenants).given()
    filters |= {"action_ids": action_ids[:_MAX_IDS_IN_SEAL]} if action_ids else {}
    seal = PlanSeal(plan_id=request.id, request=request, selection=filters, expected=count)
    for batch in batched(map(encode_entry, chunks(request.id, members))):
        await ledger.log.append(Topic.DECISIONS, batch)
    await ledger.log.append(Topic.DECISIONS, [encode_entry(seal)])


@contextmanager
def already_done(what: str) -> Iterator[None]:
    """Wrap the queries that follow a change, so that their errors say that the change was made."""
    try:
        yield
    except (Unavailable, BadQuery) as error:
        raise Unanswered(f"It is {what}, but its current status is not known. {error}") from None


async def await_outcome(
    ledger: Ledger,
    request: Request,
    count: int,
    worker: "Worker | None",
    progress: Progress | None,
    proposals: Collection[Key] = (),
) -> tuple[Ended, AsOf]:
    """Return an appended plan's status. With `progress`, first wait for its undos and proposals."""
    ledger = ledger.urgently()
    outcome: Ended = {"states": {"requested": count}, "still_open": count}
    as_of = AsOf(at=datetime.now(UTC), behind=0)
    try:
        if progress:
            await wait_for(ledger, worker, [request.id], count, progress)
            if proposals and worker:
                await until_idle(ledger, ledger.executor(proposals))
            elif proposals:
                await wait_for_proposals(ledger, proposals)
        as_of = await freshen(ledger)
        return await _read_status(ledger, request, count), as_of
    except Unavailable as error:
        with suppress(Unavailable):
            outcome = await _read_status(ledger, request, count)
        return {**outcome, "warning": unfinished_warning(error)}, as_of


def unfinished_warning(error: Unavailable) -> str:
    return f"{error} The request is recorded, and a worker will finish it."


async def _read_status(ledger: Ledger, request: Request, count: int) -> Ended:
    """An undo that the decider has not processed yet counts as requested."""
    pauses, states = await freezes.pauses(ledger), Counter[str]()
    groups = await undos.outcome(ledger.database, request.id, count)
    for undo, is_untouched, number in groups:
        will_change = is_untouched and (request.verdict or request_undo(undo, request, undo.seq))
        states["requested" if will_change else undo.state] += number
    states += Counter(requested=count - states.total())
    settled = (*CLOSED, "none")  # Only a proposal that was allowed to run returns to `none`.
    pending = [group.example for group in groups if group.example.state in PENDING]
    return {
        "states": dict(states.most_common()),
        "still_open": sum(number for state, number in states.items() if state not in settled),
        "frozen": bool(pending and pauses.pause(None)),
        "paused": sorted(set(filter(None, map(pauses.pausing, pending)))),
    }
