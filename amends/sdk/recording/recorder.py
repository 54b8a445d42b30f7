"""The state that a `Ledger` shares with its calls and actions."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Literal

from amends.app.settings import Settings
from amends.domain.catalog.model import Catalog
from amends.domain.catalog.shared_catalog import is_from_file
from amends.domain.errors import Misuse
from amends.domain.gate.write_checks import is_high_risk, is_write, needs_approval
from amends.domain.privacy.redaction import redacted_args
from amends.domain.undo.decisions import Origin
from amends.sdk.delivery.destinations import Destination
from amends.sdk.delivery.outbox import Outbox
from amends.sdk.delivery.spool import Spool, name_hash
from amends.sdk.gate.controls_cache import ControlsCache, GateCheck
from amends.sdk.gate.saved_summaries import SummaryFile
from amends.sdk.recording.fields import Fields

OnUnavailable = Literal["spool", "block"] | None


class Recorder:
    def __init__(self, settings: Settings, fields: Fields, on_unavailable: OnUnavailable) -> None:
        self.settings, self.on_unavailable = settings, on_unavailable
        self.fields = fields  # Every action gets these.
        self.local_catalog = settings.load_catalog()  # Empty if the agent has no catalog file.
        connect, address = _connector(settings, self.local_catalog), _address(settings)
        spool = Spool(settings.spool or settings.data / "spool", address)
        summary_file = SummaryFile(spool.folder / f"{name_hash(' '.join(address))}.notice")
        self.controls_cache = ControlsCache(connect, self.local_catalog, summary_file)
        self.outbox = Outbox(connect, spool, self.controls_cache)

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


def _address(settings: Settings) -> tuple[str, ...]:
    """Identify the destination. The token counts too, because it outlasts a change of URL."""
    if settings.url:
        return settings.url.rstrip("/"), *filter(None, [settings.token])
    if settings.kafka:
        return (f"{settings.kafka}/{settings.prefix}",)
    return (str(settings.log_path),)


def _connector(settings: Settings, catalog: Catalog) -> Callable[[], Destination]:
    """Return a function that connects. Only the client library that it needs is imported."""
    if settings.url:
        from amends.sdk.delivery.server_destination import ServerDestination

        return partial(ServerDestination, settings.url, settings.token)
    if settings.kafka and not (find_spec("aiokafka") and find_spec("cryptography")):
        raise Misuse(
            "AMENDS_KAFKA is set, but a package for Kafka is missing. Install amends-sdk with its "
            "extra, amends-sdk[kafka], or set AMENDS_URL to send events to a server."
        )
    from amends.sdk.delivery.log_destination import LogDestination

    return partial(LogDestination, settings, catalog)
