"""What stops undos from running: a freeze, a person's pause, or an incident's circuit breaker."""

from collections import defaultdict
from dataclasses import dataclass, field

from amends.domain.actions.action import Key
from amends.domain.undo.decisions import ANNOTATION_EVENTS, Decision, Request
from amends.domain.undo.entries import UndoControl

# Bounces and missed deadlines come long after an attempt, and do not show a current fault.
_UNCOUNTED_REASONS = ("did_not_hold", "not_confirmed")


@dataclass
class _Breaker:
    limit: int = 0
    latest: int = -1  # The offset of the latest failure, whose request sets `limit`.
    failures: dict[Key, int] = field(default_factory=dict)  # The offset of each failure.


class Pauses:
    """The pauses in force, built from the decisions topic. Entries may repeat, in any order.

    A breaker trips by its count of failures alone, so there is no record that a crash could lose.
    An incident's undos share one breaker. Each verdict has its own, because the person who gave it
    had seen the failures so far.
    """

    def __init__(self) -> None:
        self._latest_control: dict[str | None, tuple[int, UndoControl]] = {}
        self._latest_resume: dict[str | None, tuple[int, UndoControl]] = {}
        self._breakers: defaultdict[str, dict[str | None, _Breaker]] = defaultdict(dict)

    def apply(self, offset: int, entry: UndoControl | Decision) -> None:
        if isinstance(entry, UndoControl):
            self._apply_control(offset, entry)
        elif is_breaker_failure(entry) and entry.request and (incident := entry.request.incident):
            self._count_failure(offset, entry.key, entry.request, incident)

    def manual_pause(self, incident: str | None) -> UndoControl | None:
        """Return a person's current pause of the incident, or for None, the freeze of all undos."""
        _, control = self._latest_control.get(incident, (0, None))
        return control if control and control.act == "pause" else None

    def tripped_failures(self, incident: str) -> int:
        """Count the failures in the incident's tripped breakers, which is 0 if none has tripped."""
        breakers = self._breakers.get(incident, {}).values()
        return sum(len(b.failures) for b in breakers if self._remaining(incident, b.limit, b) <= 0)

    def paused_incidents(self) -> list[str]:
        """Return the incidents that a person or a breaker has paused."""
        names = {*filter(None, self._latest_control), *self._breakers}
        return sorted(
            name for name in names if self.manual_pause(name) or self.tripped_failures(name)
        )

    def failures_left(self, request: Request) -> int | None:
        """Return how many more of a request's undos may fail, or None if it has no breaker."""
        if not (incident := request.incident):
            return None
        if not request.verdict and self.tripped_failures(incident):
            return 0
        breaker = self._breakers.get(incident, {}).get(_breaker_id(request))
        limit = breaker.limit if breaker else request.max_failures
        return self._remaining(incident, limit, breaker)

    def pausing_incident(self, undo: Decision) -> str | None:
        """Return the incident that pauses an undo. A breaker lets a running undo finish."""
        if paused := next(filter(self.manual_pause, undo.incidents), None):
            return paused
        request = undo.request if undo.state != "running" else None
        left = self.failures_left(request) if request else None
        return request.incident if request and left is not None and left <= 0 else None

    def is_paused(self, undo: Decision) -> bool:
        return bool(self.manual_pause(None) or self.pausing_incident(undo))

    def _remaining(self, incident: str, limit: int, breaker: _Breaker | None) -> int:
        _, resumed = self._latest_resume.get(incident, (0, None))
        failures = len(breaker.failures) if breaker else 0
        return ((resumed and resumed.max_failures) or limit) - failures

    def _count_failure(self, offset: int, key: Key, request: Request, incident: str) -> None:
        if offset > self._latest_resume.get(incident, (-1,))[0]:
            breaker = self._breakers[incident].setdefault(_breaker_id(request), _Breaker())
            breaker.failures[key] = max(offset, breaker.failures.get(key, -1))
            if offset > breaker.latest:
                breaker.latest, breaker.limit = offset, request.max_failures

    def _apply_control(self, offset: int, control: UndoControl) -> None:
        incident = control.incident
        if offset > self._latest_control.get(incident, (-1,))[0]:
            self._latest_control[incident] = offset, control
        if control.act != "pause" and offset > self._latest_resume.get(incident, (-1,))[0]:
            self._latest_resume[incident] = offset, control
            for breaker in self._breakers.get(incident or "", {}).values():
                breaker.failures = {k: at for k, at in breaker.failures.items() if at > offset}


def is_breaker_failure(undo: Decision) -> bool:
    ended = undo.state in ("failed", "unknown") and undo.event not in ANNOTATION_EVENTS
    in_incident = bool(undo.request and undo.request.incident)
    return ended and in_incident and undo.reason not in _UNCOUNTED_REASONS


def _breaker_id(request: Request) -> str | None:
    return request.id if request.verdict else None
