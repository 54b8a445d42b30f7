"""The first half of a drill: load a bad deploy, freeze, count and plan. No provider is called."""

import os
import re
import secrets
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from typing_extensions import TypedDict

from amends.app.drill.deploys import BAD_VERSION, DRILL, Deploy
from amends.app.gate import freezes
from amends.app.ingest.file_import import import_files
from amends.app.queries import many_actions
from amends.app.settings import Settings
from amends.app.undo import confirmation
from amends.app.undo.bulk_undo import make_plan
from amends.app.undo.scratch import open_scratch
from amends.app.wiring import Ledger
from amends.domain.actions.selection import Selection
from amends.domain.catalog.model import Catalog, is_url
from amends.domain.errors import AmendsError, Misuse
from amends.domain.undo.plans import PlannedSlice, effect_key
from amends.domain.values import exact_json

# Every other setting is dropped, so that a drill can never reach a real ledger.
_KEPT_SETTINGS = ("CATALOG", "WEBHOOK_SECRET", "PATIENCE", "LOG_LEVEL", "LOG_FORMAT")
_TIMEOUT = timedelta(seconds=30)
_LIVE_KEY = re.compile(r"\b[sr]k_live_")
_BAD_PER_GOOD = 3


@dataclass(frozen=True)
class DrillRequest:
    file: str | None  # A file of real staging actions. Without one, the actions are made up.
    seed: int | None
    actions: int
    tools: Sequence[str] = ()


class PlannedCalls(TypedDict):
    tool: str
    undo: str
    inspect: str | None
    undos: int


class Timing(TypedDict):
    step: str
    seconds: float


class DrillPlan(TypedDict):
    seed: int
    file: str | None
    catalog: str
    versions: list[str]  # The prompt versions that count as the bad deploy.
    actions: int  # How many open actions the bad deploy has.
    good_actions: int
    amounts: dict[str, str]
    calls: list[PlannedCalls]
    steps: list[Timing]
    executed: bool


@dataclass(frozen=True)
class StagedDrill:
    plan: DrillPlan
    catalog: Catalog  # It has only the compensators that the plan's `calls` showed to the user.
    selection: Selection


@contextmanager
def throwaway_settings(environment: Mapping[str, str]) -> Iterator[Settings]:
    """Yield settings with the user's catalog and an embedded ledger that is deleted afterwards."""
    kept = {
        name: value
        for name, value in environment.items()
        if not name.startswith("AMENDS_") or name.removeprefix("AMENDS_") in _KEPT_SETTINGS
    }
    settings = Settings.from_environment(kept)
    with TemporaryDirectory(prefix=f"{DRILL}-") as folder:
        overrides = {"data": Path(folder), "patience": min(settings.patience, _TIMEOUT)}
        yield settings.model_copy(update=overrides)


def refuse_live_keys() -> None:
    """Look for a live Stripe key in every variable, because user code may read any of them."""
    if live := sorted(name for name, value in os.environ.items() if _LIVE_KEY.search(value)):
        raise Misuse(
            f"There is a live Stripe key in {', '.join(live)}, and a drill really calls "
            "compensators. Nothing was called. Unset it, or use a test key."
        )


@contextmanager
def timed(step: str, timings: list[Timing]) -> Iterator[None]:
    began = time.monotonic()
    yield
    timings.append(Timing(step=step, seconds=round(time.monotonic() - began, 3)))


