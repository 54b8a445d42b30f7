"""Records a catalog's rules in the controls topic, for processes that do not have the file."""

from datetime import UTC, datetime

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.catalog.shared_catalog import is_from_file, shared_text
from amends.domain.errors import Misuse
from amends.domain.gate.controls import CatalogRecorded
from amends.streams.gate.controls_log import ControlsLog


async def record_catalog(
    controls_log: ControlsLog, catalog: Catalog, may_replace: bool = True
) -> None:
    """Record a catalog that was read from a file, unless the ledger has these rules already.

    Call this on opening the ledger and when the file changes, but never because the record has
    changed: two processes with different files would overwrite each other for ever.
    """
    if not is_from_file(catalog):
        return
    controls, text = await controls_log.current(), shared_text(catalog)
    recorded = controls.catalog if controls.is_catalog_in_log else None
    if recorded == text or not (recorded is None or may_replace):
        return
    entry = CatalogRecorded(text=text, at=datetime.now(UTC))
    if len(entry.model_dump_json()) > bounds.EVENT_BYTES:
        raise Misuse(f"The catalog's rules are larger than {bounds.EVENT_BYTES // bounds.MB} MB.")
    await controls_log.append(entry)
    await controls_log.current()
