"""What the sending thread takes to the destination at one time."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from amends.ledger import exact_json, limits
from amends.ledger.holds import Finished, Grant, encode_hold
from amends.sdk.backlog import Backlog
from amends.sdk.destinations import Line, NotTaken
from amends.sdk.receipts import Receipt

Stored = Receipt[Exception | None]  # With why the destination did not take the events.
Asked = Receipt[Grant | Exception]


class Batch:
    def __init__(self) -> None:
        self._events: list[bytes] = []
        self._spoolable: list[bytes] = []
        self._ends: list[bytes] = []
        # Each with the place of its first event, unless the spool will do for it.
        self._awaited: list[tuple[int | None, Stored]] = []
        self._asks: list[tuple[bytes, Asked]] = []
        self._size = 0

    @property
    def is_full(self) -> bool:
        return (
            len(self._events) >= limits.SDK_BATCH_EVENTS
            or self._size >= limits.SDK_BATCH_BYTES
            or len(self._asks) >= limits.HOLDS_AT_ONCE
        )

    def add(
        self,
        events: Sequence[bytes],
        may_spool: bool = True,
        receipt: Stored | None = None,
        end: Finished | None = None,
    ) -> None:
        if receipt:
            self._awaited.append((None if may_spool else len(self._events), receipt))
        self._events += events
        self._spoolable += events if may_spool else ()
        self._size += sum(map(len, events))
        if end and events:
            with suppress(ValueError):  # It is a reject.
                self._ends.append(encode_hold(end, _result_in(events[-1], end)))

    def add_ask(self, action: bytes, receipt: Asked) -> None:
        self._asks.append((action, receipt))
        self._size += len(action)

    def send(self, line: Line, backlog: Backlog) -> None:
        """Everyone who waits is answered. Room that comes back is there for those who ask."""
        failures: Mapping[int, Exception] = {}
        try:
            failures = self._deliver(line, backlog)
            if self._ends and not backlog.is_down:
                with suppress(Exception), line.open() as destination:  # Else a worker tells it.
                    destination.tell(self._ends)
        finally:
            for place, receipt in self._awaited:
                receipt.give(None if place is None else failures.get(place))
            for (_, asked), answer in zip(self._asks, self._ask(line), strict=True):
                asked.give(answer)

    def _deliver(self, line: Line, backlog: Backlog) -> Mapping[int, Exception]:
        """Says which events the destination has not recorded."""
        if not self._events:
            return {}
        if backlog.is_down and len(self._spoolable) == len(self._events):
            backlog.keep(self._spoolable)
            return {}
        try:
            with line.open() as destination:
                rejects = destination.send(self._events)
        except Exception as error:
            if self._spoolable:
                backlog.keep(self._spoolable, error)
            return dict.fromkeys(range(len(self._events)), error)
        return {place: NotTaken(f"It was rejected: {why}.") for place, why in rejects.items()}

    def _ask(self, line: Line) -> Sequence[Grant | Exception]:
        if not self._asks:
            return []
        try:
            with line.open() as destination:
                return destination.ask([action for action, _ in self._asks])
        except Exception as error:
            return [error] * len(self._asks)


def _result_in(report: bytes, end: Finished) -> bytes:
    """As it was recorded: shortened if need be, and without what is redacted."""
    if end.status != "committed":
        return b""
    return exact_json.dumps(exact_json.loads(report.decode()).get("result"))
