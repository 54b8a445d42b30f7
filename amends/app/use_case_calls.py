"""Derives a use case's request and answer schemas from its function's signature.

The server's routes and the command line's HTTP client are both built on them.
"""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from amends.app.arguments import Author
from amends.app.queries import selection_params
from amends.app.queries.filters import WithWarnings
from amends.app.queries.rows import Paged
from amends.app.wiring import Gate, Ledger
from amends.domain import bounds
from amends.domain.access.tokens import Right
from amends.domain.actions.selection import EVERYTHING, Selection
from amends.domain.errors import Forbidden, Misuse, explain_validation

_NEVER_SENT = ("progress", "asker", "ledger")
# Unknown keys are refused, because ignoring a misspelt filter would widen an undo. A maximum
# length also makes pydantic refuse lone surrogates.
_STRICT = ConfigDict(extra="forbid", str_max_length=bounds.EVENT_BYTES)


@dataclass(frozen=True)
class UseCase:
    """`run` takes a Ledger or a Gate, then plain parameters or one dataclass named `arguments`.

    A function that takes a Gate may also take an optional `ledger`, for non-essential checks.
    """

    name: str
    run: Callable[..., Awaitable[Any]]
    method: str
    path: str
    right: Right
    is_for_all_tenants: bool = False  # If true, a token restricted to some tenants is refused.
    as_csv: Callable[[Any], bytes] | None = None  # For a request that accepts `text/csv`.

    @property
    def call_path(self) -> str:
        """Return the path that accepts all arguments as a JSON body."""
        is_plain_post = self.method == "POST" and "{" not in self.path
        return self.path if is_plain_post else f"/v1/calls/{self.name}"

    @cached_property
    def answer_type(self) -> Any:
        return self._hints["return"]

    @cached_property
    def rows_key(self) -> str:
        """Return the key of a paged answer's rows, which is the first that its class declares."""
        inherited = Paged.__annotations__ | WithWarnings.__annotations__
        return str(next(name for name in self.answer_type.__annotations__ if name not in inherited))

    @cached_property
    def request_model(self) -> type[BaseModel]:
        source = self._hints.get("arguments", self.run)
        hints, fields = get_type_hints(source, include_extras=True), dict[str, Any]()
        for name, parameter in inspect.signature(source).parameters.items():
            if name in _NEVER_SENT or hints[name] in (Ledger, Gate):
                continue
            default = ... if parameter.default is parameter.empty else parameter.default
            if hints[name] is Selection:
                fields[name] = selection_params.JsonSelection, EVERYTHING
            elif hints[name] == Author:
                fields[name] = Author | None, None
            else:  # Over HTTP, the answer waits for an undo to finish only if `wait` is set.
                fields[name] = hints[name], False if name == "wait" else default
        title = self.name.title().replace("-", "")
        return create_model(f"{title}Request", __config__=_STRICT, **fields)

    def encode_request(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Return the JSON request for calling the use case with these arguments."""
        call = inspect.signature(self.run).bind(None, *args, **kwargs)
        call.apply_defaults()
        values = vars(call.arguments["arguments"]) if "arguments" in self._hints else call.arguments
        return {name: _to_json(values[name]) for name in self.request_model.model_fields}

    async def serve(self, ledger: Ledger, given: Mapping[str, Any], is_local: bool = False) -> Any:
        """Authorise, validate and run a request. Only a client on the local socket may set `by`."""
        asker = ledger.requester
        asker.check(self.right)
        if self.is_for_all_tenants and asker.tenants:
            raise Forbidden("This concerns every tenant. Use a token with no tenant restriction.")
        try:
            kwargs = dict(self.request_model.model_validate(given))
        except ValidationError as error:
            raise Misuse(explain_validation(error)) from None
        if "by" in kwargs and self.request_model.model_fields["by"].default is None:
            kwargs["by"] = (is_local and kwargs["by"]) or asker.name
        if "arguments" in self._hints:
            kwargs = {"arguments": self._hints["arguments"](**kwargs)}
        if "asker" in self._hints:
            kwargs["asker"] = asker
        if "gate" not in self._hints:
            return await self.run(ledger, **kwargs)
        if "ledger" in self._hints:
            kwargs["ledger"] = ledger
        return await self.run(ledger.gate, **kwargs)

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return get_type_hints(self.run)


def _to_json(value: Any) -> Any:
    if isinstance(value, Selection):
        return selection_params.to_json(value)
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_none=True)
    return [_to_json(item) for item in value] if isinstance(value, list | tuple) else value
