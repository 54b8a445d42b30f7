"""Prints the results of `rebuild`, `audit`, `export` and `restore`."""

from amends.app.admin.backups import Exported, Restored
from amends.app.admin.rebuilds import Audit, Rebuilt
from amends.app.admin.restore_checklist import ActionToCheck
from amends.cli.views.cells import say, state_cell, table, timestamp
from amends.cli.views.next_steps import suggest
from amends.text.phrases import count


def print_rebuild(answer: Rebuilt) -> None:
    say(f"Rebuilt {answer['database']} from {count(answer['events'], 'event')}. It is now in use.")
    if answer["lost"]:
        say(f"It lacks events that the log lost from {', '.join(answer['lost'])}.", style="yellow")
    if not answer["frozen"]:
        suggest(None, "status")
        return
    say(
        "Undos and proposals that look pending may have been carried out, so both are frozen. "
        "Check each in the old database, which is kept until the next rebuild, and settle it. "
        "Then run `amends unfreeze --undo` and `amends unfreeze --executor`.",
        style="red",
    )
    suggest(None, "actions", "--undo-state", "requested", "--undo-state", "running")


def print_audit(answer: Audit) -> None:
    if answer["ok"]:
        events = count(answer["events"], "event")
        say(f"The database agrees with the log's {events}.", style="green")
        if earlier := answer["earlier_catalog"]:
            rows_of = f"The rows of {count(earlier, 'event')}"
            say(f"{rows_of} follow an earlier catalog. `amends rebuild` applies the current one.")
        suggest(answer["as_of"], "status")
        return
    say(f"The database differs from the log in {count(answer['total'], 'place')}.", style="red")
    rows = [
        [p["table"], p["change"], ", ".join(f"{k} {v}" for k, v in p["row"].items())]
        for p in answer["problems"]
    ]
    say(table(["table", "change", "row"], rows))
    if more := answer["total"] - len(rows):
        say(f"And {more:,} more.")
    if answer["catalog_changed"]:
        say(
            "Some rows were written with a catalog that the log has no record of, which may be why."
        )
    suggest(answer["as_of"], "rebuild")


def print_export(answer: Exported) -> None:
    say(f"Wrote {count(answer['events'], 'event')} from {answer['log']} to {answer['file']}.")
    if answer["expired"]:
        say(f"It lacks {count(answer['expired'], 'event')} that had expired.", style="yellow")
    suggest(None, "restore", answer["file"], label="Next, on an empty ledger")


def print_restore(answer: Restored) -> None:
    taken_at, checks = timestamp(answer["taken_at"]), answer["to_check"]
    say(f"Restored {count(answer['events'], 'event')} into {answer['log']}, as of {taken_at}.")
    say("Undos and proposals are frozen, because everything done after that time is missing.")
    _print_checklist("undo", "pending or in doubt", checks["undos"], checks["undos_total"])
    _print_checklist("proposal", "waiting to run", checks["proposals"], checks["proposals_total"])
    say("", "Also check whether any of these happened after the export:", style="bold")
    say("- Undos that were requested and carried out. Their actions look untouched here.")
    say(f"- Tokens that were revoked. Valid now: {', '.join(checks['tokens']) or 'none'}.")
    say("- Sign-outs from the console. Changing the server's AMENDS_TOKEN ends every session.")
    say("- Erasures. Those people are back, until you run `amends erasures --repeat FILE`.")
    say("- Freezes and limits that were set, and writes that counted against a limit.")
    say("", "Record each undo that was carried out, and withdraw each proposal that ran. Then run:")
    say(*(f"  {command}" for command in checks["lift_with"]))
    suggest(None, "status")


def _print_checklist(noun: str, condition: str, listed: list[ActionToCheck], total: int) -> None:
    if not total:
        say("", f"No {noun} is {condition}.")
        return
    say("", f"Ask the provider about {count(total, noun)}, {condition}:", style="bold")
    rows = [
        [row["action_id"], row["tenant_id"], row["tool"], state_cell(row["undo_state"])]
        for row in listed
    ]
    say(table(["action", "tenant", "tool", "undo"], rows))
    if more := total - len(listed):
        say(f"And {more:,} more, which `amends actions` and `amends proposals` list.")
