"""Lists the review queue, either in brief or with all that a person needs to give a verdict."""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, cast

from typing_extensions import TypedDict

from amends.app.arguments import Offset, PageSize
from amends.app.queries import filters, scopes
from amends.app.queries.freshness import try_catch_up
from amends.app.queries.rows import ActionFields, Paged, action_fields, decisive_fields, page_info
from amends.app.wiring import Ledger
from amends.domain.actions.action import Action, Key
from amends.domain.actions.related import RelatedActions
from amends.domain.actions.selection import EVERYTHING, Selection
from amends.domain.review import corrections, verdicts
from amends.domain.undo import decisions
from amends.domain.undo.decisions import QUEUED, Decision, Request, State, Undos
from amends.domain.undo.duplicates import merge_duplicates
from amends.domain.values import exact_json
from amends.domain.values.digests import digest_of
from amends.projections.queries import actions, decided_actions, related_actions
from amends.projections.sql.selections import Scope
from amends.streams.log.protocol import batched

Messages = list[tuple[Action, Decision]]  # Messages that agents sent, each with its undo.

_TEXT_WAS_SENT = ("review", "same_recipient")


class Fix(TypedDict):
    """What approving a review item would do."""

    step: str | None  # None if the item cannot be approved.
    params: dict[str, Any] | None
    detail: str | None  # Why it cannot be approved, or why no compensator would be called.
    despite: list[str]  # The objections that an approval would overrule.
    to: str | None  # The recipient of the correction.
    needs_text: bool  # The item can be approved only with a `message` param.


class QueueRow(TypedDict):
    action_id: str
    tenant_id: str
    tool: str | None
    subject: str | None
    external_ref: str | None
    undo_state: State
    reason: str | None
    owner: str | None
    deadline: datetime
    overdue: bool


class ReviewItem(QueueRow):
    seq: int
    detail: str | None
    incident: str | None
    can_see_incident: bool  # A token cannot see an incident that reaches beyond its tenants.
    url: str | None
    action: ActionFields | None
    # Set if the verdict is about running a proposal, and not about undoing an action.
    run: Literal["not_run", "in_doubt"] | None
    fix: Fix
    digest: str  # A verdict sent with this digest is refused if the item has changed.


class Reviews(Paged, filters.WithWarnings):
    items: list[ReviewItem]


class QueueCount(TypedDict):
    owner: str | None
    undo_state: State
    reason: str | None
    items: int
    overdue: int


class QueueSummary(Paged, filters.WithWarnings):
    items: list[QueueRow]
    kinds: list[QueueCount]  # These count all matching items, not only this page.


@filters.check_spelling("total")
async def list_reviews(
    ledger: Ledger, selection: Selection, limit: PageSize = 100, offset: Offset = 0
) -> Reviews:
    """List the review queue by deadline. Each item has its action and what approving would do."""
    as_of, scope = await try_catch_up(ledger), await scopes.scope_of(ledger, selection)
    rows, total = await decided_actions.find_page(
        ledger.database, scope, ledger.catalog, QUEUED, "deadline", limit, offset
    )
    keys = [row.key for row in rows]
    related, undos = await related_actions.load(ledger.database, keys, ledger.catalog)
    items = await build_items(ledger, keys, related, undos)
    return {"items": items, "warnings": [], **page_info(offset, rows, total, as_of)}


@filters.check_spelling("total")
async def summarise_queue(
    ledger: Ledger, selection: Selection, limit: PageSize = 100, offset: Offset = 0
) -> QueueSummary:
    """List the review queue briefly, by deadline, with counts by owner, state and reason."""
    as_of, scope = await try_catch_up(ledger), await scopes.scope_of(ledger, selection)
    database, catalog, now = ledger.database, ledger.catalog, as_of["at"]
    (rows, total), counts = await asyncio.gather(
        decided_actions.find_page(database, scope, catalog, QUEUED, "deadline", limit, offset),
        decided_actions.queue_counts(database, scope, catalog, now),
    )
    items = [
        QueueRow(
            action_id=row.action_id,
            tenant_id=row.tenant_id,
            tool=row.tool,
            subject=row.subject,
            external_ref=row.external_ref,
            undo_state=row.undo_state,
            reason=row.reason,
            owner=row.owner,
            deadline=row.deadline,
            overdue=row.deadline < now,
        )
        for row in rows
    ]
    kinds = cast(list[QueueCount], counts)
    return {"items": items, "kinds": kinds, "warnings": [], **page_info(offset, rows, total, as_of)}


async def build_items(
    ledger: Ledger, keys: Sequence[Key], related: RelatedActions, undos: Undos
) -> list[ReviewItem]:
    corrected: dict[tuple[str, frozenset[str]], Messages] = {}
    items = []
    visible: Collection[str] = {name for key in keys for name in undos[key].incidents}
    if ledger.requester.tenants:
        visible = await scopes.load_visible_incidents(ledger, visible)
    for key in keys:
        incidents = _message_incidents(ledger, key, related, undos)
        if (group := (key.tenant_id, incidents)) not in corrected:
            corrected[group] = []
            async for messages in load_corrected_messages(ledger, incidents, [key.tenant_id]):
                corrected[group] += messages
                undos |= Undos(undo for _, undo in messages if undo.key not in undos)
        items.append(_build_item(ledger, key, related, undos, corrected[group], visible))
    return items


