"""Finds the compensators that the catalog names, and makes single attempts with them."""

import asyncio
import pkgutil
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from amends.compensators.providers import built_in
from amends.compensators.transports import imports, replies
from amends.compensators.transports.http import HttpEndpoint, make_signer
from amends.compensators.transports.python import PythonFunction
from amends.domain.catalog.model import BUILT_IN, Catalog, is_url
from amends.domain.errors import Misuse, scrub_secrets
from amends.domain.undo.attempts import Answer
from amends.domain.undo.compensation import Undo
from amends.domain.undo.decisions import UNDONE, Decision

# How long to keep waiting for a call's answer after its timeout.
_LATE_SECONDS = 300
_NOT_UNDONE = "inspect does not find the action undone"


class CompensatorRegistry:
    """Imports all functions up front, so that a mistake stops a command before any decision."""

    def __init__(
        self,
        catalog: Catalog,
        webhook_secret: str | None,
        secrets: Iterable[str],
        environment: Mapping[str, str],
    ) -> None:
        self._catalog = catalog
        self._secrets = tuple(secrets)
        self._signer = make_signer(webhook_secret, "AMENDS_WEBHOOK_SECRET")
        named = {tool.undo for tool in catalog.tools.values()}
        self._built_in = {
            name: built_in.load(name, catalog, environment) for name in BUILT_IN if name in named
        }
        self._transports = {
            (name, address): self._find(address, name, key)
            for name, tool in catalog.tools.items()
            for key, address in tool.addresses.items()
        }

    async def attempt(
        self, tool: str, undo: Undo, approved: bool = False, needs_inspect: bool = False
    ) -> AsyncIterator[Answer]:
        """Yield the attempt's answer. After a timeout, the late answer may follow.

        `approved` means that a person has overruled a change to the target. With `needs_inspect`,
        the call is made only if `inspect` says that the action is still in effect.
        """
        if answer := await self._inspect_before(tool, undo, approved, needs_inspect):
            yield self._without_secrets(answer)
            return
        async for answer in self._timed_call(tool, self._catalog.tool(tool).undo or "", undo):
            yield self._without_secrets(await self._inspect_after(tool, undo, answer))

    async def execute(self, name: str, task: Undo) -> AsyncIterator[Answer]:
        """Like `attempt`, but call the tool's `run` for a proposal."""
        async for answer in self._timed_call(name, self._catalog.tool(name).run or "", task):
            yield self._without_secrets(answer)

    async def poll(self, name: str, undo: Undo, current: Decision) -> Answer:
        """Ask for an earlier undo's status: `done`, still `accepted`, `failed` or `unknown`."""
        tool = self._catalog.tool(name)
        try:
            if provider := self._built_in.get(tool.undo or ""):
                follow = PythonFunction(partial(provider.follow, ref=current.ref), name)
                async with asyncio.timeout(tool.timeout.total_seconds()):
                    status = await follow.inspect(undo)
            else:
                status = await self._inspect(name, undo)
        except Exception as error:
            return self._without_secrets(Answer("unknown", f"no answer: {_describe(error)}"))
        if status.failed or (status.undone is False and current.state in UNDONE):
            why = status.failed if isinstance(status.failed, str) else _NOT_UNDONE
            return self._without_secrets(Answer("failed", why))
        return status.as_done(current.ref, current.amount) if status.undone else Answer("accepted")

    def _without_secrets(self, answer: Answer) -> Answer:
        if not answer.detail:
            return answer
        return replace(answer, detail=scrub_secrets(answer.detail, self._secrets))

    async def _timed_call(self, name: str, address: str, undo: Undo) -> AsyncIterator[Answer]:
        seconds = self._catalog.tool(name).timeout.total_seconds()
        call = asyncio.ensure_future(self._call(name, address, undo))
        try:
            if not (await asyncio.wait([call], timeout=seconds))[0]:
                yield Answer("unknown", f"no answer in {seconds:g} s", "timeout")
                if not (await asyncio.wait([call], timeout=_LATE_SECONDS))[0]:
                    return
        finally:
            call.cancel()
        yield call.result()

    async def _call(self, name: str, address: str, undo: Undo) -> Answer:
        try:
            return await self._transports[name, address].undo(undo)
        except Exception as error:
            return Answer("unknown", f"the compensator raised {_describe(error)}")

    async def _inspect_before(
        self, tool: str, undo: Undo, approved: bool, needs_inspect: bool
    ) -> Answer | None:
        try:
            status = await self._inspect(tool, undo)
        except Exception as error:
            return Answer("failed", f"inspect did not answer: {_describe(error)}", "not_inspected")
        if status.undone:
            return replace(status.as_done(), detail="inspect found the action already undone")
        if status.changed and not approved:
            return replies.superseded(status.changed)
        if needs_inspect and status.undone is None and not status.failed:
            detail = "the provider may have forgotten the key, and inspect did not give `undone`"
            return Answer("failed", detail, "not_inspected")
        return None

    async def _inspect_after(self, tool: str, undo: Undo, answer: Answer) -> Answer:
        if answer.kind not in ("done", "accepted"):
            return answer
        try:
            status = await self._inspect(tool, undo)
        except Exception as error:
            doubt = f"inspect did not answer: {_describe(error)}"
        else:
            if answer.kind == "accepted" and status.undone and not status.failed:
                return status.as_done(answer.ref, answer.amount)
            if status.undone is not False and not status.failed:
                return answer
            doubt = _NOT_UNDONE
        if answer.kind == "accepted":
            return answer
        return Answer("unknown", f"the compensator reported success, but {doubt}", "not_verified")

    async def _inspect(self, name: str, undo: Undo) -> replies.Inspection:
        tool = self._catalog.tool(name)
        if not tool.inspect:
            return replies.Inspection()
        async with asyncio.timeout(tool.timeout.total_seconds()):
            return await self._transports[name, tool.inspect].inspect(undo.action)

    def _find(self, address: str, name: str, key: str) -> HttpEndpoint | PythonFunction:
        if address in self._built_in:
            return PythonFunction(self._built_in[address].undo, name)
        if is_url(address):
            return HttpEndpoint(address, self._signer)
        timeout = self._catalog.tool(name).timeout.total_seconds() / 2
        try:
            return PythonFunction(imports.in_background(import_function, address, timeout), name)
        except ImportError as error:
            raise Misuse(f"The catalog has a mistake: tools.{name}.{key}: {error}") from None


def import_function(address: str) -> Callable[..., object]:
    """Import a user's function. Any failure is raised as ImportError."""
    try:
        function: object = pkgutil.resolve_name(address)
    except (Exception, SystemExit) as error:
        raise ImportError(f"cannot import {address}: {_describe(error)}") from None
    if not callable(function):
        raise ImportError(f"{address} is not a function")
    return function


def _describe(error: BaseException) -> str:
    with suppress(Exception):  # The error's `__str__` is user code too.
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    return type(error).__name__
