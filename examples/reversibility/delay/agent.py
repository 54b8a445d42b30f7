"""Proposes a text with the wrong hour, withdraws it, and proposes the right one."""

import amends

ledger = amends.Ledger(agent_id="front-desk")
print("A text,", ledger.promise("send_text"))

with ledger.call("call-1") as call:
    wrong = ledger.propose("send_text", {"to": "+12025550107", "body": "See you at 20:00."})
    call.undo([wrong], reason="the guest said seven")
    ledger.propose("send_text", {"to": "+12025550107", "body": "See you at 19:00."})