async def load_corrected_messages(
    ledger: Ledger, incidents: Collection[str], tenants: Collection[str]
) -> AsyncIterator[Messages]:
    """Yield, in batches, the incidents' messages whose correction may be sent or under way."""
    if not incidents:
        return
    fields = {"incident": tuple(incidents), "tenant_id": tuple(tenants)}
    scope, database = Scope(EVERYTHING.model_copy(update=fields)), ledger.database
    states: tuple[State, ...] = ("compensated", "unknown", "kept", *decisions.PENDING)
    message_keys = await decided_actions.message_keys(database, scope, ledger.catalog, states)
    for keys in batched(message_keys):
        messages, undos = await actions.load_with_undos(database, keys)
        yield [(action, undos[key]) for key, action in messages.items()]


def _message_incidents(
    ledger: Ledger, key: Key, related: RelatedActions, undos: Undos
) -> frozenset[str]:
    """Return the action's incidents if it is a message. In them, a recipient is corrected once."""
    action = related.actions.get(key)
    if not (action and corrections.is_message(action, ledger.catalog.tool(action.tool))):
        return frozenset()
    return frozenset(merge_duplicates(action, undos[key], related, undos).incidents)


def _build_item(
    ledger: Ledger,
    key: Key,
    related: RelatedActions,
    undos: Undos,
    corrected: Messages,
    visible_incidents: Collection[str],
) -> ReviewItem:
    action, undo, now = related.actions.get(key), undos[key], datetime.now(UTC)
    tool_name = action.tool if action else None
    deadline = ledger.catalog.tool(tool_name).deadline.after(undo.first_asked or undo.at)
    fix = _preview_approval(ledger, key, related, undos, corrected)
    is_in_doubt = undo.awaits_verdict_on_run and bool(undo.run and undo.run.doubt)
    incident = undo.incidents[-1] if undo.incidents else None
    has_not_run = verdicts.is_about_run("reject", undo, action)
    return {
        "action_id": key.action_id,
        "tenant_id": key.tenant_id,
        "tool": tool_name,
        "subject": action.subject if action else None,
        "external_ref": action.external_ref if action else None,
        "undo_state": undo.state,
        "seq": undo.seq,
        "reason": undo.reason,
        "detail": undo.detail,
        "owner": decisions.review_owner(undo, ledger.catalog.tool(tool_name).owner),
        "deadline": deadline,
        "overdue": deadline < now,
        "incident": incident,
        "can_see_incident": incident in visible_incidents,
        "url": action.url if action else None,
        "action": action_fields(action),
        "run": "in_doubt" if is_in_doubt else "not_run" if has_not_run else None,
        "fix": fix,
        "digest": digest_of([[*key, undo.seq, decisive_fields(action), fix]]),
    }


def _preview_approval(
    ledger: Ledger, key: Key, related: RelatedActions, undos: Undos, corrected: Messages
) -> Fix:
    request = Request(id="", at=datetime.now(UTC), person=True, verdict="approve")
    preview = verdicts.preview_verdict(
        {key: {}}, request, related, undos, ledger.policy, corrected
    )[key]
    action, ruling, approval = related.actions.get(key), preview.ruling, preview.after.approval
    tool = ledger.catalog.tool(action.tool if action else None)
    is_message = action is not None and corrections.is_message(action, tool)
    repeats_text = ruling is not None and (ruling.step, ruling.reason) == _TEXT_WAS_SENT
    fix = Fix(
        step=None,
        params=None,
        detail=preview.obstacle,
        despite=list(approval.despite) if ruling and approval else [],
        to=corrections.address(action, tool) if action and is_message else None,
        needs_text=repeats_text or preview.obstacle == verdicts.INCOMPLETE_CORRECTION,
    )
    if preview.obstacle or not ruling:
        return fix
    if ruling.step == "execute" and (run := preview.after.run) and run.params:
        return {**fix, "step": ruling.step, "params": exact_json.loads(run.params)}
    other_message = preview.after.correction_leader
    if other_message and (ruling.final_step, ruling.reason) == ("record", "same_recipient"):
        # Say the same before and after that correction is sent, so that the digest stays valid.
        detail = f"the recipient gets the correction for {other_message.action_id} instead"
        return {**fix, "step": "record", "detail": detail}
    if not (action and ruling.verb):
        return {**fix, "step": ruling.step, "detail": ruling.detail}
    params = corrections.params_to_send(action, tool, preview.after, ruling.verb, related.opted_out)
    return {**fix, "step": ruling.step, "params": params}
