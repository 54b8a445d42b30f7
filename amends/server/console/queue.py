"""The "Needs you" page: the review queue, and the proposals that have yet to run."""

import asyncio
import re
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

from fastapi import Response

from amends.app.arguments import checked_note
from amends.app.gate import proposals
from amends.app.queries import one_action
from amends.app.review import review_queue, verdicts
from amends.app.undo import confirmation
from amends.domain.errors import Misuse, Unavailable
from amends.domain.undo.plans import BadAmount
from amends.server.bodies import parse_json_object
from amends.server.console.actions import field_changes
from amends.server.console.visits import ACTION, FILTERS, Pages, Visit, navigate

_PAGE = 50
_PROPOSALS = 10

pages = Pages()


@pages.get("/queue", FILTERS, "offset")
async def show_queue(visit: Visit) -> Response:
    offset = visit.offset
    read = partial(visit.call, review_queue.summarise_queue, selection=visit.filters, limit=_PAGE)
    queue, proposed = await asyncio.gather(
        read(offset=offset),
        visit.call(proposals.list_proposals, selection=visit.filters, limit=_PROPOSALS),
    )
    if offset and not queue["items"]:  # The page's items are settled: show the last that has any.
        offset = max(queue["total"] - 1, 0) // _PAGE * _PAGE
        queue = await read(offset=offset)
    owners, reasons = Counter[str | None](), Counter[tuple[str, str | None]]()
    for kind in queue["kinds"]:
        owners[kind["owner"]] += kind["items"]
        reasons[kind["undo_state"], kind["reason"]] += kind["items"]
    return visit.page(
        "queue.html",
        queue=queue,
        proposed=proposed,
        owners=owners.most_common(),
        reasons=reasons.most_common(),
        offset=offset,
        size=_PAGE,
    )


@pages.get("/queue/item", *ACTION)
async def show_item(visit: Visit) -> Response:
    shown = await visit.call(one_action.show, **visit.action)
    return visit.page("item.html", shown=shown, changes=field_changes(shown))


@pages.post("/verdict", *ACTION, "seq", "digest", "verdict", "then")
async def give_verdict(visit: Visit) -> Response:
    form = await visit.form()
    verdict, edits = visit.query.get("verdict") or form.get("verdict"), _read_edits(form)
    if edits and verdict != "approve":
        field = next((name for name in ("message", "amount") if name in edits), "params")
        raise Misuse(f"{field}: only Approve takes edits. Approve, or clear your edits.")
    if verdict == "approve" and "needs_text" in form and not edits.get("message"):
        raise Misuse("message: write the text to send. Nothing was changed.")
    if edits.get("message") == "":
        raise Misuse("message: the text cannot be empty. To send none, reject the item.")
    if verdict == "done" and "outcome" not in form:
        raise Misuse("outcome: say what was done by hand. Nothing was changed.")
    try:
        answer = await visit.call(
            verdicts.give_verdict_on_action,
            **visit.action,
            verdict=verdict,
            seq=visit.query.get("seq"),
            digest=visit.query.get("digest"),
            note=checked_note(form.get("note"), "note: it"),
            params=edits,
            outcome=form.get("outcome"),
            waiting=form.get("waiting"),
        )
    except BadAmount as error:
        raise Misuse(f"amount: it {error.advice}") from None
    if visit.query.get("then") == "reload":
        return navigate()
    with confirmation.after_change("on the record"):
        shown = await visit.call(one_action.show, **visit.action)
    effects = {"held": answer["held_count"] or None, "released": answer["released_count"] or None}
    return visit.page("outcome.html", shown=shown, effects=effects, is_unchanged=False)


@pages.get("/verdict/outcome", *ACTION, "seq", "held", "released")
async def follow_verdict(visit: Visit) -> Response:
    """`seq` is that of a verdict whose answer was lost. The counts are of the undos that waited."""
    shown = await visit.call(one_action.show, **visit.action)
    effects = {name: visit.query.get(name) for name in ("held", "released")}
    is_unchanged = visit.query.get("seq") == str(shown["seq"])
    if is_unchanged and shown["as_of"]["behind"]:
        raise Unavailable("The ledger is behind its log, so the verdict may still be in there.")
    return visit.page("outcome.html", shown=shown, effects=effects, is_unchanged=is_unchanged)


def _read_edits(form: Mapping[str, str]) -> dict[str, Any]:
    """Return only changed fields. An edited text is sent even if the recipient already had one."""
    edits = parse_json_object(form.get("params", "").strip(), "params:")
    if (message := form.get("message", "").strip()) != form.get("shown", "").strip():
        if re.search(r"\{[^{}]*\}", message):
            raise Misuse("message: text in braces would be read as a template. Remove the braces.")
        edits["message"] = message
    if amount := form.get("amount", "").strip():
        edits["amount"] = amount
    return edits
