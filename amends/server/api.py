"""Puts the routes together."""

import asyncio
from importlib.metadata import version

from fastapi import FastAPI

from amends.app.holding import Counter
from amends.app.receiving import Reception
from amends.app.tokens import Keys
from amends.app.wiring import Ledger
from amends.ledger import limits
from amends.ledger.errors import Unavailable
from amends.server import administering, asking_first, reading, sending
from amends.server.access import Door
from amends.server.answers import RETRY_SOON, Json, answer_errors, refusal
from amends.server.bodies import Bodies, Lingering


def build(ledger: Ledger, reception: Reception, admin_token: str) -> FastAPI:
    # FastAPI's own pages load their scripts from another host.
    api = FastAPI(title="amends", version=version("amends"), docs_url=None, redoc_url=None)
    keys, bodies = Keys(ledger.gate, admin_token), Bodies()
    probe = ledger.probe()
    answer_errors(api)
    api.add_middleware(Door, keys)
    api.add_middleware(Lingering)
    api.include_router(sending.routes(reception, bodies))
    api.include_router(asking_first.routes(Counter(ledger), bodies))
    api.include_router(reading.routes(ledger))
    api.include_router(administering.routes(ledger, bodies))

    @api.get("/healthz")
    async def is_alive() -> Json:
        return Json({"alive": True})

    @api.get("/readyz")
    async def is_ready() -> Json:
        """Whether the log answers. Events are taken even while the database is down."""
        try:
            async with asyncio.timeout(limits.ANSWER_STALL_SECONDS):
                await probe.run(limits.CONTROLS_CACHE_SECONDS)
        except (Unavailable, TimeoutError):
            return refusal(503, "The log does not answer.", RETRY_SOON)
        return Json({"ready": True})

    return api
