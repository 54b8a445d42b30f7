"""Tests a compensator with the real worker, on a temporary ledger.

Describe one tool as a `Subject`, and `prove` each of `CASES` in a test of its own.
"""

from amends.testing.cases import CASES
from amends.testing.failures import Disproved, NotProven
from amends.testing.runner import prove, prove_async
from amends.testing.subject import Subject

__all__ = ["CASES", "Disproved", "NotProven", "Subject", "prove", "prove_async"]
