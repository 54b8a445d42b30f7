"""The "Needs you" page: the review queue, and the proposals that have yet to run."""

import asyncio
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from fastapi import Response

from amends.app.gate import proposals
from amends.app.queries import one_action
from amends.app.review import review_queue, verdicts
from amends.app.undo import confirmation
from amends.domain.errors import Misuse
from amends.server.bodies import parse_json_object
from amends.server.console.actions import field_changes
from amends.server.console.visits import ACTION, FILTERS, Pages, Visit, navigate

_PAGE = 50
_PROPOSALS = 10

pages = Pages()


@pages.get("/queue", FILTERS, "offset")
async def show_queue(visit: Visit) -> Response:
    queue, proposed = await asyncio.gather(
        visit.call(
            review_queue.summarise_queue, selection=visit.filters, limit=_PAGE, **visit.query
        ),
        visit.call(proposals.list_proposals, selection=visit.filters, limit=_PROPOSALS),
    )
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
        offset=visit.offset,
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
        raise Misuse("Only Approve takes edits. Nothing was changed. Approve, or clear your edits.")
    if verdict == "done" and "outcome" not in form:
        raise Misuse("outcome: say what was done by hand. Nothing was changed.")
    await visit.call(
        verdicts.give_verdict_on_action,
        **visit.action,
        verdict=verdict,
        seq=visit.query.get("seq"),
        digest=visit.query.get("digest"),
        note=form.get("note"),
        params=edits,
        outcome=form.get("outcome"),
    )
    if visit.query.get("then") == "reload":
        return navigate()
    with confirmation.after_change("on the record"):
        return visit.page("outcome.html", shown=await visit.call(one_action.show, **visit.action))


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
