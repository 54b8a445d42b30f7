"""A use case as a call that can travel: its signature is the request, and what it returns is the
answer. The server's routes and the command line's client are both made from this."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, create_model

from amends.app.arguments import Who
from amends.app.queries import selection_params
from amends.app.queries.filters import Warned
from amends.app.queries.rows import Paged
from amends.app.wiring import Gate, Ledger
from amends.domain import bounds
from amends.domain.access.tokens import Right
from amends.domain.actions.selection import EVERYTHING, Selection
from amends.domain.errors import Forbidden, Misuse, explain

_NEVER_SENT = ("progress", "asker", "ledger")
# A misspelt filter that was passed over would widen an undo. A length refuses lone surrogates too.
_STRICT = ConfigDict(extra="forbid", str_max_length=bounds.EVENT_BYTES)


@dataclass(frozen=True)
class UseCase:
    """`run` takes a Ledger or a Gate, and then its arguments or one dataclass of them, `asked`.

    One that takes a Gate may also take a `ledger`, for what it can do without.
    """

    name: str
    run: Callable[..., Awaitable[Any]]
    method: str
    path: str
    right: Right
    is_for_all_tenants: bool = False  # A token with tenants is refused.

    @property
    def call_path(self) -> str:
        """Where all of its arguments can be posted as JSON."""
        is_plain_post = self.method == "POST" and "{" not in self.path
        return self.path if is_plain_post else f"/v1/calls/{self.name}"

    @cached_property
    def answer(self) -> Any:
        return self._hints["return"]

    @cached_property
    def listed(self) -> str:
        """The member of a paged answer that has the page. It is declared first."""
        shared = Paged.__annotations__ | Warned.__annotations__
        own: list[str] = [name for name in self.answer.__annotations__ if name not in shared]
        return own[0]

    @cached_property
    def request(self) -> type[BaseModel]:
        source = self._hints.get("asked", self.run)
        hints, fields = get_type_hints(source, include_extras=True), dict[str, Any]()
        for name, parameter in inspect.signature(source).parameters.items():
            if name in _NEVER_SENT or hints[name] in (Ledger, Gate):
                continue
            default = ... if parameter.default is parameter.empty else parameter.default
            if hints[name] is Selection:
                fields[name] = selection_params.Sent, EVERYTHING
            elif hints[name] == Who:
                fields[name] = Who | None, None
            else:  # Over HTTP an undo is answered once it is requested, unless it says `wait`.
                fields[name] = hints[name], False if name == "wait" else default
        title = self.name.title().replace("-", "")
        return create_model(f"{title}Request", __config__=_STRICT, **fields)

    def written(self, *arguments: Any, **named: Any) -> dict[str, Any]:
        """The request, as JSON values, for a call of `run` with these arguments."""
        bound = inspect.signature(self.run).bind(None, *arguments, **named)
        bound.apply_defaults()
        given = vars(bound.arguments["asked"]) if "asked" in self._hints else bound.arguments
        return {name: _as_json(given[name]) for name in self.request.model_fields}

    def read(self, answer: object) -> Any:
        """From JSON values to what `run` returned. Raises ValidationError."""
        return TypeAdapter(self.answer).validate_python(answer)

    async def serve(self, ledger: Ledger, given: Mapping[str, Any], is_local: bool = False) -> Any:
        """Run it for the ledger's asker. Only someone with the data at hand may give `by`."""
        asker = ledger.asker
        asker.check(self.right)
        if self.is_for_all_tenants and asker.tenants:
            raise Forbidden("This is about every tenant, so it needs a token with none.")
        try:
            arguments = dict(self.request.model_validate(given))
        except ValidationError as error:
            raise Misuse(explain(error)) from None
        if "by" in arguments and self.request.model_fields["by"].default is None:
            arguments["by"] = (is_local and arguments["by"]) or asker.name
        if "asked" in self._hints:
            arguments = {"asked": self._hints["asked"](**arguments)}
        if "asker" in self._hints:
            arguments["asker"] = asker
        if "gate" not in self._hints:
            return await self.run(ledger, **arguments)
        if "ledger" in self._hints:
            arguments["ledger"] = ledger
        return await self.run(ledger.gate, **arguments)

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return get_type_hints(self.run)


def _as_json(value: Any) -> Any:
    if isinstance(value, Selection):
        return selection_params.written(value)
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_none=True)
    return [_as_json(each) for each in value] if isinstance(value, list | tuple) else value
