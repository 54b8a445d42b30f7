"""Compares the ledger with what was acknowledged to agents and with what the bank did."""

import math
from dataclasses import dataclass

from chaos.agents import Events

UNDONE = ("cancelled", "reversed", "compensated")
# In these states, the bank may or may not have made the refund.
_IN_DOUBT = ("unknown", "running")


@dataclass
class Evidence:
    # From outside the ledger.
    sent: Events
    acknowledged: Events
    causes: dict
    refunds: dict  # For each action, when the bank refunded it.
    # From the ledger.
    states: dict
    called_running: dict  # For each action, when a decision first gave it that state.
    called_undone: dict
    rejects: set


def lost(case):
    """Find acknowledged events that were lost: missing actions or rejects, or ignored requests."""
    acknowledged = case.acknowledged
    ignored = {name for name in acknowledged.requests if case.states.get(name, "none") == "none"}
    return (
        (acknowledged.actions - case.states.keys())
        | ignored
        | (acknowledged.unreadable - case.rejects)
    )


def undone_twice(case):
    return {name for name, times in case.refunds.items() if len(times) > 1}


def falsely_undone(case):
    """Find actions that the ledger ever called undone before the bank had refunded them."""
    undone_at_end = {name: math.inf for name, state in case.states.items() if state in UNDONE}
    return {
        name
        for name, at in (undone_at_end | case.called_undone).items()
        # The log keeps whole milliseconds.
        if name not in case.refunds or at + 0.001 < min(case.refunds[name])
    }


def missed_orphans(case):
    due = _descendants_of_undos(case) & case.acknowledged.actions
    return {name for name in due if case.states.get(name) != "orphaned"}


def false_orphans(case):
    flagged = {name for name, state in case.states.items() if state == "orphaned"}
    return flagged - _descendants_of_undos(case)


def unrecorded_refunds(case):
    """Find refunds that came before their lease, or that the ledger is sure did not happen."""
    return {
        name
        for name, times in case.refunds.items()
        if min(times) < case.called_running.get(name, math.inf)
        or case.states.get(name) not in (*UNDONE, *_IN_DOUBT)
    }


def unasked_refunds(case):
    return case.refunds.keys() - case.sent.requests


def unfinished(case):
    return {name for name, state in case.states.items() if state in ("requested", "running")}


CHECKS = {
    "Acknowledged events lost": lost,
    "Effects undone twice": undone_twice,
    'False "undone"': falsely_undone,
    "Missed orphans": missed_orphans,
    "False orphans": false_orphans,
    "Refunds without their record": unrecorded_refunds,
    "Refunds that nobody asked for": unasked_refunds,
    "Undos left unfinished": unfinished,
}


def violations(case):
    """Return, for each check, the actions that fail it."""
    return {title: sorted(check(case)) for title, check in CHECKS.items()}


def _descendants_of_undos(case):
    """Find all dependants of undone actions. An `unknown` undo has no orphans, even if refunded."""
    found = set()
    for name, cause in case.causes.items():  # A cause is always generated before its dependant.
        if cause in found or case.states.get(cause) in UNDONE:
            found.add(name)
    return found
