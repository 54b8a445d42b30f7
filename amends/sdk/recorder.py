"""What a ledger, its calls and their actions share."""

from dataclasses import dataclass

from amends.ledger.rulings import Policy
from amends.sdk.fields import Fields
from amends.sdk.outbox import Outbox


@dataclass(frozen=True)
class Recorder:
    outbox: Outbox
    policy: Policy
    fields: Fields  # Of every action.
    may_spool: bool  # Whether a write may run while its destination is down.
    id_key: bytes
    secrets: frozenset[str]

    def is_write(self, tool: str, class_: object) -> bool:
        """The higher of the two classes counts, and with neither it may be anything."""
        listed = self.policy.catalog.tools.get(tool)
        known = [each for each in (class_, listed and listed.class_) if each is not None]
        return not known or any(each != 0 for each in known)
