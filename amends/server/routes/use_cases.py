"""The routes that are generated from the use cases. openapi.py generates their schema."""

import asyncio
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, get_origin

from fastapi import Request, Response
from starlette.routing import BaseRoute, Route

from amends.app.queries import selection_params
from amends.app.use_case_calls import UseCase
from amends.app.use_cases import USE_CASES
from amends.app.wiring import Ledger
from amends.domain.errors import Misuse
from amends.server.access import authorise
from amends.server.answers import Json
from amends.server.bodies import BodyReader, parse_json_object


def routes(ledger: Ledger, bodies: BodyReader) -> list[BaseRoute]:
    async def endpoint(use_case: UseCase, request: Request) -> Response:
        holder = authorise(request, use_case.right)  # Before any body is read.
        is_post = request.method == "POST"
        arguments = parse_query(use_case, request.query_params.multi_items(), not is_post)
        if is_post:
            async with bodies.read(request) as body:
                arguments = _merge(arguments, parse_json_object(body, "The body"))
        arguments = _merge(arguments, request.path_params)
        is_local = request.scope.get("is_local", False)
        answer = await use_case.serve(ledger.for_requester(holder), arguments, is_local)
        if use_case.as_csv and "text/csv" in request.headers.get("accept", ""):
            return Response(await asyncio.to_thread(use_case.as_csv, answer), media_type="text/csv")
        return Json(answer)

    return [
        Route(path.replace("}", ":path}"), partial(endpoint, use_case), methods=[method])
        for use_case in USE_CASES.values()
        for method, path in {(use_case.method, use_case.path), ("POST", use_case.call_path)}
    ]


def parse_query(
    use_case: UseCase, pairs: Iterable[tuple[str, str]], has_filters: bool
) -> dict[str, Any]:
    fields, arguments = use_case.request_model.model_fields, dict[str, Any]()
    if has_filters and "selection" in fields:
        arguments["selection"], pairs = selection_params.split_query(pairs)
    for name, value in pairs:
        if name in fields and get_origin(fields[name].annotation) is Sequence:
            arguments.setdefault(name, []).extend(value.split(",") if name == "by" else [value])
        else:
            arguments = _merge(arguments, {name: value})
    return arguments


def _merge(arguments: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    if conflicts := [name for name in more if arguments.get(name, more[name]) != more[name]]:
        raise Misuse(f"{conflicts[0]}: is given twice.")
    return arguments | more
