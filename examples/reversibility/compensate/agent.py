"""Charges a guest who owed nothing, and sends a receipt."""

import guest

import amends

ledger = amends.Ledger(agent_id="billing")


@ledger.tool
def charge_card(dollars: int) -> None:
    guest.add(amends.current().idempotency_key, "card", f"charge {dollars} USD")


@ledger.tool
def send_receipt(dollars: int) -> None:
    guest.add(amends.current().idempotency_key, "inbox", f"You paid {dollars} USD.")


print("A charge", ledger.promise("charge_card"))
print("A receipt", ledger.promise("send_receipt"))

with ledger.call("call-1"):
    charge_card(250)
    send_receipt(250)
