"""The routes that are made from the use cases."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, get_origin

from fastapi import Request
from starlette.routing import BaseRoute, Route

from amends.app.queries import selection_params
from amends.app.use_case_calls import UseCase
from amends.app.use_cases import USE_CASES
from amends.app.wiring import Ledger
from amends.domain.errors import Misuse
from amends.domain.values import exact_json
from amends.server.access import holder_of
from amends.server.answers import Json
from amends.server.bodies import Bodies


def routes(ledger: Ledger, bodies: Bodies) -> list[BaseRoute]:
    """openapi.py describes them."""
    return [
        Route(path.replace("}", ":path}"), _endpoint(use_case, ledger, bodies), methods=[method])
        for use_case in USE_CASES.values()
        for method, path in {(use_case.method, use_case.path), ("POST", use_case.call_path)}
    ]


def _endpoint(
    use_case: UseCase, ledger: Ledger, bodies: Bodies
) -> Callable[[Request], Awaitable[Json]]:
    async def endpoint(request: Request) -> Json:
        (holder := holder_of(request)).check(use_case.right)  # Before any body is read.
        is_post = request.method == "POST"
        given = _from_query(use_case, request.query_params.multi_items(), not is_post)
        if is_post:
            async with bodies.read(request) as body:
                given = _joined(given, _object(body))
        given = _joined(given, request.path_params)
        is_local = request.scope.get("is_local", False)
        return Json(await use_case.serve(ledger.for_asker(holder), given, is_local))

    return endpoint


def _from_query(
    use_case: UseCase, pairs: Iterable[tuple[str, str]], has_filters: bool
) -> dict[str, Any]:
    fields, given = use_case.request.model_fields, dict[str, Any]()
    if has_filters and "selection" in fields:
        given["selection"], pairs = selection_params.in_query(pairs)
    for name, value in pairs:
        if name in fields and get_origin(fields[name].annotation) is Sequence:
            given.setdefault(name, []).extend(value.split(",") if name == "by" else [value])
        else:
            given = _joined(given, {name: value})
    return given


def _joined(given: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    if twice := [name for name in more if given.get(name, more[name]) != more[name]]:
        raise Misuse(f"{twice[0]}: is given twice.")
    return given | more


def _object(body: bytearray) -> dict[str, Any]:
    try:
        found = exact_json.loads(body.decode("utf-8-sig") or "{}")
    except (ValueError, RecursionError) as error:
        raise Misuse(f"The body is not JSON: {error}.") from None
    if not isinstance(found, dict):
        raise Misuse("The body should be a JSON object.")
    return found
