"""Takes in what agents send to a server."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from typing_extensions import TypedDict

from amends.app.loading import Load
from amends.app.wiring import Ledger
from amends.formats.items import Item
from amends.ledger import limits
from amends.ledger.causes import Causes
from amends.ledger.errors import TooLarge, Unavailable, Unreadable, quoted
from amends.ledger.events import Event, UndoReported, UndoRequested
from amends.ledger.normalise import normalise
from amends.ledger.tokens import Holder

Records = Callable[[], Iterable[Item]]


class Refusal(TypedDict):
    index: int
    reason: str


class Received(TypedDict):
    accepted: int
    rejected: list[Refusal]


class Reception:
    """Reads one body at a time on a thread of its own, which bounds the memory that parsing
    takes, and keeps a large body from holding up the event loop."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._thread = ThreadPoolExecutor(1, "reception")
        self._causes = Causes()

    async def events(self, sender: Holder, records: Records) -> Received:
        """Once it returns, each record is durable, as an event or as a reject."""
        return await self._receive(sender, records, None)

    async def spans(self, sender: Holder, records: Records) -> Received:
        """As `events`. A trace has no way to name a cause, so they are inferred."""
        return await self._receive(sender, records, self._causes)

    async def _receive(self, sender: Holder, records: Records, causes: Causes | None) -> Received:
        catalog = self._ledger.catalog
        load = Load(catalog, lambda data: _from(sender, normalise(data, catalog)), causes)

        def read() -> list[Refusal]:
            source, refusals = f"HTTP from {sender.name}", []
            for index, item in enumerate(records()):
                if index == limits.BODY_EVENTS:
                    raise TooLarge(f"The body has more than {limits.BODY_EVENTS:,} events.")
                if reject := load.add(source, item):
                    refusals.append(Refusal(index=index, reason=reject.reason))
            return refusals

        rejected = await asyncio.wrap_future(self._thread.submit(read))
        try:
            async with asyncio.timeout(limits.ACKNOWLEDGE_SECONDS):
                await load.store(self._ledger.log)
        except TimeoutError:
            raise Unavailable("The log did not take the events in time. Send them again.") from None
        return {"accepted": len(load.events), "rejected": rejected}


def _from(sender: Holder, event: Event) -> Event:
    if not sender.reaches(event.tenant_id):
        raise Unreadable(f"tenant_id: the token is not for {quoted(event.tenant_id)}")
    if (type(event) is UndoRequested or type(event) is UndoReported) and not event.by:
        event.by = sender.name
    return event
