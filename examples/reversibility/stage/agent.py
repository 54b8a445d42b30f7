"""Places three holds, and commits the first."""

import holds

import amends

ledger = amends.Ledger(agent_id="front-desk")


def hold(tool: str, what: str, seconds: float) -> amends.RunningAction:
    with ledger.action(tool, {"what": what}, status="held") as action:
        holds.place(action.idempotency_key, what, seconds)
    return action


with ledger.call("says-yes"):
    table = hold("hold_table", "table 4", 600)
    holds.confirm(table.idempotency_key)
    table.set(status="committed")

with ledger.call("says-no"):
    hold("hold_table", "table 9", 600)

with ledger.call("hangs-up"):
    hold("hold_taxi", "taxi 2", 1)
