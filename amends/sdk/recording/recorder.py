"""What a ledger, its calls and their actions share."""

from dataclasses import dataclass
from typing import Literal

from amends.app.settings import Settings
from amends.domain.catalog.model import Catalog
from amends.domain.catalog.shared_catalog import is_own
from amends.domain.gate.write_checks import is_grave, is_write, needs_approval
from amends.domain.privacy.redaction import redacted_args
from amends.domain.undo.decisions import Origin
from amends.domain.undo.rulings import Policy
from amends.sdk.delivery.outbox import Outbox
from amends.sdk.gate.controls_cache import ControlsCache, Word
from amends.sdk.recording.fields import Fields

OnUnavailable = Literal["spool", "block"] | None


@dataclass(frozen=True)
class Recorder:
    outbox: Outbox
    controls_cache: ControlsCache
    settings: Settings
    own_catalog: Catalog
    fields: Fields  # Of every action.
    on_unavailable: OnUnavailable

    @property
    def policy(self) -> Policy:
        """With the agent's own catalog, or else with the one that its ledger has told it of."""
        return Policy(self.controls_cache.catalog, self.settings.patience)

    def is_write(self, tool: str, class_: object) -> bool:
        """Not by the ledger's catalog: an agent that only reads never hears that it has changed."""
        return is_write(self.own_catalog, tool, class_)

    def is_grave(self, fields: Fields) -> bool:
        return is_grave(self.controls_cache.catalog, fields["tool"], _stated_class(fields))

    def args_for_id(self, tool: str, args: bytes) -> bytes:
        """Without a secret in the hash, a short redacted value could be guessed from the id."""
        if self.settings.id_secret:
            return args
        if not (is_own(self.own_catalog) or self.controls_cache.has_tried) and (
            news := self.controls_cache.news()
        ):
            news.wait()
        return redacted_args(args, self.controls_cache.catalog.tool(tool))

    def word_for(self, fields: Fields) -> Word:
        """What the gate says to a write with these fields. An id may be a number."""
        agent, version = fields.get("agent_id"), fields.get("prompt_version")
        class_ = fields.get("class")
        word = self.controls_cache.word(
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
        # Its own class may be graver than the catalog's.
        why = needs_approval(self.controls_cache.catalog, fields["tool"], _stated_class(fields))
        return Word(word.frozen, bool(why))


def _stated_class(fields: Fields) -> int | None:
    """It was checked when it was given, and may be a digit as text or a letter of reversibility."""
    return int(text) if (text := str(fields.get("class"))).isdecimal() else None
