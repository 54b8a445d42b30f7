"""The part of a catalog that a ledger records, for processes that do not have the file.

It has the rules: classes, approvals, redaction and templates. It says that a tool has a
compensator, but not its address, since a URL may contain a secret and a function is code to run.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from pydantic import ValidationError

from amends.domain.catalog.model import BUILT_IN, Catalog
from amends.domain.errors import Misuse, explain_validation
from amends.domain.values.digests import digest_of

# Replaces every address. It has the form of a function's address, but is never imported.
WITHHELD = "amends:withheld"
_ADDRESS_KEYS = ("undo", "inspect", "run")
_ACCOUNT_TABLES = tuple(BUILT_IN)


class SharedCatalog(Catalog):
    """A catalog that came from the ledger. Its rules apply, but nothing in it can be called."""


def is_from_file(catalog: Catalog) -> bool:
    """Return whether the catalog came from a file, so that this process may call what it names.

    A file with no entries does not count, because it may be half written or contain only drafts.
    """
    return bool(catalog.entries) and not isinstance(catalog, SharedCatalog)


def can_be_called(catalog: Catalog) -> bool:
    """Return False if the catalog has an address that was withheld from this process."""
    is_shared = isinstance(catalog, SharedCatalog)
    return not (is_shared and any(tool.addresses for tool in catalog.tools.values()))


def shared_text(catalog: Catalog) -> str:
    """Return the text to record. Two catalogs with the same rules give the same text."""
    return json.dumps(_rules_of(catalog.entries), sort_keys=True, separators=(",", ":"))


@lru_cache(maxsize=4)
def read_shared(text: str) -> Catalog:
    """Raise Misuse unless the whole text can be read, since a rule must never be skipped."""
    try:
        # Withhold addresses again, so that someone who can write to the log cannot choose code.
        entries = _rules_of(json.loads(text))
        catalog = SharedCatalog.model_validate(entries)
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        problem = (
            explain_validation(error) if isinstance(error, ValidationError) else "it is malformed"
        )
        raise Misuse(
            f"The catalog that the ledger has recorded cannot be read ({problem}). "
            "Upgrade amends, or set AMENDS_CATALOG to the catalog's file."
        ) from None
    catalog._entries, catalog._digest = entries, digest_of([entries])
    return catalog


def catalog_in_force(own: Catalog, recorded: str | None) -> Catalog:
    """Return the process's own catalog if it has one, or else the ledger's recorded catalog."""
    return own if is_from_file(own) or recorded is None else read_shared(recorded)


def _rules_of(entries: Mapping[str, Any]) -> dict[str, Any]:
    rules = {name: table for name, table in entries.items() if name not in _ACCOUNT_TABLES}
    tools = entries.get("tools", {})
    return rules | {"tools": {name: _without_addresses(tool) for name, tool in tools.items()}}


def _without_addresses(tool: Mapping[str, Any]) -> dict[str, Any]:
    """Keep the name of a built-in compensator, since the rules for its tool depend on it."""
    return {
        key: WITHHELD if key in _ADDRESS_KEYS and value not in BUILT_IN else value
        for key, value in tool.items()
    }
