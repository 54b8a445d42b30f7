"""The review queue: each item with all that it takes to decide it."""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, cast

from typing_extensions import TypedDict

from amends.app.arguments import Limit, Offset
from amends.app.queries import filters, scopes
from amends.app.queries.freshness import AsOf, freshen
from amends.app.queries.rows import ActionFields, Paged, fields_of, paged
from amends.app.wiring import Ledger
from amends.domain.actions.action import Action, Key
from amends.domain.actions.related import RelatedActions
from amends.domain.actions.selection import EVERYTHING, Selection
from amends.domain.review import corrections, verdicts
from amends.domain.undo.decisions import PENDING, QUEUED, Decision, Request, State, Undos, owner
from amends.domain.undo.duplicates import as_one_effect
from amends.domain.values import exact_json
from amends.domain.values.digests import digest_of
from amends.projections.queries import actions, decided_actions, related_actions
from amends.projections.sql.selections import Scope
from amends.streams.log.protocol import batched

Corrected = list[tuple[Action, Decision]]


class Fix(TypedDict):
    """What `approve` would do."""

    step: str | None  # None if it cannot be approved.
    params: dict[str, Any] | None
    detail: str | None  # Why it cannot be approved, or why it would call nothing.
    despite: list[str]  # The objections that it overrules.
    to: str | None  # Whom a correction goes to.
    needs_text: bool  # It can be approved once it is given a `message`.


class ReviewItem(TypedDict):
    action_id: str
    tenant_id: str
    tool: str | None
    undo_state: State
    seq: int
    reason: str | None
    detail: str | None
    owner: str | None
    deadline: datetime
    overdue: bool
    incident: str | None
    url: str | None
    action: ActionFields | None
    # For a proposal, if the verdict is on running it, and not on undoing it.
    run: Literal["not_run", "in_doubt"] | None
    fix: Fix
    digest: str  # A verdict that gives it counts only for the item as it is here.


class Reviews(Paged, filters.Warned):
    items: list[ReviewItem]


class Line(TypedDict):
    action_id: str
    tenant_id: str
    tool: str | None
    undo_state: State
    reason: str | None
    owner: str | None
    deadline: datetime
    overdue: bool


class Kind(TypedDict):
    owner: str | None
    undo_state: State
    reason: str | None
    items: int
    overdue: int


class Outline(Paged, filters.Warned):
    items: list[Line]
    kinds: list[Kind]  # Of the whole queue, and not only this page.


@filters.checked(found="total")
async def list_reviews(
    ledger: Ledger, selection: Selection, limit: Limit = 100, offset: Offset = 0
) -> Reviews:
    """The review queue by deadline, each item with its action and the proposed fix."""
    as_of, scope = await _prepared(ledger, selection)
    rows, total = await decided_actions.find(
        ledger.database, scope, ledger.catalog, QUEUED, "deadline", limit, offset
    )
    keys = [row.key for row in rows]
    found = await items(
        ledger, keys, *await related_actions.load(ledger.database, keys, ledger.catalog)
    )
    return {"items": found, "warnings": [], **paged(offset, rows, total, as_of)}


@filters.checked(found="total")
async def outline(
    ledger: Ledger, selection: Selection, limit: Limit = 100, offset: Offset = 0
) -> Outline:
    """The review queue by deadline in brief, with its counts by owner and reason."""
    as_of, scope = await _prepared(ledger, selection)
    database, catalog, now = ledger.database, ledger.catalog, as_of["at"]
    (rows, total), kinds = await asyncio.gather(
        decided_actions.find(database, scope, catalog, QUEUED, "deadline", limit, offset),
        decided_actions.queue_counts(database, scope, catalog, now),
    )
    lines = [
        Line(
            action_id=row.action_id,
            tenant_id=row.tenant_id,
            tool=row.tool,
            undo_state=row.undo_state,
            reason=row.reason,
            owner=row.owner,
            deadline=row.deadline,
            overdue=row.deadline < now,
        )
        for row in rows
    ]
    return {
        "items": lines,
        "warnings": [],
        "kinds": cast(list[Kind], kinds),
        **paged(offset, rows, total, as_of),
    }


async def _prepared(ledger: Ledger, selection: Selection) -> tuple[AsOf, Scope]:
    as_of = await freshen(ledger)
    return as_of, await scopes.scope_of(ledger, selection)


