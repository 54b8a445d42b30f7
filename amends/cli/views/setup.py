"""Prints the results of `init` and `check`."""

from amends.app.catalog.catalog_check import Checked
from amends.app.catalog.catalog_init import Drafted
from amends.cli.views.cells import say, table
from amends.cli.views.next_steps import suggest
from amends.text.phrases import class_name, count

_STYLES = {"error": "red", "problem": "yellow", "note": "cyan"}


def print_drafts(answer: Drafted) -> None:
    path, drafts, unconfirmed = answer["catalog"], answer["drafted"], answer["unconfirmed"]
    if drafts:
        say(f"Drafted {count(len(drafts), 'tool')} in {path}.", style="bold")
        rows = ([d["tool"], d["actions"], class_name(d["class"]), d["why"]] for d in drafts)
        say("", table(["tool", "actions", "guess", "why"], rows), "")
    if unconfirmed:
        say(f"Drafted earlier in {path}, and not confirmed: {', '.join(unconfirmed)}.")
    if drafts or unconfirmed:
        say('Drafts have no effect yet. Correct each entry, and remove the "# " from its lines.')
    elif answer["listed"]:
        say(f"{path} has every tool in the ledger. Nothing was changed.")
    else:
        is_new = answer["created"]
        done = f"{path} has only an example to adapt" if is_new else "nothing was changed"
        say(f"The ledger has no actions to draft from, so {done}.")
        suggest(answer["as_of"], "import", "FILE")
        return
    suggest(answer["as_of"], "check")


def print_findings(answer: Checked) -> None:
    problems, notes = answer["problems"], answer["notes"]
    for finding in (*problems, *notes):
        title = filter(None, [finding["level"], finding["tool"], finding["kind"]])
        say(": ".join(title), style=_STYLES[finding["level"]])
        say(f"  {finding['detail']}", f"  {finding['remedy']}", "")
    problems_text = count(len(problems), "problem") if problems else "No problems"
    notes_text = f" and {count(len(notes), 'note')}" if notes else ""
    tools_text = f" in {count(answer['tools'], 'tool')}" if answer["as_of"] else ""
    say(f"{problems_text}{notes_text}{tools_text}.", style="bold")
    if "error" in answer:
        say("No undo can run until the errors are corrected.", style="red")
    if answer["ok"]:
        suggest(answer["as_of"], "drill" if answer["tools"] else "init")
    else:
        only_unlisted = all(finding["kind"] == "not_in_catalog" for finding in problems)
        suggest(answer["as_of"], "init" if only_unlisted else "check")
