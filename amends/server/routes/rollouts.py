"""The route for Argo Rollouts and Flagger, in the shape of a Prometheus query.

Their plain HTTP checks are unsafe: both take a proxy's sign-in page with status 200 for a pass, and
Flagger's can send no token. Their Prometheus clients send a token from a Secret, and need a number.
"""

import shlex
import time
from typing import Any
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request

from amends.app.use_case_calls import UseCase
from amends.app.versions import rollouts
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.access.tokens import Right, TokenHolder
from amends.domain.errors import Misuse, quoted
from amends.server.access import Reader
from amends.server.answers import Json
from amends.server.bodies import BodyReader
from amends.server.routes.use_cases import parse_query

_ADVISE = UseCase("rollout", rollouts.advise, "GET", "/v1/rollouts/api/v1/query", Right.READ)
_VALUES = {"promote": "1", "wait": "0", "abort": "-1"}
_PROBE = "vector(1)"  # Flagger asks this when it sets a canary up, and expects 1.


def routes(ledger: Ledger, bodies: BodyReader) -> APIRouter:
    router = APIRouter(tags=["monitors"])

    @router.get(_ADVISE.path, response_model=dict[str, Any])
    async def advise_rollout(reader: Reader, query: str) -> Json:
        """For a query such as `new=p-412 old=p-411`, get 1 to promote, 0 to wait or -1 to abort."""
        return await _answer(ledger, reader, query)

    @router.post(_ADVISE.path, response_model=dict[str, Any])
    async def advise_rollout_by_form(reader: Reader, request: Request) -> Json:
        """The same as GET, with `query` in a form."""
        async with bodies.read(request) as body:
            if len(body) > bounds.FORM_BYTES:
                raise Misuse(f"A form may have {bounds.FORM_BYTES // 1024} KB at most.")
            form = dict(parse_qsl(bytes(body).decode(errors="replace")))
        return await _answer(ledger, reader, form.get("query", ""))

    return router


async def _answer(ledger: Ledger, reader: TokenHolder, query: str) -> Json:
    if query == _PROBE:
        return _sample("1", [])
    arguments = parse_query(_ADVISE, _split(query), has_filters=True)
    advice: rollouts.Advice = await _ADVISE.serve(ledger.for_requester(reader), arguments)
    return _sample(_VALUES[advice.step], [advice.reason])


def _split(query: str) -> list[tuple[str, str]]:
    try:
        words = [word.partition("=") for word in shlex.split(query)]
    except ValueError:
        raise Misuse("query: has a quote that is not closed.") from None
    if bare := [name for name, _, value in words if not value]:
        raise Misuse(f"query: {quoted(bare[0])} has no value. Write `new=p-412 old=p-411`.")
    return [(name, value) for name, _, value in words]


def _sample(value: str, warnings: list[str]) -> Json:
    """Argo Rollouts shows the warnings beside the measurement."""
    data = {"resultType": "vector", "result": [{"metric": {}, "value": [int(time.time()), value]}]}
    return Json({"status": "success", "data": data, "warnings": warnings})
