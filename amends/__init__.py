"""The action ledger for AI-agent fleets. These names are what a Python compensator needs."""

from amends.ledger.comparing import compare
from amends.ledger.compensation import Accepted, Busy, Failed, Outcome, Superseded, Undo

__all__ = ["Accepted", "Busy", "Failed", "Outcome", "Superseded", "Undo", "compare"]
