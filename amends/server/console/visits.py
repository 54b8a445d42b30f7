"""The request object that console pages receive, and the decorators that declare pages."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast
from urllib.parse import parse_qsl

from fastapi import Request, Response
from starlette.routing import Route

from amends.app.queries import filters, selection_params
from amends.app.use_cases import USE_CASES
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.access.tokens import Right
from amends.domain.errors import Misuse, TooLarge
from amends.server.access import authorise
from amends.server.console import wording
from amends.server.console.renderer import render

T = TypeVar("T")
View = Callable[["Visit"], Awaitable[Response]]
Refusal = Callable[[Request, wording.Problem], Response]

FILTERS = ""  # Put this among a page's parameters to allow all the filters of a selection.
ACTION = ("action_id", "tenant_id")


class Visit:
    """One request for a page. An empty query parameter or form field counts as missing."""

    def __init__(self, request: Request, ledger: Ledger, parameters: tuple[str, ...]) -> None:
        self._request, self._ledger, self.tenants = request, ledger, ledger.requester.tenants
        pairs = [pair for pair in request.query_params.multi_items() if all(pair)]
        self._filters, others = (
            selection_params.split_query(pairs) if FILTERS in parameters else ({}, pairs)
        )
        self.query = dict(others)
        self.filters: dict[str, Any] = {}
        self._warnings: dict[str, None] = {}  # An ordered set, shown at the top of the page.
        if unknown := [name for name in self.query if name not in parameters]:
            raise Misuse(f"{unknown[0]}: is not a known parameter.")

    async def read_filters(self) -> None:
        """Read the URL's filters, making times absolute so that all links select the same window.

        Values are not trimmed for a POST: trimming queries the database, and a freeze must not.
        """
        selection = selection_params.from_json(self._filters)
        if self._request.method != "POST":
            selection = await filters.trim_selection(self._ledger, selection)
        self.filters = selection.as_json()

    @property
    def action(self) -> dict[str, Any]:
        return {name: self.query.get(name) for name in ACTION}

    @property
    def offset(self) -> int:
        if not re.fullmatch(r"[0-9]{1,12}", text := self.query.get("offset", "0")):
            raise Misuse("offset: should be a whole number.")
        return int(text)

    async def call(self, use_case: Callable[..., Awaitable[T]], **arguments: Any) -> T:
        """Run a use case with the same checks as the API, omitting arguments that are None."""
        present = {name: value for name, value in arguments.items() if value is not None}
        answer = await USE_CASES[use_case].serve(self._ledger, present)
        for warning in answer.get("warnings", ()):  # A freeze's warnings go in its own banner.
            if "selection" in present or warning == filters.SPELLING_UNCHECKED:
                self._warnings[warning] = None
        return cast(T, answer)

    async def form(self) -> dict[str, str]:
        return await read_form(self._request)

    def page(self, template: str, status: int = 200, /, **context: Any) -> Response:
        context |= {"filters": self.filters, "warnings": list(self._warnings)}
        return render(self._request, template, status, **context)


async def read_form(request: Request) -> dict[str, str]:
    body = bytearray()
    async for chunk in request.stream():
        if len(body := body + chunk) > bounds.FORM_BYTES:
            raise TooLarge(f"A form may have {bounds.FORM_BYTES // 1024} KB at most.")
    return {k: v.replace("\r\n", "\n") for k, v in parse_qsl(body.decode(errors="replace"))}


def navigate(url: str | None = None) -> Response:
    """Tell htmx to go to a URL, or without a URL to reload the page."""
    return Response(None, 204, {"HX-Redirect": url} if url else {"HX-Refresh": "true"})


def download(name: str, csv: bytes) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(csv, headers=headers, media_type="text/csv")


@dataclass(frozen=True)
class Page:
    method: str
    path: str
    right: Right
    parameters: tuple[str, ...]  # Any other query parameter is refused.
    view: View
    refused: Refusal | None = None  # Shows a mistake in the URL beside the field that it came from.

    def route(self, ledger: Ledger) -> Route:
        async def endpoint(request: Request) -> Response:
            holder = authorise(request, self.right)
            try:
                visit = Visit(request, ledger.for_requester(holder), self.parameters)
                await visit.read_filters()
                return await self.view(visit)
            except Misuse as error:
                if not self.refused:
                    raise
                return self.refused(request, wording.problem(str(error)))

        return Route(self.path, endpoint, methods=[self.method])


class Pages(list[Page]):
    def get(
        self, path: str, *parameters: str, right: Right = Right.READ, refused: Refusal | None = None
    ) -> Callable[[View], None]:
        return lambda view: self.append(Page("GET", path, right, parameters, view, refused))

    def post(self, path: str, *parameters: str, right: Right = Right.ACT) -> Callable[[View], None]:
        return lambda view: self.append(Page("POST", path, right, parameters, view))
