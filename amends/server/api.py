"""Builds the FastAPI application from its middleware and routes."""

from functools import cache, partial
from importlib.metadata import version

from fastapi import FastAPI

from amends.app.admin.tokens import Authenticator
from amends.app.ingest.readiness import Readiness
from amends.app.ingest.receiver import EventReceiver
from amends.app.wiring import Ledger
from amends.server import answers, console, openapi
from amends.server.access import AuthMiddleware
from amends.server.answers import ERRORS, RETRY_SOON, Json, json_error
from amends.server.bodies import BodyReader, DrainBodyMiddleware
from amends.server.oidc import OidcProvider
from amends.server.routes import file_import, gate, ingest, metrics, rollouts, use_cases
from amends.server.sessions import Sessions


def build(ledger: Ledger, receiver: EventReceiver, admin_token: str) -> FastAPI:
    api = FastAPI(
        title="amends",
        version=version("amends"),
        description="See what a version of your agents did, and take back what can be taken back.",
        responses=ERRORS,
        redirect_slashes=False,
        # FastAPI's documentation pages are off, because they load their scripts from another host.
        docs_url=None,
        redoc_url=None,
    )
    api.openapi = cache(partial(openapi.build_schema, api))  # type: ignore[method-assign]
    settings = ledger.settings
    keys, sessions = Authenticator(ledger.gate, admin_token, settings), Sessions(admin_token)
    oidc = api.state.oidc = OidcProvider.configured_in(settings)
    bodies, readiness = BodyReader(), Readiness(ledger, receiver)
    answers.add_error_handlers(api, console.error_response)
    api.add_middleware(AuthMiddleware, keys, sessions, console.error_response)
    api.add_middleware(answers.SecurityHeadersMiddleware)
    api.add_middleware(DrainBodyMiddleware)
    api.include_router(ingest.routes(receiver, bodies))
    api.include_router(gate.routes(ledger, bodies))
    api.include_router(file_import.routes(ledger))
    api.include_router(metrics.routes(ledger))
    api.include_router(rollouts.routes(ledger, bodies))
    api.router.routes += use_cases.routes(ledger, bodies)
    api.router.routes += console.routes(ledger, keys, sessions, oidc)

    @api.get("/healthz", response_model=dict[str, bool], tags=["monitors"])
    async def is_alive() -> Json:
        """Check that the process is alive."""
        return Json({"alive": True})

    @api.get("/readyz", response_model=dict[str, bool], tags=["monitors"])
    async def is_ready() -> Json:
        """Check that the server can accept events, which it can even while the database is down."""
        if not await readiness.is_ready():
            # This route is public, so the reason, which names paths and hosts, is only logged.
            return json_error(503, "Cannot accept events. The server's log says why.", RETRY_SOON)
        return Json({"ready": True})

    return api
