"""What a ledger, its calls and their actions share."""

from dataclasses import dataclass

from amends.ledger.decisions import Origin
from amends.ledger.gate import is_write, needs_approval
from amends.ledger.rulings import Policy
from amends.sdk.fields import Fields
from amends.sdk.hearing import Hearing, Word
from amends.sdk.outbox import Outbox


@dataclass(frozen=True)
class Recorder:
    outbox: Outbox
    hearing: Hearing
    policy: Policy
    fields: Fields  # Of every action.
    may_spool: bool  # Whether a write may run while its destination is down.
    id_key: bytes
    secrets: frozenset[str]

    def is_write(self, tool: str, class_: object) -> bool:
        return is_write(self.policy.catalog, tool, class_)

    def word_for(self, fields: Fields) -> Word:
        """What the gate says to a write with these fields. An id may be a number."""
        agent, version = fields.get("agent_id"), fields.get("prompt_version")
        class_ = fields.get("class")
        word = self.hearing.word(
            Origin(
                None if agent is None else str(agent),
                fields["tool"],
                None if version is None else str(version),
                str(fields["tenant_id"]),
            ),
            class_ is None,
        )
        if class_ is None or word.must_ask:
            return word
        # Its own class may be graver than the catalog's, and was checked when it was given.
        graver = int(text) if (text := str(class_)).isdecimal() else None
        return Word(word.frozen, bool(needs_approval(self.policy.catalog, fields["tool"], graver)))
