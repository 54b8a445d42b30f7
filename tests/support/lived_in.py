"""Fills a small ledger with actions in every undo state, and collects the answers of its queries.

Tests compare those answers before and after a rebuild, a restore or an upgrade. `make
release-ledger` saves the ledger and its answers in tests/releases, for the current version.
"""

import asyncio
import json
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

from amends.app.admin import backups, tokens
from amends.app.gate import freezes, limits, proposals
from amends.app.incidents import lifecycle
from amends.app.queries import many_actions, one_action
from amends.app.review import review_queue
from amends.app.settings import Settings
from amends.app.wiring import open_ledger
from amends.domain.actions.selection import EVERYTHING
from amends.domain.events.parser import normalise
from amends.domain.gate.controls import WriteFilter
from amends.domain.gate.write_checks import GateRequest
from amends.domain.offsets import Topic
from amends.domain.values import exact_json
from support.drivers import Driver
from support.provider import LOSE_REPLY, Provider
from support.samples import CATALOG, event, proposed, reported, request, update

RELEASES = Path(__file__).parent.parent / "releases"
MORE_TOOLS = """
[tools.wire]
class = 3
undo = "{url}/undo"
idempotent = false

[tools.hold]
class = 2
undo = "{url}/undo"
window = "1h"

[tools.letter]
class = 4
run = "{url}/run"
delay = "3650d"
"""
STATES = {
    "untouched": "none",
    "undated": "none",
    "booked": "none",
    "later": "none",
    "refunded": "reversed",
    "asked": "reversed",
    "released": "cancelled",
    "corrected": "compensated",
    "noted": "recorded",
    "kept": "kept",
    "text": "review: needs_approval",
    "too_late": "refused: expired",
    "child": "orphaned",
    "declined": "failed: declined",
    "bounced": "failed: did_not_hold",
    "in_doubt": "unknown: in_doubt",
    "accepted": "running",
    "paused": "requested",
}
_BY_THE_CLOCK = {"as_of", "seconds_left", "overdue"}


def catalog(url):
    return (CATALOG + MORE_TOOLS).replace("{url}", url)


async def fill(driver, provider):
    """Send the events and give the commands that lead to `STATES`."""
    ledger = driver.ledger
    provider.script |= {"declined": [402, 402], "in_doubt": [LOSE_REPLY], "accepted": [202]}
    other = {"prompt_version": "v1"}
    await driver.send(
        event("untouched", second=-7200, **other, args={"fee": 0.1, "name": "Zoë 🙂"}),
        update("untouched", ts="2026-03-02T13:00:00Z", target="guest"),
        event("undated", ts=None, **other),
        event("refunded", "pay", amount="84.10", currency="USD", args={"card": "4242"}),
        event("released", status="held"),
        event("too_late", "hold"),
        event("in_doubt", "wire"),
        event("child", caused_by="refunded", **other),
        *(event(name, "sms") for name in ("text", "corrected", "noted", "kept")),
        *(event(name) for name in ("declined", "bounced", "accepted")),
        *(event(name, **other) for name in ("asked", "paused")),
        proposed("later", "letter", **other),
        b"\xff is no event",
    )
    await driver.send(request("asked"), topic=Topic.UNDOS)
    await driver.undo(name="march", max_failures=99)
    await driver.judge("approve", "corrected")
    await driver.judge("done", "noted", outcome="recorded")
    await driver.judge("keep", "kept")
    # With no ref and no time, only its offset distinguishes this report from a new one.
    await driver.send(reported("bounced", "failed"))

    gate = ledger.gate
    await tokens.create(gate, "desk", "agent", by="ana")
    await freezes.freeze(gate, [WriteFilter(tool="sms")], by="ana")
    await limits.set_limit(gate, limits.LimitRequest("few", "ana", WriteFilter(), count=3))
    await gate.ask(
        [GateRequest.of(normalise(event("booked", status="started", **other), ledger.catalog))]
    )
    await driver.settle(update("booked", status="committed"))
    await driver.work()
    await freezes.freeze_undos(ledger, by="ana")
    await driver.settle(request("paused"))


async def answers(ledger):
    """Return the queries' answers as JSON values, without the fields that depend on the clock."""
    found = {
        "actions": await many_actions.list_actions(ledger, EVERYTHING),
        "radius": await many_actions.blast_radius(ledger, EVERYTHING, ("class", "tool", "hour")),
        "orphans": await many_actions.list_orphans(ledger, EVERYTHING),
        "rejects": await many_actions.list_rejects(ledger),
        "queue": await review_queue.list_reviews(ledger, EVERYTHING),
        "incident": await lifecycle.show(ledger, "march"),
        "proposals": await proposals.list_proposals(ledger, EVERYTHING),
        "freezes": await freezes.list_freezes(ledger),
        "limits": await limits.list_limits(ledger),
        "tokens": await tokens.list_tokens(ledger.gate),
        "shown": [await one_action.show(ledger, name) for name in STATES],
    }

    def steady(pairs):
        return {name: value for name, value in pairs if name not in _BY_THE_CLOCK}

    return json.loads(exact_json.dumps(found), object_pairs_hook=steady)


async def answers_after_a_restore(ledger, before):
    """Return the answers, with the freezes that a restore adds put back as they were `before`."""
    await freezes.freeze(ledger.gate, [WriteFilter()], executor=True, frozen=False)
    await freezes.freeze_undos(ledger, by="ana")
    found = await answers(ledger)
    found["freezes"]["freezes"][-1]["since"] = before["freezes"]["freezes"][-1]["since"]
    return found


def quietly(done, total):
    """Ignore progress. Pass this where a use case takes a progress callback."""


async def _write_release(folder):
    def anonymous(member):
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    provider = Provider()
    with tempfile.TemporaryDirectory() as scratch:
        settings = Settings(data=Path(scratch, "data"), catalog=Path(scratch, "amends.toml"))
        settings.catalog.write_text(catalog(provider.url))
        async with open_ledger(settings) as ledger:
            await fill(Driver(ledger), provider)
            (folder / "answers.json").write_text(json.dumps(await answers(ledger)) + "\n")
            await backups.export(ledger.log, folder / "export.jsonl.gz", quietly)
        with tarfile.open(folder / "data.tar.xz", "w:xz") as archive:
            archive.add(settings.data, "data", filter=anonymous)
    (folder / "amends.toml").write_text(catalog("{url}"))
    provider.close()


if __name__ == "__main__":
    (release := RELEASES / version("amends")).mkdir()
    asyncio.run(_write_release(release))
