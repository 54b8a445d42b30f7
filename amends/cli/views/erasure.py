"""Prints the results of `erase` and `erasures`."""

from amends.app.erasure.erasures import ErasureAnswer, Receipts
from amends.app.erasure.findings import OpenAction
from amends.cli.views.cells import say, state_cell, table
from amends.cli.views.next_steps import suggest
from amends.text.phrases import count

_LISTED = 20


def print_erasure(answer: ErasureAnswer, subject: str) -> None:
    what = count(answer["actions"], "action")
    what += f" and {count(answer['rejects'], 'reject')}" if answer["rejects"] else ""
    if receipt := answer["receipt"]:
        say(f"Erased {what}. Their subject is now {answer['subject']}.", style="green")
        say(f"Checked: {', '.join(receipt['checked'])}.", "", "Not reached:")
        for place in receipt["unreached"]:
            expiry = f". They expire by {place['expires']}" if place["expires"] else ""
            say(f"- {place['what']}{expiry}.")
        suggest(None, "erasures", "--json", label="Next, to keep with your backups")
        return
    if not (answer["actions"] or answer["rejects"]):
        say("No action that is not erased has this subject. It has to match exactly.")
        suggest(None, "find", subject)
        return
    say(f"This would erase {what} in the tenant {answer['tenant_id']}. Nothing was changed.")
    _print_actions("Still open, and could no longer be undone", answer["no_longer_undoable"])
    if ids := answer["mentioned_in"]:
        say("", f"It would leave {count(len(ids), 'action')} that may be about them:", style="bold")
        say(", ".join(ids[:_LISTED]) + ", …" * (len(ids) > _LISTED))
    _print_actions("Under way, which has to end first", answer["under_way"])
    if answer["under_way"]:
        suggest(None, "actions", "--subject", subject, "--tenant", answer["tenant_id"])
    else:
        confirm = ("--tenant", answer["tenant_id"], "--expect", str(answer["actions"]))
        suggest(None, "erase", "--subject", subject, *confirm)


def print_receipts(answer: Receipts) -> None:
    if answer["repeated"]:
        say(f"Repeated {count(answer['repeated'], 'erasure')}.", style="green")
    rows = [
        [*(each["person"][n] for n in ("at", "tenant_id", "subject")), each["by"], each["actions"]]
        for each in answer["erasures"]
    ]
    say(table(["at", "tenant", "subject", "by", "actions"], rows) if rows else "Nobody was erased.")
    if not answer["unfinished"]:
        suggest(None, "status")
        return
    person = answer["unfinished"][0]
    say(f"{count(len(answer['unfinished']), 'erasure')} did not finish.", style="red")
    suggest(None, "erase", "--subject", person["subject"], "--tenant", person["tenant_id"])


def _print_actions(title: str, actions: list[OpenAction]) -> None:
    if not actions:
        return
    rows = [
        [a["action_id"], a["tool"], a["amount"], a["currency"], state_cell(a["undo_state"])]
        for a in actions[:_LISTED]
    ]
    say("", f"{title}: {len(actions):,}", style="bold")
    say(table(["action", "tool", "amount", "currency", "undo"], rows))
