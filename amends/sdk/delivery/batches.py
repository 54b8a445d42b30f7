"""The events and hold requests that the outbox's thread sends together."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from amends.domain import bounds
from amends.domain.errors import NotStored, Refused, Unavailable
from amends.domain.gate.holds import Grant, HoldFinished, encode_hold
from amends.domain.values import exact_json
from amends.sdk.delivery.backlog import Backlog
from amends.sdk.delivery.destinations import Connection
from amends.sdk.delivery.receipts import Receipt

SendReceipt = Receipt[Exception | None]  # Only a write's start gets an error: why it is unrecorded.
HoldReceipt = Receipt[Grant | Exception]


class Batch:
    """A "start" is the report of a write that waits to run until that report is durable."""

    def __init__(self) -> None:
        self._events: list[bytes] = []
        self._starts: dict[int, bool] = {}  # For the index of each start: may it be spooled?
        self._outcomes: list[bytes] = []  # Updates to reservations.
        self._receipts: list[tuple[int | None, SendReceipt]] = []  # With a start's index.
        self._holds: list[tuple[bytes, HoldReceipt]] = []
        self._size = 0

    @property
    def is_full(self) -> bool:
        return (
            len(self._events) >= bounds.SDK_BATCH_EVENTS
            or self._size >= bounds.SDK_BATCH_BYTES
            or len(self._holds) >= bounds.HOLDS_AT_ONCE
        )

    def add(
        self,
        events: list[bytes],
        receipt: SendReceipt | None = None,
        end: HoldFinished | None = None,
    ) -> None:
        if receipt:
            self._receipts.append((None, receipt))
        self._events += events
        self._size += sum(map(len, events))
        if end and events:
            with suppress(ValueError):  # The event is unreadable, and will be rejected.
                self._outcomes.append(encode_hold(end, _recorded_result(events[-1], end)))

    def add_start(self, event: bytes, may_spool: bool, receipt: SendReceipt) -> None:
        self._starts[len(self._events)] = may_spool
        self._receipts.append((len(self._events), receipt))
        self.add([event])

    def add_hold(self, action: bytes, receipt: HoldReceipt) -> None:
        self._holds.append((action, receipt))
        self._size += len(action)

    def send(self, connection: Connection, backlog: Backlog) -> None:
        """Resolve every receipt. Holds go last, so that they can use budget that was released."""
        failures: Mapping[int, Exception] = dict.fromkeys(self._starts, Unavailable("It failed."))
        try:
            failures = self._send_events(connection, backlog)
            if self._outcomes and not backlog.failure:
                # If this fails, a worker updates the reservations later.
                with suppress(Exception), connection.use() as destination:
                    destination.report_outcomes(self._outcomes)
        finally:
            for index, receipt in self._receipts:
                receipt.resolve(None if index is None else failures.get(index))
            for (_, waiting), answer in zip(self._holds, self._send_holds(connection), strict=True):
                waiting.resolve(answer)

    def _send_events(self, connection: Connection, backlog: Backlog) -> Mapping[int, Exception]:
        """Return the errors of the events that are not recorded, by index."""
        if not self._events:
            return {}
        failure = backlog.failure
        if failure and not isinstance(failure, Refused) and all(self._starts.values()):
            return self._spool(backlog, NotStored(str(failure)))
        try:
            with connection.use() as destination:
                rejects = destination.send(self._events)
        except Exception as error:
            return self._spool(backlog, error)
        with suppress(OSError):  # The ledger's own list of rejects has them too.
            already_run = {n: why for n, why in rejects.items() if n not in self._starts}
            backlog.keep_rejected(self._events, already_run)
        return {index: NotStored(f"It was rejected: {why}.") for index, why in rejects.items()}

    def _spool(self, backlog: Backlog, failure: Exception) -> Mapping[int, Exception]:
        """Return the errors of the writes that must not run, by index."""
        is_refused = isinstance(failure, Refused)
        blocked = {n for n, may_spool in self._starts.items() if is_refused or not may_spool}
        if kept := [event for n, event in enumerate(self._events) if n not in blocked]:
            starts = [self._events[n] for n in self._starts]
            if problem := backlog.add(kept, failure, starts):
                kind = NotStored if isinstance(failure, NotStored) else Unavailable
                return dict.fromkeys(self._starts, kind(f"{failure} And {problem}."))
        return dict.fromkeys(blocked, failure)

    def _send_holds(self, connection: Connection) -> Sequence[Grant | Exception]:
        if not self._holds:
            return []
        try:
            with connection.use() as destination:
                return destination.request_holds([action for action, _ in self._holds])
        except Exception as error:
            return [error] * len(self._holds)


def _recorded_result(report: bytes, end: HoldFinished) -> bytes:
    """Take the result from the prepared report, where it is already redacted and shortened."""
    if end.status != "committed":
        return b""
    return exact_json.dumps(exact_json.loads(report.decode()).get("result"))
