"""Handles holds sent over HTTP: agents' requests to let a write pass the gate."""

import asyncio
from contextlib import suppress
from typing import Any

from amends.app.gate.seal_keys import seal_key
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.access.tokens import TokenHolder
from amends.domain.errors import Forbidden, Misuse, TooLarge, Unavailable, Unreadable, quoted
from amends.domain.events.models import ActionRecorded
from amends.domain.events.parser import canonical_fields, normalise, parse
from amends.domain.events.truncation import without_deep_members
from amends.domain.gate import write_checks
from amends.domain.gate.holds import Grant
from amends.domain.gate.write_checks import SEAL_FIELD, GateRequest, GateSummary, is_write
from amends.domain.offsets import Topic
from amends.domain.privacy.redaction import redacted_args
from amends.domain.roles import Role
from amends.domain.values import exact_json
from amends.streams.single_flight import SingleFlight


class HoldService:
    """Holds that arrive during one batch form the next, so they share an append and an fsync."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._gate = ledger, ledger.gate
        self._queue: list[tuple[GateRequest, asyncio.Future[Grant]]] = []
        self._draining: asyncio.Task[None] | None = None
        self._refresh = SingleFlight(self._refresh_reservations)
        self._catching_up: asyncio.Task[None] | None = None

    async def summary_for(self, asker: TokenHolder) -> GateSummary:
        controls = await self._gate.controls_log.current(bounds.CONTROLS_CACHE_SECONDS)
        ledger = self._ledger
        summary = GateSummary.of(controls.rules.within(asker.tenants), ledger.catalog)
        identity = write_checks.ledger_id(ledger.log.id, ledger.settings.prefix)
        return summary.replace(ledger_id=identity, default_tenant=asker.default_tenant)

    async def request_hold(
        self, sender: TokenHolder, body: bytes
    ) -> tuple[GateRequest | None, Grant]:
        """Answer a hold, or raise Misuse. A granted or queued action is durable on return."""
        fields = sender.with_tenant(self._parse_body(body))
        if not sender.may_access(tenant := str(fields.get("tenant_id", "default"))):
            raise Forbidden(f"The token is not for the tenant {quoted(tenant)}.")
        try:
            request = self._build_request(fields)
        except Unreadable as error:
            return None, await self._refuse_unreadable(fields, error)
        try:
            async with asyncio.timeout(bounds.ACKNOWLEDGE_SECONDS):
                grant = await self._decide(request)
        except TimeoutError:
            raise Unavailable(
                "The log did not answer in time. Ask again, with the same id."
            ) from None
        if sender.tenants and grant.reason == "over_limit" and grant.may_be_stale:
            # Hide the figures, because the limit may also count other tenants' writes.
            grant = grant.replace(detail="the write would exceed a limit")
        return request, grant

    async def _decide(self, request: GateRequest) -> Grant:
        subject, catalog = request.subject, self._ledger.catalog
        if not (request.is_proposal or is_write(catalog, subject.tool, subject.class_)):
            await self._ledger.log.append(Topic.ACTIONS, [request.record])
            return Grant(outcome="granted", action_id=subject.action_id)
        if (grant := await self._enqueue(request._replace(skip_if_stale=True))).may_be_stale:
            await self._refresh.run()
            grant = await self._enqueue(request)
        return grant

    def _parse_body(self, body: bytes) -> dict[str, Any]:
        if len(body) > bounds.HOLD_BYTES:
            raise TooLarge(f"A hold may have {bounds.HOLD_BYTES // bounds.MB} MB at most.")
        try:
            data = parse(without_deep_members(body.decode("utf-8-sig")))
            if not isinstance(data, dict):
                raise Unreadable("the body should be one action, as a JSON object")
            return canonical_fields(data)
        except (Unreadable, UnicodeDecodeError) as error:
            raise Misuse(f"The hold cannot be read: {error}.") from None

    def _build_request(self, fields: dict[str, Any]) -> GateRequest:
        catalog, settings, given = self._ledger.catalog, self._ledger.settings, fields.copy()
        if given.get("status") != "started":
            given["status"] = "held"
        args = exact_json.dumps(given.get("args"), sort_keys=True)
        if redacted_args(args, catalog.tool(str(given.get("tool")))) != args:
            given.setdefault(SEAL_FIELD, write_checks.seal_of(args, seal_key(settings)))
        if type(event := normalise(given, catalog)) is not ActionRecorded:
            raise Unreadable("type: a hold is an action.recorded or an action.proposed")
        return GateRequest.of(event)

    async def _refuse_unreadable(self, fields: dict[str, Any], error: Unreadable) -> Grant:
        """Refuse an unreadable amount as `over_limit` if a money limit applies, or raise Misuse."""
        without_amount = {name: value for name, value in fields.items() if name != "amount"}
        with suppress(Unreadable):
            subject = self._build_request(without_amount).subject
            rules = (await self._gate.controls_log.current()).rules
            for limit in rules.limits_on(write_checks.origin_of(subject)):
                if limit.currency:
                    detail = f"the limit {limit.name} counts {limit.currency}, but {error}"
                    return Grant.refusal(subject.action_id, "over_limit", detail)
        raise Misuse(f"The hold cannot be read: {error}.")

    async def _enqueue(self, request: GateRequest) -> Grant:
        answer: asyncio.Future[Grant] = asyncio.get_running_loop().create_future()
        self._queue.append((request, answer))
        if not self._draining or self._draining.done():
            self._draining = asyncio.create_task(self._drain_queue())
        return await answer

    async def _drain_queue(self) -> None:
        while self._queue:
            waiting = [pair for pair in self._queue[: bounds.HOLDS_AT_ONCE] if not pair[1].done()]
            del self._queue[: bounds.HOLDS_AT_ONCE]
            requests = [request for request, _ in waiting]
            [outcome] = await asyncio.gather(self._gate.ask(requests), return_exceptions=True)
            for n, (_, answer) in enumerate(waiting):
                if answer.done():
                    continue
                if isinstance(outcome, BaseException):
                    answer.set_exception(outcome)
                else:
                    answer.set_result(outcome[n])

    async def _refresh_reservations(self) -> None:
        """Let the decider apply recent failures, undos and results. Give up if it is too slow."""
        if self._catching_up and not self._catching_up.done():
            return  # An earlier catch-up has already timed out, and is still running.
        self._catching_up = asyncio.create_task(self._catch_up())
        await asyncio.wait([self._catching_up], timeout=bounds.GATE_CATCH_UP_SECONDS)

    async def _catch_up(self) -> None:
        with suppress(Unavailable):
            await self._ledger.pipeline.catch_up(roles=[Role.DECIDER])