async def stage(ledger: Ledger, request: DrillRequest) -> StagedDrill:
    """Load and plan a drill. `ledger` must be opened with `throwaway_settings`."""
    refuse_live_keys()
    writes, steps = _write_tools(ledger.catalog, request.tools), list[Timing]()
    seed = secrets.randbelow(1_000_000) if request.seed is None else request.seed
    with timed("load", steps):
        selection, good = await _load(ledger, request, writes, seed)
    with timed("freeze", steps):
        await freezes.freeze_undos(ledger, True, DRILL, None)
    with timed("count", steps):
        radius = await many_actions.blast_radius(ledger, selection, ["tool"])
    if not radius["open"]:
        raise AmendsError(f"{request.file} has no open action to drill with.")
    versions, effects = set[str](), Counter[str]()
    with timed("plan", steps), open_scratch() as scratch:
        counted = scratch.new_map()

        def count_effects(planned: PlannedSlice) -> None:
            for member in planned.open:
                action = planned.related.actions[member.key]
                ruling = planned.rulings.get(member.key)
                versions.add(action.prompt_version or BAD_VERSION)
                effect = effect_key(action, planned.related)
                if ruling and ruling.calls_provider and effect not in counted:
                    counted[effect] = True
                    effects[action.tool] += 1

        undo_request = confirmation.new_request(DRILL, None)
        plan, *_ = await make_plan(ledger, scratch, (), selection, undo_request, count_effects)
        amounts = plan.amounts.formatted()

    calls = _calls(effects, ledger.catalog)
    drill_plan = DrillPlan(
        seed=seed,
        file=request.file,
        catalog=str(ledger.settings.catalog_path),
        versions=sorted(versions),
        actions=plan.open,
        good_actions=good,
        amounts=amounts,
        calls=calls,
        steps=steps,
        executed=False,
    )
    catalog = _keep_compensators({call["tool"] for call in calls}, ledger.catalog)
    return StagedDrill(drill_plan, catalog, selection)


def _write_tools(catalog: Catalog, chosen: Sequence[str]) -> list[str]:
    writes = [name for name, tool in catalog.tools.items() if tool.class_]
    for name in chosen:
        if name not in writes:
            cause = "only reads" if name in catalog.tools else "is not in the catalog"
            raise Misuse(f"--tool: {name!r} {cause}.")
    if not writes:
        raise Misuse("The catalog has no tool that writes, so there is nothing to drill.")
    return [name for name in writes if not chosen or name in chosen]


async def _load(
    ledger: Ledger, request: DrillRequest, writes: Sequence[str], seed: int
) -> tuple[Selection, int]:
    """Return the selection of the bad deploy, and how many good actions are mixed in."""
    versions, bad = [BAD_VERSION], request.actions
    if request.file:
        # The file's actions keep their ids and keys, so a second drill cannot refund them again.
        await _import(ledger, request.file)
        radius = await many_actions.blast_radius(ledger, Selection(), ["prompt_version"])
        versions += [group["prompt_version"] for group in radius["groups"]]
        bad = radius["open"]
    good = max(bad // _BAD_PER_GOOD, 1)
    deploy = Deploy(ledger.catalog, seed, secrets.token_hex(8), datetime.now(UTC))
    events = deploy.actions(writes, 0 if request.file else bad, good)
    made_up = ledger.settings.data / "made-up.jsonl"
    made_up.write_bytes(b"".join(exact_json.dumps(event) + b"\n" for event in events))
    await _import(ledger, str(made_up))
    return Selection(prompt_version=tuple(versions), tool=tuple(request.tools)), good


async def _import(ledger: Ledger, name: str) -> None:
    imported = await import_files(ledger, [name], {"prompt_version": BAD_VERSION})
    for reject in imported["first_rejects"]:
        raise AmendsError(f"Cannot drill with {reject['place']}: {reject['reason']}.")


def _calls(effects: Mapping[str, int], catalog: Catalog) -> list[PlannedCalls]:
    return [
        PlannedCalls(
            tool=name,
            undo=_describe_address(tool.undo, catalog),
            inspect=tool.inspect and _describe_address(tool.inspect, catalog),
            undos=count,
        )
        for name, count in sorted(effects.items())
        if (tool := catalog.tool(name)).undo
    ]


def _describe_address(address: str, catalog: Catalog) -> str:
    if is_url(address):
        url = urlsplit(address)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
    provider = {"stripe": catalog.stripe.api_base, "twilio": catalog.twilio.api_base}.get(address)
    return f"{address} at {provider}" if provider else address


def _keep_compensators(names: Collection[str], catalog: Catalog) -> Catalog:
    """Remove the other tools' compensators, so that they are neither imported nor called.

    Also remove every correction, because the call that cancels a held message would receive it.
    """
    no_correction = {"correction": None}
    no_compensator = no_correction | {"undo": None, "inspect": None}
    tools = {
        name: tool.model_copy(update=no_correction if name in names else no_compensator)
        for name, tool in catalog.tools.items()
    }
    return catalog.model_copy(update={"tools": tools})
