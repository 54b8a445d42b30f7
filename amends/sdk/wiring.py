"""Builds the parts behind an `amends.Ledger` from its settings."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

from amends.app.settings import Settings
from amends.domain.catalog.model import Catalog
from amends.domain.errors import Misuse
from amends.sdk.delivery.destinations import Destination
from amends.sdk.delivery.outbox import Outbox
from amends.sdk.delivery.spool import Spool, name_hash
from amends.sdk.gate.controls_cache import ControlsCache
from amends.sdk.gate.saved_summaries import SummaryFile
from amends.sdk.recording.fields import Fields
from amends.sdk.recording.recorder import OnUnavailable, Recorder


def build_recorder(settings: Settings, fields: Fields, on_unavailable: OnUnavailable) -> Recorder:
    catalog = settings.load_catalog()
    connect, address = _connector(settings, catalog), _address(settings)
    spool = Spool(settings.spool or settings.data / "spool", address)
    summary_file = SummaryFile(spool.folder / f"{name_hash(' '.join(address))}.notice")
    controls_cache = ControlsCache(connect, catalog, summary_file)
    outbox = Outbox(connect, spool, controls_cache)
    return Recorder(outbox, controls_cache, settings, catalog, fields, on_unavailable)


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
    if settings.kafka and not find_spec("aiokafka"):
        raise Misuse(
            "AMENDS_KAFKA is set, but no Kafka client is installed. Install amends-sdk with its "
            "extra, amends-sdk[kafka], or set AMENDS_URL to send events to a server."
        )
    from amends.sdk.delivery.log_destination import LogDestination

    return partial(LogDestination, settings, catalog)
