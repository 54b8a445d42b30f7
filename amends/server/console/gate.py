"""The page of what stops writes and undos: freezes, limits and tripped circuit breakers."""

import asyncio

from fastapi import Response

from amends.app.gate import freezes, limits
from amends.app.incidents import lifecycle
from amends.app.queries import health
from amends.domain.errors import Misuse
from amends.domain.gate.controls import WriteFilter
from amends.server.console.visits import FILTERS, Pages, Visit, navigate

_EXPLAINED_PAUSES = 10

pages = Pages()


@pages.get("/limits")
async def show_gate(visit: Visit) -> Response:
    listed, status = await asyncio.gather(visit.call(limits.list_limits), visit.call(health.status))
    reasons = {
        name: (await visit.call(lifecycle.show, name=name))["paused_because"]
        for name in status["incidents_paused"][:_EXPLAINED_PAUSES]
    }
    return visit.page("gate.html", limits=listed["limits"], status=status, reasons=reasons)


@pages.post("/limits")
async def set_limit(visit: Visit) -> Response:
    form = await visit.form()
    match = {name: form[name] for name in WriteFilter.model_fields if name in form}
    names = ("name", "count", "amount", "currency", "per", "note")
    fields = {name: form.get(name, "").strip() or None for name in names}
    await visit.call(limits.set_limit, match=match, **fields)
    return navigate()


@pages.post("/limits/remove", "name")
async def remove_limit(visit: Visit) -> Response:
    await visit.call(limits.remove_limit, **visit.query)
    return navigate()


@pages.post("/freeze", FILTERS, "what", "frozen")
async def set_freeze(visit: Visit) -> Response:
    """A button names its freeze in the URL, and the form in its fields."""
    form = await visit.form()
    what, frozen = visit.query.get("what") or form.get("what"), visit.query.get("frozen")
    filters = visit.filters | {n: [form[n]] for n in WriteFilter.model_fields if n in form}
    if what not in ("writes", "everything", "executor", "undo"):
        raise Misuse("what: should be writes, everything, executor or undo.")
    allowed = WriteFilter.model_fields if what in ("writes", "executor") else ()
    if unsupported := [name for name in filters if name not in allowed or len(filters[name]) > 1]:
        raise Misuse(
            f"{unsupported[0]}: this freeze cannot take that filter, or several values of it."
        )
    if form.get("what") == "writes" and not filters:
        raise Misuse("what: fill in a filter, or choose to stop every write.")
    fields = {"frozen": frozen, "note": form.get("note")}
    if what == "undo":
        await visit.call(freezes.freeze_undos, **fields)
    else:
        match = {name: values[0] for name, values in filters.items()}
        await visit.call(freezes.freeze, matches=[match], executor=what == "executor", **fields)
    return navigate()