async def items(
    ledger: Ledger, keys: Sequence[Key], related: RelatedActions, states: Undos
) -> list[ReviewItem]:
    earlier: dict[tuple[str, frozenset[str]], Corrected] = {}
    found = []
    for key in keys:
        if (among := (key.tenant_id, _corrects_among(ledger, key, related, states))) not in earlier:
            earlier[among] = []
            async for messages in corrected(ledger, among[1], [key.tenant_id]):
                earlier[among] += messages
                states |= Undos(undo for _, undo in messages if undo.key not in states)
        found.append(_item(ledger, key, related, states, earlier[among]))
    return found


async def corrected(
    ledger: Ledger, incidents: Collection[str], tenants: Collection[str]
) -> AsyncIterator[Corrected]:
    """In parts, the messages of some incidents that may have led to a correction."""
    if not incidents:
        return
    among = {"incident": tuple(incidents), "tenant_id": tuple(tenants)}
    scope, database = Scope(EVERYTHING.model_copy(update=among)), ledger.database
    states: tuple[State, ...] = ("compensated", "unknown", "kept", *PENDING)
    for keys in batched(await decided_actions.messages(database, scope, ledger.catalog, states)):
        found, decisions = await actions.with_undos(database, keys)
        yield [(action, decisions[key]) for key, action in found.items()]


def _corrects_among(
    ledger: Ledger, key: Key, related: RelatedActions, states: Undos
) -> frozenset[str]:
    """A message's incidents. Within those, one recipient gets one correction."""
    action = related.actions.get(key)
    if not (action and corrections.is_message(action, ledger.catalog.tool(action.tool))):
        return frozenset()
    return frozenset(as_one_effect(action, states[key], related, states).incidents)


def _item(
    ledger: Ledger, key: Key, related: RelatedActions, states: Undos, earlier: Corrected
) -> ReviewItem:
    action, undo, now = related.actions.get(key), states[key], datetime.now(UTC)
    name = action.tool if action else None
    deadline = ledger.catalog.tool(name).deadline.after(undo.first_asked or undo.at)
    fix, fields = _fix(ledger, key, related, states, earlier), fields_of(action)
    is_in_doubt = undo.awaits_verdict_on_run and bool(undo.run and undo.run.doubt)
    is_unrun = verdicts.is_about_run("reject", undo, action)
    return {
        "action_id": key.action_id,
        "tenant_id": key.tenant_id,
        "tool": name,
        "undo_state": undo.state,
        "seq": undo.seq,
        "reason": undo.reason,
        "detail": undo.detail,
        "owner": owner(undo, ledger.catalog.tool(name).owner),
        "deadline": deadline,
        "overdue": deadline < now,
        "incident": undo.incidents[-1] if undo.incidents else None,
        "url": action.url if action else None,
        "action": fields,
        "run": "in_doubt" if is_in_doubt else "not_run" if is_unrun else None,
        "fix": fix,
        "digest": digest_of([[*key, undo.seq, fields, fix]]),
    }


def _fix(
    ledger: Ledger, key: Key, related: RelatedActions, states: Undos, earlier: Corrected
) -> Fix:
    approval = Request(id="", at=datetime.now(UTC), person=True, verdict="approve")
    proposal = verdicts.propose({key: {}}, approval, related, states, ledger.policy, earlier)[key]
    action, ruling, approved = related.actions.get(key), proposal.ruling, proposal.after.approval
    tool = ledger.catalog.tool(action.tool if action else None)
    is_message = action is not None and corrections.is_message(action, tool)
    fix = Fix(
        step=None,
        params=None,
        detail=proposal.obstacle,
        despite=list(approved.despite) if ruling and approved else [],
        to=corrections.address(action, tool) if action and is_message else None,
        needs_text=proposal.obstacle == verdicts.HAS_A_GAP,
    )
    if proposal.obstacle or not ruling:
        return fix
    if ruling.step == "execute" and (run := proposal.after.run) and run.params:
        return {**fix, "step": ruling.step, "params": exact_json.loads(run.params)}
    leader = proposal.after.follows
    if leader and (ruling.ends_as, ruling.reason) == ("record", "same_recipient"):
        # The same before and after that one goes out, so that an open item stays valid.
        detail = f"the correction for {leader.action_id} serves its recipient"
        return {**fix, "step": "record", "detail": detail}
    if not (action and ruling.verb):
        return {**fix, "step": ruling.step, "detail": ruling.detail}
    params = corrections.to_send(action, tool, proposal.after, ruling.verb, related.opted_out)
    return {**fix, "step": ruling.step, "params": params}
