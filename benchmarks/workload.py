"""The events and the catalog that every benchmark uses."""

import json
import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

CATALOG = """
[tools.look_up]
class = 0

[tools.book]
class = 2
ref = "{result.id}"
target = "booking/{result.id}"

[tools.charge]
class = 3
ref = "{result.id}"
amount = "{args.cents}"
amount_unit = "minor"
currency = "{args.currency}"

[tools.text]
class = 4
"""

CATALOG_WITH_UNDOS = CATALOG.replace("\nref =", '\nundo = "provider:undo"\nref =')

# The number of actions and the sum of their cents show that a table has each event once.
TALLY = "SELECT uniqExact(action_id), sum(JSONExtractInt(args, 'cents')) FROM reports"

# Each call has five actions: two reads, a booking, a charge and a text.
TOOLS = ("look_up", "look_up", "book", "charge", "text")
START = datetime(2026, 10, 1, tzinfo=UTC)


def events(count: int) -> Iterator[bytes]:
    """Yield actions of about 500 bytes each, with random ids."""
    draw = random.Random(1).getrandbits
    call = ""
    for n in range(count):
        call = f"{draw(128):032x}" if n % len(TOOLS) == 0 else call
        event = {
            "action_id": f"{draw(128):032x}",
            "call_id": call,
            "tenant_id": f"store-{n // len(TOOLS) % 200}",
            "ts": (START + timedelta(milliseconds=50 * n)).isoformat(),
            "agent_id": "front-desk",
            "model": "model-large-2",
            "prompt_version": f"p-{n // 100_000}",
            "tool": TOOLS[n % len(TOOLS)],
            "status": "committed",
            "args": {
                "customer": f"customer-{draw(20)}@example.com",
                "cents": draw(14),
                "currency": "usd",
                "note": "A table for four at seven, by the window if possible",
            },
            "result": {"id": f"ref_{draw(64):016x}", "ok": True, "fee": 0.31},
        }
        yield json.dumps(event).encode()
