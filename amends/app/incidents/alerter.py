"""Posts alerts to a webhook, at least once: of what newly needs a person, and of bad versions.

An alert of the queue covers a span of offsets in the decisions topic. The span's end is stored
before posting and again after delivery, so that a repeat covers the same span and has the same id.
"""

import asyncio
import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import aiohttp
import filelock
import structlog
import tenacity

from amends.app.incidents import alert_bodies
from amends.app.settings import Settings
from amends.app.versions.watch import NewVersion
from amends.app.wiring import Ledger
from amends.compensators.transports.http import HttpEndpoint, make_signer
from amends.domain import bounds
from amends.domain.errors import Unavailable
from amends.domain.offsets import DECISIONS, Span
from amends.domain.roles import Role
from amends.domain.undo.decisions import QUEUED, State
from amends.projections.queries import actions, newly_queued
from amends.streams.pipeline import Pipeline

log = structlog.get_logger()


class Feed(NamedTuple):
    """Each feed has its own positions, so a receiver that refuses one still gets the other."""

    name: str  # Also that of the position up to which it was delivered.
    states: tuple[State, ...]
    build: Callable[[alert_bodies.Summary], alert_bodies.Alert | alert_bodies.WaitingAlert]

    @property
    def begun(self) -> str:
        return f"{self.name}-begun"


FAILURES = Feed("alerts", ("failed", "unknown"), alert_bodies.build_alert)
WAITING = Feed(
    "waiting-alerts",
    tuple(state for state in QUEUED if state not in FAILURES.states),
    alert_bodies.build_waiting_alert,
)


async def copy_positions(old: Pipeline, new: Pipeline) -> None:
    """Copy the positions to a rebuilt database, so that nothing is posted again."""
    end = await new.log.end(DECISIONS)
    for name in (name for feed in Alerter.FEEDS for name in (feed.begun, feed.name)):
        if position := old.positions.known(name).get(DECISIONS):
            await new.positions.store(name, {DECISIONS: min(position, end)})


def sole_worker(settings: Settings, task: str) -> AbstractContextManager[object]:
    """Raise `filelock.Timeout` if another worker does the task. On Kafka, only one is active."""
    lock_path = settings.log_path.with_suffix(f".{task}")
    return nullcontext() if settings.kafka else filelock.FileLock(lock_path, blocking=False)


class Alerter:
    FEEDS = (FAILURES, WAITING)

    def __init__(self, ledger: Ledger, url: str) -> None:
        self._ledger, self._positions = ledger, ledger.pipeline.positions
        signer = make_signer(ledger.settings.alert_secret, "AMENDS_ALERT_SECRET")
        self._receiver = HttpEndpoint(url, signer)

    async def keep_posting(self, feed: Feed, active: Callable[[], bool] = lambda: True) -> None:
        poll, longest = bounds.ALERT_POLL_SECONDS, bounds.ALERT_PAUSE_SECONDS

        @tenacity.retry(
            retry=tenacity.retry_if_result(lambda posted: posted is None),
            wait=tenacity.wait_random_exponential(multiplier=poll, min=poll, max=longest),
        )
        async def post_if_active() -> int | None:
            return await self.post_pending(feed) if active() else 0

        while True:
            posted = await post_if_active()
            await asyncio.sleep(bounds.ALERT_BATCH_SECONDS if posted else poll)

    async def post_pending(self, feed: Feed) -> int | None:
        """Post all pending alerts. Return how many were posted, or None if a retry is needed."""
        try:
            end = await self._ledger.log.end(DECISIONS)
            if self._position(feed.name) >= end:
                return 0
            with sole_worker(self._ledger.settings, feed.name):
                return await self._post_up_to(feed, end)
        except filelock.Timeout:  # Another worker is posting.
            return 0
        except Unavailable as error:
            log.warning("alerts wait", reason=str(error))
            return None

    async def post_finding(self, version: NewVersion) -> None:
        """Raises Unavailable unless the alert was delivered."""
        settings = self._ledger.settings
        alert = alert_bodies.build_version_alert(version, settings.console_url)
        is_slack = settings.alert_format == "slack"
        body = alert_bodies.format_version_for_slack(alert) if is_slack else dict(alert)
        await self._post(body, repr((alert["agent_id"], alert["version"], alert["verdict"])))

    async def _post_up_to(self, feed: Feed, end: int) -> int:
        ledger = self._ledger
        # Wait for the projector, or items that a verdict has since settled would be posted.
        # The decider writes the rows that give each item's tool, and so its owner.
        await ledger.pipeline.reach(await ledger.log.ends(), [Role.PROJECTOR, Role.DECIDER])
        await self._positions.refresh()
        posted = 0
        while (start := self._position(feed.name)) < end:
            begun = self._position(feed.begun)
            span = Span(DECISIONS, start, begun if begun > start else end)
            if found := await newly_queued.find(
                ledger.database, ledger.catalog, span, feed.states, bounds.ALERT_LISTED
            ):
                if span.end > begun:
                    await self._positions.store(feed.begun, {DECISIONS: span.end})
                body = await self._build_body(feed, found)
                await self._post(body, f"{feed.name} {span.start} {span.end}")
                log.info("alert delivered", **found.states)
                posted += 1
            await self._positions.store(feed.name, {DECISIONS: span.end})
        return posted

    async def _build_body(self, feed: Feed, found: newly_queued.NewlyQueued) -> dict[str, Any]:
        ledger, console = self._ledger, self._ledger.settings.console_url
        loaded = await actions.load(ledger.database, [undo.key for undo in found.first])
        items = []
        for undo in found.first:
            tool = loaded[undo.key].tool if undo.key in loaded else None
            tool_owner = ledger.catalog.tool(tool).owner
            items.append(alert_bodies.describe_item(undo, tool, tool_owner, console))
        summary = alert_bodies.summarise(found.states, found.owners, items, console)
        is_slack = ledger.settings.alert_format == "slack"
        return alert_bodies.format_for_slack(summary) if is_slack else dict(feed.build(summary))

    async def _post(self, body: dict[str, Any], subject: str) -> None:
        """Never report an error's text or a reply's body: either may contain the secret URL."""
        seed = f"{self._ledger.log.id} {self._ledger.settings.prefix} {subject}"
        message_id = f"msg_{hashlib.sha256(seed.encode()).hexdigest()[:32]}"
        try:
            async with asyncio.timeout(bounds.ALERT_POST_SECONDS):
                status = (await self._receiver.post(body, message_id)).status
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise Unavailable(f"AMENDS_ALERT_URL did not answer ({type(error).__name__})") from None
        if not 200 <= status < 300:
            raise Unavailable(f"AMENDS_ALERT_URL answered {status}")

    def _position(self, name: str) -> int:
        return self._positions.known(name).get(DECISIONS, 0)
