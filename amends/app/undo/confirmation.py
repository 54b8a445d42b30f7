"""What a person's undo and a person's verdict share: the count check, the plan, and the outcome."""

import secrets
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from typing_extensions import TypedDict

from amends.app.gate import freezes
from amends.app.names_and_notes import checked_name, checked_note
from amends.app.queries.freshness import AsOf, freshen
from amends.app.queries.scopes import check_may_add_to
from amends.app.runtime.workers import until_idle
from amends.app.undo.completion import Progress, wait_for, watch_runs
from amends.app.wiring import Ledger
from amends.domain.actions.action import Key
from amends.domain.actions.selection import Selection
from amends.domain.errors import AmendsError, BadQuery, Unanswered, Unavailable
from amends.domain.offsets import Topic
from amends.domain.roles import Role
from amends.domain.undo.decisions import CLOSED, PENDING, Request
from amends.domain.undo.entries import Member, PlanSeal, chunks, encode_entry
from amends.domain.undo.triage import request_undo
from amends.projections.queries import undos
from amends.streams.log.protocol import batched

if TYPE_CHECKING:
    from amends.compensators.worker import Worker

_IDS_RECORDED = 100


class Ended(TypedDict, total=False):
    """How a request stands once nothing more can happen without a person."""

    states: dict[str, int]
    still_open: int
    frozen: bool  # Some of it waits for `unfreeze --undo`.
    paused: list[str]  # The incidents whose resuming some of it waits for.
    warning: str


def new_request(by: str, note: str | None, **fields: Any) -> Request:
    by, note = checked_name(by, "--by"), checked_note(note, "--note")
    now = datetime.now(UTC)
    return Request(id=secrets.token_hex(8), at=now, by=by, note=note, person=True, **fields)


def with_incident(request: Request, name: str | None, selection: Selection, bulk: bool) -> Request:
    """A bulk request is an incident: the one that is named or selected, or else a new one."""
    if name is not None:
        name = checked_name(name, "--name")
    elif len(selection.incident) == 1:
        [name] = selection.incident
    elif bulk:
        name = f"{request.verdict or 'undo'}-{request.at:%Y%m%d-%H%M}-{request.id[:4]}"
    return request.replace(incident=name)


def own_worker(ledger: Ledger) -> "Worker | None":
    """Ask for it before anything is written, so that a mistake in the catalog changes nothing."""
    return ledger.worker() if Role.COMPENSATOR in ledger.pipeline.own else None


def check_count(expected: int | None, found: int, they_are: str) -> None:
    if expected not in (None, found):
        raise AmendsError(
            f"{found} {'action is' if found == 1 else 'actions are'} {they_are}, not {expected}. "
            "Nothing was changed. A dry run shows them."
        )


async def commit(
    ledger: Ledger,
    request: Request,
    members: Iterable[Member],
    action_ids: Sequence[str],
    selection: Selection,
    count: int,
) -> None:
    """The seal goes last, so a command that is killed leaves all of its plan or none.

    The first `count` members are those that the person counted.
    """
    await check_may_add_to(ledger, request.incident)
    chosen = selection.within(ledger.asker.tenants).given()
    chosen |= {"action_ids": action_ids[:_IDS_RECORDED]} if action_ids else {}
    seal = PlanSeal(plan_id=request.id, request=request, selection=chosen, expected=count)
    for values in batched(map(encode_entry, chunks(request.id, members))):
        await ledger.log.append(Topic.DECISIONS, values)
    await ledger.log.append(Topic.DECISIONS, [encode_entry(seal)])


@contextmanager
def already_done(what: str) -> Iterator[None]:
    """Around what follows a change, so that no error there reads as if nothing had changed."""
    try:
        yield
    except (Unavailable, BadQuery) as error:
        raise Unanswered(f"It is {what}, and how it stands now is not known. {error}") from None


async def see_through(
    ledger: Ledger,
    request: Request,
    count: int,
    worker: "Worker | None",
    progress: Progress | None,
    to_run: Collection[Key] = (),
) -> tuple[Ended, AsOf]:
    """Wait for the plan that has been written, or without `progress` only say how it stands.

    `to_run` are the proposals in it that were let run.
    """
    ledger = ledger.urgently()
    ended: Ended = {"states": {"requested": count}, "still_open": count}
    as_of = AsOf(at=datetime.now(UTC), behind=0)
    try:
        if progress:
            await wait_for(ledger, worker, [request.id], count, progress)
        if progress and to_run:
            await (
                until_idle(ledger, ledger.executor(to_run))
                if worker
                else watch_runs(ledger, to_run)
            )
        as_of = await freshen(ledger)
        return await _standing(ledger, request, count), as_of
    except Unavailable as error:
        with suppress(Unavailable):
            ended = await _standing(ledger, request, count)
        return {**ended, "warning": left_to_workers(error)}, as_of


def left_to_workers(error: Unavailable) -> str:
    """The request is in the log, so this is no failure that changed nothing."""
    return f"{error} It stands, and a worker will finish it."


async def _standing(ledger: Ledger, request: Request, count: int) -> Ended:
    """An undo that the decider has yet to take up counts as requested."""
    pauses, states = await freezes.pauses(ledger), Counter[str]()
    groups = await undos.outcome(ledger.database, request.id, count)
    for undo, is_untouched, number in groups:
        is_ahead = is_untouched and (request.verdict or request_undo(undo, request, undo.seq))
        states["requested" if is_ahead else undo.state] += number
    states += Counter(requested=count - states.total())
    settled = (*CLOSED, "none")  # Only a proposal that was let run comes back to `none`.
    waiting = [each.example for each in groups if each.example.state in PENDING]
    return {
        "states": dict(states.most_common()),
        "still_open": sum(number for state, number in states.items() if state not in settled),
        "frozen": bool(waiting and pauses.pause(None)),
        "paused": sorted(set(filter(None, map(pauses.pausing, waiting)))),
    }
