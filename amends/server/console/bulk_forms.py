"""The forms for undos, bulk verdicts and freezes. The first two show a plan to confirm."""

from typing import Any

from fastapi import Response

from amends.app.gate import freezes
from amends.app.review import verdicts
from amends.app.undo import bulk_undo
from amends.domain.access.tokens import Right
from amends.domain.errors import Misuse
from amends.domain.gate.controls import WriteFilter
from amends.server.console.renderer import url
from amends.server.console.visits import FILTERS, Pages, Visit, navigate

pages = Pages()


@pages.get("/undo", FILTERS, "action_id", "name", right=Right.ACT)
async def begin_undo(visit: Visit) -> Response:
    """Return a placeholder page that loads the plan, because a large plan takes a while."""
    return visit.page("planning.html", title="Undo", source="/undo/plan", query=visit.query)


@pages.get("/undo/plan", FILTERS, "action_id", "name", right=Right.ACT)
async def plan_undo(visit: Visit) -> Response:
    plan = await visit.call(bulk_undo.undo, **_undo_args(visit))
    return visit.page("plan.html", plan=plan, query=visit.query)


@pages.post("/undo", FILTERS, "action_id", "digest")
async def confirm_undo(visit: Visit) -> Response:
    answer = await visit.call(
        bulk_undo.undo, **_undo_args(visit), **await _read_confirmation(visit, "name")
    )
    if answer["incident"]:
        return navigate(url("/incident", name=answer["incident"]))
    action_id = visit.query.get("action_id")
    return navigate(url("/action" if action_id else "/", visit.filters, action_id=action_id))


@pages.get("/verdicts", FILTERS, "verdict", right=Right.ACT)
async def begin_verdicts(visit: Visit) -> Response:
    source = "/verdicts/plan"
    return visit.page("planning.html", title="Settle together", source=source, query=visit.query)


@pages.get("/verdicts/plan", FILTERS, "verdict", right=Right.ACT)
async def plan_verdicts(visit: Visit) -> Response:
    plan = await visit.call(verdicts.give_verdict, **_verdict_args(visit), dry_run=True)
    return visit.page("verdicts.html", plan=plan)


@pages.post("/verdicts", FILTERS, "verdict", "digest")
async def confirm_verdicts(visit: Visit) -> Response:
    answer = await visit.call(
        verdicts.give_verdict, **_verdict_args(visit), **await _read_confirmation(visit, "outcome")
    )
    return visit.page("judged.html", answer=answer)


@pages.post("/freeze", FILTERS, "what", "frozen")
async def set_freeze(visit: Visit) -> Response:
    fields = {"frozen": visit.query.get("frozen"), "note": (await visit.form()).get("note")}
    what, filters = visit.query.get("what"), visit.filters
    if what not in ("writes", "executor", "undo"):
        raise Misuse("what: should be writes, executor or undo.")
    allowed = () if what == "undo" else WriteFilter.model_fields
    if unsupported := [name for name in filters if name not in allowed or len(filters[name]) > 1]:
        raise Misuse(
            f"{unsupported[0]}: this freeze cannot take that filter, or several values of it."
        )
    if what == "undo":
        await visit.call(freezes.freeze_undos, **fields)
    else:
        match = {name: values[0] for name, values in filters.items()}
        await visit.call(freezes.freeze, matches=[match], executor=what == "executor", **fields)
    return navigate()


async def _read_confirmation(visit: Visit, field: str) -> dict[str, Any]:
    """Read a plan's form. The count is required, or a dry run would look like a real one."""
    form = await visit.form()
    digits = form.get("expect", "").strip().replace(",", "")
    if not (digits.isascii() and digits.isdecimal() and len(digits) < 10):
        raise Misuse("expect: type the number of actions, to confirm it.")
    fields = {name: form.get(name) for name in (field, "note")}
    return {**fields, "expect": int(digits), "digest": visit.query.get("digest")}


def _undo_args(visit: Visit) -> dict[str, Any]:
    ids = [visit.query["action_id"]] if "action_id" in visit.query else []
    return {"action_ids": ids, "selection": visit.filters}


def _verdict_args(visit: Visit) -> dict[str, Any]:
    return {"verdict": visit.query.get("verdict"), "selection": visit.filters}
