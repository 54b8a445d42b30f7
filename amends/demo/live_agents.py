"""Agents that run during the demo. They use the SDK, as a user's agents do."""

import os
from collections.abc import Callable
from pathlib import Path

from typing_extensions import TypedDict

import amends
from amends.demo import fleet, shop
from amends.demo.project_folder import settings_of

BAD_CALL, GOOD_CALL = "call-300", "call-301"
GUEST = "+12025550107"
WRONG_TEXT, RIGHT_TEXT = "See you on Friday.", "See you on Saturday."


class ToolCall(TypedDict):
    tool: str
    blocked: str | None  # Why the gate blocked it, if it did.
    said: str


class Proposed(TypedDict):
    action_id: str
    body: str


def try_to_book(folder: Path) -> list[ToolCall]:
    """Make one read and then one write under the bad prompt."""
    with _ledger(folder, fleet.BAD) as ledger, ledger.call(BAD_CALL):

        @ledger.tool
        def check_availability(slot: str) -> str:
            with shop.records(folder) as db:
                query = "SELECT count(*) FROM bookings WHERE slot = ? AND state = 'booked'"
                return f"{db.execute(query, [slot]).fetchone()[0]} tables are taken at {slot}."

        @ledger.tool
        def book_table(slot: str) -> object:
            with shop.records(folder) as db:
                return shop.book_table(db, "bk-300", slot)["result"]

        return [_call_tool(tool, "20:00") for tool in (check_availability, book_table)]


def propose_texts(folder: Path) -> list[Proposed]:
    """Propose two texts under the good prompt: the first with the wrong day, the second right."""
    with _ledger(folder, fleet.GOOD) as ledger, ledger.call(GOOD_CALL):
        return [
            Proposed(action_id=ledger.propose("send_text", {"to": GUEST, "body": body}), body=body)
            for body in (WRONG_TEXT, RIGHT_TEXT)
        ]


def _call_tool(tool: Callable[[str], object], slot: str) -> ToolCall:
    try:
        return ToolCall(tool=tool.__name__, blocked=None, said=str(tool(slot)))
    except amends.Blocked as blocked:
        return ToolCall(tool=tool.__name__, blocked=blocked.reason, said=str(blocked))


def _ledger(folder: Path, version: str) -> amends.Ledger:
    # Blank the environment's settings, which the SDK also reads, and which may name a real ledger.
    unset = {name: "" for name in os.environ if name.startswith("AMENDS_")}
    demo_settings = settings_of(folder)
    return amends.Ledger(
        agent_id="front-desk",
        prompt_version=version,
        tenant_id="harbour",
        settings=unset
        | {"AMENDS_CATALOG": str(demo_settings.catalog), "AMENDS_DATA": str(demo_settings.data)},
    )
