"""The state that a `Ledger` shares with its calls and actions."""

from dataclasses import dataclass
from typing import Literal

from amends.app.settings import Settings
from amends.domain.catalog.model import Catalog
from amends.domain.catalog.shared_catalog import is_from_file
from amends.domain.gate.write_checks import is_high_risk, is_write, needs_approval
from amends.domain.privacy.redaction import redacted_args
from amends.domain.undo.decisions import Origin
from amends.sdk.delivery.outbox import Outbox
from amends.sdk.gate.controls_cache import ControlsCache, GateCheck
from amends.sdk.recording.fields import Fields

OnUnavailable = Literal["spool", "block"] | None


@dataclass(frozen=True)
class Recorder:
    outbox: Outbox
    controls_cache: ControlsCache
    settings: Settings
    local_catalog: Catalog  # Empty if the agent has no catalog file.
    fields: Fields  # Every action gets these.
    on_unavailable: OnUnavailable

    @property
    def catalog(self) -> Catalog:
        """The agent's own catalog, or else the last one that it fetched from the ledger."""
        return self.controls_cache.catalog

    def is_write(self, tool: str, class_: object) -> bool:
        """Use only the local catalog: an agent that only reads never refreshes the ledger's."""
        return is_write(self.local_catalog, tool, class_)

    def is_high_risk(self, fields: Fields) -> bool:
        return is_high_risk(self.catalog, fields["tool"], _stated_class(fields))

    def args_for_id(self, tool: str, args: bytes) -> bytes:
        """Redact the args unless the hash is keyed, or a short secret could be guessed from it."""
        if self.settings.id_secret:
            return args
        knows_redactions = is_from_file(self.local_catalog) or self.controls_cache.has_tried
        if not knows_redactions and (refresh := self.controls_cache.refresh_if_stale()):
            refresh.wait()
        return redacted_args(args, self.catalog.tool(tool))

    def check(self, fields: Fields) -> GateCheck:
        """Check a write against the cached controls. Ids may have been given as numbers."""
        agent, version = fields.get("agent_id"), fields.get("prompt_version")
        origin = Origin(
            None if agent is None else str(agent),
            fields["tool"],
            None if version is None else str(version),
            str(fields["tenant_id"]),
        )
        is_unclassified = fields.get("class") is None
        check = self.controls_cache.check(origin, is_unclassified)
        if is_unclassified or check.needs_hold:
            return check
        # The class that the agent states may be higher than the catalog's.
        why = needs_approval(self.catalog, fields["tool"], _stated_class(fields))
        return GateCheck(check.frozen, bool(why))


def _stated_class(fields: Fields) -> int | None:
    """The field is valid, but may be a digit as text, or a letter that stands for reversibility."""
    return int(text) if (text := str(fields.get("class"))).isdecimal() else None
