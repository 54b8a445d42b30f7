"""`amends check`: imports the catalog's compensators and reports problems, but calls none."""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator
from typing import NotRequired, get_args

from typing_extensions import TypedDict

from amends.app.queries.freshness import AsOf, try_catch_up
from amends.app.settings import Settings
from amends.app.wiring import CATALOG_NEEDED, Ledger
from amends.compensators.providers import built_in
from amends.compensators.registry import CompensatorRegistry, import_function
from amends.domain.catalog.findings import Finding, Level, find_gaps, finding
from amends.domain.catalog.model import BUILT_IN, Catalog, is_url
from amends.domain.catalog.shared_catalog import can_be_called
from amends.domain.errors import Misuse, scrub_secrets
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
        return failed_check(Misuse(CATALOG_NEEDED))
    as_of, catalog, settings = await try_catch_up(ledger), ledger.catalog, ledger.settings
    usage = await tools.usage(ledger.database)
    settings.add_catalog_folder_to_sys_path()
    findings = [*_check_signing(settings), *_check_functions(catalog), *_check_providers(catalog)]
    findings += find_gaps(catalog, usage)
    findings += [usage_check.advice() for usage_check in await usage_checks.find(ledger.database)]
    for item in findings:  # An ImportError's text comes from user code, and may contain a secret.
        item["detail"] = scrub_secrets(item["detail"], settings.secrets)
    return _answer(findings, len({*usage, *catalog.tools}), as_of)


def failed_check(error: Misuse) -> Checked:
    """Return the answer for settings or a catalog that cannot be read at all."""
    return _answer([_cannot_start(error)], 0, None)


def _answer(findings: Iterable[Finding], tools: int, as_of: AsOf | None) -> Checked:
    ranked = sorted(findings, key=lambda item: get_args(Level).index(item["level"]))
    problems = [item for item in ranked if item["level"] != "note"]
    notes = ranked[len(problems) :]
    answer = Checked(ok=not problems, problems=problems, notes=notes, tools=tools, as_of=as_of)
    if errors := [item["detail"] for item in problems if item["level"] == "error"]:
        answer["error"] = "; ".join(errors)
    return answer


def _cannot_start(error: Misuse) -> Finding:
    return finding("error", None, "cannot_start", str(error), "Correct it, and check again.")


def _check_signing(settings: Settings) -> Iterator[Finding]:
    try:
        CompensatorRegistry(Catalog(), settings.webhook_secret, (), {})
    except Misuse as error:
        yield _cannot_start(error)


def _check_functions(catalog: Catalog) -> Iterator[Finding]:
    for name, tool in catalog.tools.items():
        for key, address in tool.addresses.items():
            if address in BUILT_IN or is_url(address):
                continue
            try:
                function = import_function(address)
            except ImportError as error:
                remedy = "Correct the name, or put its module beside the catalog or on PYTHONPATH."
                detail = f"tools.{name}.{key}: {error}"
                yield finding("error", name, "does_not_import", detail, remedy)
                continue
            if cause := _signature_problem(function):
                detail = f"{address} cannot be called with one argument: {cause}"
                remedy = f"Have it take {'the action' if key == 'inspect' else 'an amends.Undo'}."
                yield finding("problem", name, "wrong_signature", detail, remedy)


def _signature_problem(function: Callable[..., object]) -> str | None:
    try:
        # A decorator may supply other arguments itself, so check the wrapper's signature.
        inspect.signature(function, follow_wrapped=False).bind(None)
    except TypeError as error:
        return str(error)
    except ValueError:  # Some built-in functions have no signature.
        pass
    return None


def _check_providers(catalog: Catalog) -> Iterator[Finding]:
    for name, tool in catalog.tools.items():
        if tool.undo in BUILT_IN:
            for problem in built_in.load(tool.undo, catalog, os.environ).problems():
                remedy = "Set that up wherever undos run."
                yield finding("problem", name, "not_set_up", problem, remedy)
