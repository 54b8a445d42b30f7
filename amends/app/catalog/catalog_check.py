"""Finds what would keep an undo from working. It imports compensators, and calls none."""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator
from typing import NotRequired, get_args

from typing_extensions import TypedDict

from amends.app.queries.freshness import AsOf, freshen
from amends.app.settings import Settings
from amends.app.wiring import CATALOG_NEEDED, Ledger
from amends.compensators.providers import ready_made
from amends.compensators.registry import CompensatorRegistry, import_function
from amends.domain.catalog.findings import Finding, Level, finding, gaps
from amends.domain.catalog.model import READY_MADE, Catalog, is_url
from amends.domain.catalog.shared_catalog import can_be_called
from amends.domain.errors import Misuse, scrubbed
from amends.projections.queries import tools, usage_checks


class Checked(TypedDict):
    ok: bool
    problems: list[Finding]
    notes: list[Finding]
    tools: int
    error: NotRequired[str]  # Why `undo` would stop.
    as_of: AsOf | None


async def check(ledger: Ledger) -> Checked:
    """Find what would keep an undo from working. It calls no compensator."""
    if not can_be_called(ledger.catalog):
        return stopped_by(Misuse(CATALOG_NEEDED))
    as_of, catalog, settings = await freshen(ledger), ledger.catalog, ledger.settings
    seen = await tools.usage(ledger.database)
    settings.find_modules_beside_catalog()
    found = [*_signing(settings), *_functions(catalog), *_providers(catalog), *gaps(catalog, seen)]
    found += [habit.advice() for habit in await usage_checks.find(ledger.database)]
    for each in found:  # An import's error is the user's own text.
        each["detail"] = scrubbed(each["detail"], settings.secrets)
    return _answer(found, len({*seen, *catalog.tools}), as_of)


def stopped_by(mistake: Misuse) -> Checked:
    """The answer when the settings or the catalog cannot even be read."""
    return _answer([_cannot_start(mistake)], 0, None)


def _answer(found: Iterable[Finding], tools: int, as_of: AsOf | None) -> Checked:
    ranked = sorted(found, key=lambda each: get_args(Level).index(each["level"]))
    problems = [each for each in ranked if each["level"] != "note"]
    notes = ranked[len(problems) :]
    answer = Checked(ok=not problems, problems=problems, notes=notes, tools=tools, as_of=as_of)
    if errors := [each["detail"] for each in problems if each["level"] == "error"]:
        answer["error"] = "; ".join(errors)
    return answer


def _cannot_start(mistake: Misuse) -> Finding:
    return finding("error", None, "cannot_start", str(mistake), "Correct it, and check again.")


def _signing(settings: Settings) -> Iterator[Finding]:
    try:
        CompensatorRegistry(Catalog(), settings.webhook_secret, (), {})
    except Misuse as mistake:
        yield _cannot_start(mistake)


def _functions(catalog: Catalog) -> Iterator[Finding]:
    for name, tool in catalog.tools.items():
        for key, address in tool.addresses.items():
            if address in READY_MADE or is_url(address):
                continue
            try:
                function = import_function(address)
            except ImportError as error:
                remedy = "Correct the name, or put its module beside the catalog or on PYTHONPATH."
                detail = f"tools.{name}.{key}: {error}"
                yield finding("error", name, "does_not_import", detail, remedy)
                continue
            if why := _refuses_one_argument(function):
                detail = f"{address} cannot be called with one argument: {why}"
                remedy = f"Have it take {'the action' if key == 'inspect' else 'an amends.Undo'}."
                yield finding("problem", name, "wrong_signature", detail, remedy)


def _refuses_one_argument(function: Callable[..., object]) -> str | None:
    try:
        # A decorator may supply other arguments itself, so it is the wrapper that counts.
        inspect.signature(function, follow_wrapped=False).bind(None)
    except TypeError as error:
        return str(error)
    except ValueError:  # Some built-in functions do not say what they take.
        pass
    return None


def _providers(catalog: Catalog) -> Iterator[Finding]:
    for name, tool in catalog.tools.items():
        if tool.undo in READY_MADE:
            for problem in ready_made.load(tool.undo, catalog, os.environ).problems():
                remedy = "Set that up wherever undos run."
                yield finding("problem", name, "not_set_up", problem, remedy)
