"""Prices two dishes at a cent. The chef then corrects one of them, outside the ledger."""

import menu

import amends

ledger = amends.Ledger(agent_id="pricing")


@ledger.tool
def set_price(dish: str, cents: int) -> None:
    before = menu.read(dish)
    amends.current().set(prior_state={"cents": before["cents"]}, new_state={"cents": cents})
    menu.write(dish, before | {"cents": cents})


menu.write("pie", {"name": "Fish pie", "cents": 1800})
menu.write("soup", {"name": "Leek soup", "cents": 700})

set_price("pie", 1)
set_price("soup", 1)

menu.write("soup", {"name": "Leek soup", "cents": 750})  # The chef.
