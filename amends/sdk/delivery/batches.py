"""What the sending thread takes to the destination at one time."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from amends.domain import bounds
from amends.domain.errors import NotTaken, Refused, Unavailable
from amends.domain.gate.holds import Finished, Grant, encode_hold
from amends.domain.values import exact_json
from amends.sdk.delivery.backlog import Backlog
from amends.sdk.delivery.destinations import Line
from amends.sdk.delivery.receipts import Receipt

Stored = Receipt[Exception | None]  # For a write's start, with why it is not recorded.
Asked = Receipt[Grant | Exception]


class Batch:
    def __init__(self) -> None:
        self._events: list[bytes] = []
        # The places of the events that announce a write, and whether the spool will do for each.
        self._starts: dict[int, bool] = {}
        self._ends: list[bytes] = []
        # For a write's start, with its place.
        self._awaited: list[tuple[int | None, Stored]] = []
        self._asks: list[tuple[bytes, Asked]] = []
        self._size = 0

    @property
    def is_full(self) -> bool:
        return (
            len(self._events) >= bounds.SDK_BATCH_EVENTS
            or self._size >= bounds.SDK_BATCH_BYTES
            or len(self._asks) >= bounds.HOLDS_AT_ONCE
        )

    def add(
        self,
        events: Sequence[bytes],
        receipt: Stored | None = None,
        end: Finished | None = None,
    ) -> None:
        if receipt:
            self._awaited.append((None, receipt))
        self._events += events
        self._size += sum(map(len, events))
        if end and events:
            with suppress(ValueError):  # It is a reject.
                self._ends.append(encode_hold(end, _result_in(events[-1], end)))

    def add_start(self, event: bytes, may_spool: bool, receipt: Stored) -> None:
        self._starts[len(self._events)] = may_spool
        self._awaited.append((len(self._events), receipt))
        self.add([event])

    def add_ask(self, action: bytes, receipt: Asked) -> None:
        self._asks.append((action, receipt))
        self._size += len(action)

    def send(self, line: Line, backlog: Backlog) -> None:
        """Everyone who waits is answered. Room that comes back is there for those who ask."""
        failures: Mapping[int, Exception] = dict.fromkeys(self._starts, Unavailable("It failed."))
        try:
            failures = self._deliver(line, backlog)
            if self._ends and not backlog.failure:
                with suppress(Exception), line.open() as destination:  # Else a worker tells it.
                    destination.tell(self._ends)
        finally:
            for place, receipt in self._awaited:
                receipt.give(None if place is None else failures.get(place))
            for (_, asked), answer in zip(self._asks, self._ask(line), strict=True):
                asked.give(answer)

    def _deliver(self, line: Line, backlog: Backlog) -> Mapping[int, Exception]:
        """Says which events are not recorded."""
        if not self._events:
            return {}
        failure = backlog.failure
        if failure and not isinstance(failure, Refused) and all(self._starts.values()):
            return self._spool(backlog, NotTaken(str(failure)))
        try:
            with line.open() as destination:
                rejects = destination.send(self._events)
        except Exception as error:
            return self._spool(backlog, error)
        with suppress(OSError):  # The ledger has them among its rejects.
            of_the_past = {n: why for n, why in rejects.items() if n not in self._starts}
            backlog.keep_rejected(self._events, of_the_past)
        return {place: NotTaken(f"It was rejected: {why}.") for place, why in rejects.items()}

    def _spool(self, backlog: Backlog, failure: Exception) -> Mapping[int, Exception]:
        """Says which writes must not run."""
        is_refused = isinstance(failure, Refused)
        stopped = {n for n, may_spool in self._starts.items() if is_refused or not may_spool}
        if kept := [event for n, event in enumerate(self._events) if n not in stopped]:
            starts = [self._events[n] for n in self._starts]
            if problem := backlog.keep(kept, failure, starts):
                kind = NotTaken if isinstance(failure, NotTaken) else Unavailable
                return dict.fromkeys(self._starts, kind(f"{failure} And {problem}."))
        return dict.fromkeys(stopped, failure)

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
