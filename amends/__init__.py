"""The action ledger for AI-agent fleets. These names are what a Python compensator needs."""

from amends.ledger.compensation import Busy, Failed, Outcome, Superseded, Undo

__all__ = ["Busy", "Failed", "Outcome", "Superseded", "Undo"]
