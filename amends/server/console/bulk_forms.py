"""The forms for undos and bulk verdicts, which show a plan to confirm."""

from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import Response

from amends.app.gate import freezes
from amends.app.review import verdicts
from amends.app.undo import bulk_undo
from amends.app.undo.confirmation import PlanAnswer, WrongCount
from amends.domain.access.tokens import Right
from amends.domain.errors import AmendsError, Misuse
from amends.server.console.renderer import url
from amends.server.console.visits import FILTERS, Pages, View, Visit, navigate
from amends.text.phrases import count

pages = Pages()


async def _undo_plan(visit: Visit) -> PlanAnswer:
    return await visit.call(bulk_undo.undo, **_undo_args(visit), name=visit.query.get("name"))


async def _verdict_plan(visit: Visit) -> PlanAnswer:
    return await visit.call(verdicts.give_verdict, **_verdict_args(visit), dry_run=True)


def _refresh_if_stale(
    make_plan: Callable[[Visit], Awaitable[PlanAnswer]], template: str
) -> Callable[[View], View]:
    """Answer a confirmation that is refused with the current plan, if the plan has changed."""

    def decorate(confirm: View) -> View:
        async def view(visit: Visit) -> Response:
            try:
                return await confirm(visit)
            except AmendsError as error:
                if type(error) not in (AmendsError, WrongCount):  # It may have been carried out.
                    raise
                plan = await make_plan(visit)
                if visit.query.get("digest", plan["digest"]) != plan["digest"]:
                    return visit.page(
                        "stale_plan.html", template=template, plan=plan, query=visit.query
                    )
                if isinstance(error, WrongCount):
                    number = count(plan["open"], "action")
                    raise Misuse(f"expect: the plan has {number}. Nothing was changed.") from None
                raise

        return view

    return decorate


@pages.get("/undo", FILTERS, "action_id", "name", right=Right.ACT)
async def begin_undo(visit: Visit) -> Response:
    """Return a placeholder page that loads the plan, because a large plan takes a while."""
    return visit.page("planning.html", title="Undo", source="/undo/plan", query=visit.query)


@pages.get("/undo/plan", FILTERS, "action_id", "name", right=Right.ACT)
async def plan_undo(visit: Visit) -> Response:
    return visit.page("plan.html", plan=await _undo_plan(visit), query=visit.query)


@pages.post("/undo", FILTERS, "action_id", "name", "digest")
@_refresh_if_stale(_undo_plan, "plan.html")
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
    in_force = (await visit.call(freezes.list_freezes))["freezes"]
    return visit.page(
        "planning.html",
        title="Settle together",
        source=source,
        query=visit.query,
        freezes=[freeze for freeze in in_force if freeze["what"] == "executor"],
    )


@pages.get("/verdicts/plan", FILTERS, "verdict", right=Right.ACT)
async def plan_verdicts(visit: Visit) -> Response:
    return visit.page("verdicts.html", plan=await _verdict_plan(visit))


@pages.post("/verdicts", FILTERS, "verdict", "digest")
@_refresh_if_stale(_verdict_plan, "verdicts.html")
async def confirm_verdicts(visit: Visit) -> Response:
    confirmed = await _read_confirmation(visit, "outcome", "waiting")
    answer = await visit.call(verdicts.give_verdict, **_verdict_args(visit), **confirmed)
    return visit.page("judged.html", answer=answer)


async def _read_confirmation(visit: Visit, *names: str) -> dict[str, Any]:
    """Read a plan's form. The count is required, or a dry run would look like a real one."""
    form = await visit.form()
    digits = form.get("expect", "").strip().replace(",", "")
    if not (digits.isascii() and digits.isdecimal() and len(digits) < 10):
        raise Misuse("expect: type the number of actions, to confirm it.")
    fields = {name: form.get(name) for name in (*names, "note")}
    return {**fields, "expect": int(digits), "digest": visit.query.get("digest")}


def _undo_args(visit: Visit) -> dict[str, Any]:
    ids = [visit.query["action_id"]] if "action_id" in visit.query else []
    return {"action_ids": ids, "selection": visit.filters}


def _verdict_args(visit: Visit) -> dict[str, Any]:
    return {"verdict": visit.query.get("verdict"), "selection": visit.filters}
