"""What `rebuild`, `audit`, `export` and `restore` print."""

from amends.app.admin.backups import Exported, Restored
from amends.app.admin.rebuilds import Audit, Rebuilt
from amends.app.admin.restore_checklist import Open
from amends.cli.views.cells import last_line, say, state, table, when
from amends.text.phrases import count


def rebuilt(answer: Rebuilt) -> None:
    say(f"Projected {count(answer['events'], 'event')} into {answer['database']}, now in use.")
    if answer["lost"]:
        say(f"It lacks what the log has lost of {', '.join(answer['lost'])}.", style="yellow")
    if not answer["frozen"]:
        last_line(None, "status")
        return
    say(
        "Undos and proposals that look pending may have been carried out, so both are frozen. "
        "The old database, which knows, is kept until the next rebuild. Settle each before you "
        "run `amends unfreeze --undo` and `amends unfreeze --executor`.",
        style="red",
    )
    last_line(None, "actions", "--undo-state", "requested", "--undo-state", "running")


def audited(answer: Audit) -> None:
    if answer["ok"]:
        say(
            f"The database agrees with the log's {count(answer['events'], 'event')}.", style="green"
        )
        last_line(answer["as_of"], "status")
        return
    say(f"The database differs from the log in {count(answer['total'], 'place')}.", style="red")
    rows = [
        [each["table"], each["change"], ", ".join(f"{k} {v}" for k, v in each["row"].items())]
        for each in answer["problems"]
    ]
    say(table(["table", "change", "row"], rows))
    if more := answer["total"] - len(rows):
        say(f"And {more:,} more.")
    if answer["catalog_changed"]:
        say("Some rows were made with another catalog than this one, which can be why.")
    last_line(answer["as_of"], "rebuild")


def exported(answer: Exported) -> None:
    say(f"Wrote {count(answer['events'], 'event')} from {answer['log']} to {answer['file']}.")
    if answer["expired"]:
        say(f"It lacks {count(answer['expired'], 'event')} that had expired.", style="yellow")
    last_line(None, "restore", answer["file"], why="Next, on an empty ledger")


def restored(answer: Restored) -> None:
    taken, found = when(answer["taken_at"]), answer["to_check"]
    say(f"Restored {count(answer['events'], 'event')} into {answer['log']}, as of {taken}.")
    say("Undos and the executor are frozen, since all that was done after that time is missing.")
    _open("undo", "pending or in doubt", found["undos"], found["undos_total"])
    _open("proposal", "waiting to run", found["proposals"], found["proposals_total"])
    say("", "Also check for these since then:", style="bold")
    say("- Undos that were asked for and made. Their actions look untouched here.")
    say(f"- Tokens that were revoked. These work: {', '.join(found['tokens']) or 'none'}.")
    say("- Sign-outs from the console. Changing the server's AMENDS_TOKEN ends every session.")
    say("- Freezes and limits that were set, and room that was used.")
    say("", "Record each undo that was made, and withdraw each proposal that ran. Then run:")
    say(*(f"  {command}" for command in found["lift_with"]))
    last_line(None, "status")


def _open(noun: str, what: str, listed: list[Open], total: int) -> None:
    if not total:
        say("", f"No {noun} is {what}.")
        return
    say("", f"Check with the provider {count(total, noun)}, {what}:", style="bold")
    rows = [
        [each["action_id"], each["tenant_id"], each["tool"], state(each["undo_state"])]
        for each in listed
    ]
    say(table(["action", "tenant", "tool", "undo"], rows))
    if more := total - len(listed):
        say(f"And {more:,} more, which `amends actions` and `amends proposals` list.")
